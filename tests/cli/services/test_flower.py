import re
import shutil

import httpx2
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from stepwell import StepwellError
from stepwell.cli.services.flower import logins_for
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for

PASSWORD, PROMPT = "redis-hunter2", "a-private-prompt"


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A fleet whose Redis has a password, its Flower, and a client of Flower's pages."""
    folder = tmp_path_factory.mktemp("flower")
    with (
        RedisServer(folder, password=PASSWORD) as redis,
        Fleet(folder, redis, "tests.cli.desk") as fleet,
    ):
        flower = fleet.spawn("stepwell", "flower", "--port", "0")
        fleet.start_worker()
        address = wait_for(lambda: re.search(r"Flower: (\S+)", flower.log), "Flower")[1]
        with httpx2.Client(base_url=address, trust_env=False, timeout=PATIENCE) as web:
            wait_for(lambda: web.get("/workers?json=1").json()["data"], "Flower to see a worker")
            yield fleet, flower, web


def test_steps_have_readable_names_a_parent_and_a_root_and_no_content(watched):
    fleet, _, web = watched
    run = fleet.submit("manager", PROMPT)
    [approval] = fleet.approvals(run)
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert run.result(PATIENCE).output == "paid bo 80"
    wait_for(lambda: "SUCCESS" in web.get(f"/task/{run.id}:m2").text, "the last step to show")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{web.base_url}tasks")
        for name in ("manager:model", "manager:delegate:payer", "payer:tool:pay"):
            expect(page.get_by_role("row").filter(has_text=name).first).to_be_visible(
                timeout=30_000
            )
        pages = [page.content()]
        row = page.get_by_role("row").filter(has_text="payer:tool:pay").first
        row.locator('a[href*="/task/"]').first.click()
        page.wait_for_url("**/task/**")
        for label, link in (("Root", f"{run.id}:m1"), ("Parent", approval.run_id)):
            expect(page.locator(f'dt:text-is("{label} id") + dd')).to_contain_text(link)
        pages.append(page.content())

    [worker] = web.get("/workers?json=1").json()["data"]

    def settings_page():
        text = web.get(f"/worker/{worker['hostname']}").text
        return "broker_url" in text and text

    pages.append(wait_for(settings_page, "the worker to tell its settings"))
    pages += [web.get(path).text for path in ("/broker", "/metrics", f"/task/{run.id}:m1")]
    for secret in (PASSWORD, PROMPT, "paid bo"):
        assert not [page for page in pages if secret in page]


def test_it_listens_on_loopback_alone(watched):
    connections = psutil.Process(watched[1].pid).net_connections()
    assert {one.laddr.ip for one in connections if one.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("login", ["", "admin", "admin:", "a:b,c"])
def test_beyond_loopback_it_needs_a_whole_login(monkeypatch, login):
    monkeypatch.setenv("FLOWER_BASIC_AUTH", login)
    with pytest.raises(StepwellError, match="user:password"):
        logins_for("0.0.0.0")
