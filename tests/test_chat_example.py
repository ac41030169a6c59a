"""examples/chat, started as its README says and worked in Chromium."""

import re
import runpy
import shutil
import socket
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.server.console.browsers import PHONE, launch_chromium
from tests.server.deployment import Api
from tests.support.fleet import REPOSITORY, Fleet
from tests.support.sample_files import noise
from tests.support.waiting import PATIENCE, wait_for

EXAMPLE = REPOSITORY / "examples/chat"
STORY = runpy.run_path(str(EXAMPLE / "agents/_model.py"))["STORY"]
SLOW = {"offline": False, "latency": 400, "downloadThroughput": 50_000, "uploadThroughput": 50_000}


@pytest.fixture(scope="module")
def site(redis_server, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("chat"), (EXAMPLE / "stepwell.toml").read_text()
    own = shutil.ignore_patterns(".env", ".stepwell", "stepwell.toml")
    shutil.copytree(EXAMPLE, folder, ignore=own, dirs_exist_ok=True)
    with (
        Fleet(folder, redis_server, settings=settings, by_command=True) as fleet,
        launch_chromium() as browser,
    ):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
            shop = fleet.spawn("app", "--port", "0", "--api", f"http://127.0.0.1:{port}")
            url = wait_for(lambda: re.search(r"Shop: (\S+)", shop.log), "the shop to listen")[1]
            fleet.start_worker()
        origins = {"STEPWELL_SERVER__CORS_ORIGINS": f'["{url}"]'}
        with Api(fleet, env=origins, command=("stepwell", "serve", "--port", port)):
            expect.set_options(timeout=PATIENCE * 500)
            yield SimpleNamespace(url=url, fleet=fleet, browser=browser)
        assert "Traceback" not in fleet.logs


@pytest.fixture
def visit(site):
    """Opens the page as a new customer, on a slow network."""
    contexts, errors = [], []

    def open_page():
        contexts.append(context := site.browser.new_context(viewport=PHONE))
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.network = context.new_cdp_session(page)
        page.network.send("Network.enable")
        page.network.send("Network.emulateNetworkConditions", SLOW)
        page.goto(site.url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def shows(page, *lines):
    expect(page.locator("main p")).to_have_text([*lines])


def test_a_customer_gets_a_refund_through_a_question_an_approval_and_reloads(site, visit):
    say(page := visit(), "I want a <b>refund</b>")
    lines = ["I want a <b>refund</b>", "I can arrange that.", "Where should the $80 go?"]
    shows(page, *lines)
    page.reload()
    page.get_by_role("button", name="Store credit").click()
    waiting = [*lines, "Store credit", "Refund: …", re.compile("A colleague must approve")]
    shows(page, *waiting)
    page.reload()
    shows(page, *waiting)

    stranger = visit()
    stranger.evaluate("id => { localStorage.thread = id }", page.evaluate("localStorage.thread"))
    stranger.reload()
    say(stranger, "Where is my order?")
    found = "Order 1042, a desk lamp for $80, arrives on Friday."
    shows(stranger, "Where is my order?", "One moment.", f"Looking up your order: {found}", found)

    [approval] = site.fleet.client.approvals.list()
    site.fleet.client.approvals.approve(approval.id, actor="asha")
    shows(page, *lines, "Store credit", "Refund: done", "Your $80 is on its way back to you.")


def test_a_photo_is_shown_again_after_a_reload_and_a_bad_file_is_explained(visit):
    page = visit()
    files = page.get_by_label("Attach")
    files.set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"\x00\xff"})
    say(page, "Look")
    expect(page.get_by_role("status")).to_contain_text("a.png")
    files.set_input_files({"name": "lamp.png", "mimeType": "image/png", "buffer": noise(90)})
    say(page, "It came like this")
    shows(page, "It came like this", "Thank you. I have added lamp.png to your case.")
    page.reload()
    expect(page.get_by_alt_text("lamp.png")).to_have_js_property("naturalWidth", 90)


def test_a_message_waits_out_a_lost_network_and_a_second_one_steers_its_run(visit):
    page = visit()
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.network.send("Network.emulateNetworkConditions", SLOW | {"offline": True})
    say(page, "Tell me a story")
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    page.network.send("Network.emulateNetworkConditions", SLOW)
    expect(page.locator("main")).to_contain_text("Once there was")
    say(page, "No, wait")
    shows(page, "Tell me a story", STORY, "No, wait", "Ask me about your order, or for a refund.")


def test_stop_cancels_the_run(site, visit):
    say(page := visit(), "I want a refund")
    page.get_by_role("button", name="Card").click()
    expect(page.locator("main")).to_contain_text("A colleague must approve")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("main p").last).to_have_text("Refund: not done")
    assert next(site.fleet.client.runs.list()).status == "cancelled"
