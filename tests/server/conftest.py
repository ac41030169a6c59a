import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.deployment import FLOWER, TOKENS, Api, secret_of
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE

DESK = {"width": 1280, "height": 800}
# The console refreshes five times as often, which also puts refreshes in the way of every click.
HURRY = "{ const wait = setTimeout; window.setTimeout = (then, ms) => wait(then, ms / 5) }"


@pytest.fixture(scope="session")
def deployment(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Fleet(folder, redis_server, "tests.server.agents", TOKENS) as fleet:
        worker = fleet.spawn("stepwell", "worker", "--concurrency", "16")
        with Api(fleet, "--flower-url", FLOWER) as api:
            fleet.wait_until_listed(worker)
            yield api


@pytest.fixture
def api(deployment):
    """A server and a worker. No run is live when a test begins, and no request may crash."""
    logged = len(deployment.process.log)
    yield deployment
    client = deployment.fleet.client
    for status in ("queued", "running", "waiting"):
        for run in client.runs.list(status=status):
            client.run(run.id).cancel()
    deployment.fleet.wait_until_at_rest()
    assert "Traceback" not in deployment.process.log[logged:]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "the console's tests need chromium on PATH: `make test` installs it"
    expect.set_options(timeout=PATIENCE * 500)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def profile(browser):
    # Without animations to draw, an open page costs next to nothing.
    context = browser.new_context(reduced_motion="reduce")
    context.add_init_script(HURRY)
    return context


@pytest.fixture
def visit(api, profile):
    """Opens a page of the console. A script's error, or a load from elsewhere, fails the test."""
    troubles = []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            troubles.append(message.text)

    def on_request(request):
        if not request.url.startswith(api.url):
            troubles.append(request.url)

    def open_page(route="", token="root", viewport=DESK):
        page = profile.new_page()
        page.set_viewport_size(viewport)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", lambda error: troubles.append(error))
        if token:
            page.add_init_script(f"sessionStorage['stepwell-token'] = '{secret_of(token)}'")
        page.goto(f"{api.url}/#/{route}")
        return page

    yield open_page
    profile.set_offline(False)
    for page in profile.pages:
        page.evaluate("localStorage.clear()")
        page.close()
    assert troubles == []
