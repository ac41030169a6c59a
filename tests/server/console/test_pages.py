"""Sessions, budgets and the fleet."""

import pytest
from playwright.sync_api import expect

from tests.server.agents import refund_of
from tests.server.deployment import FLOWER, TOKENS, Api
from tests.support.agents import call, plan


def test_a_session_is_listed_given_a_next_turn_on_its_budgets_and_deleted(api, visit):
    api.put("/v1/budgets/talk", json={"limit_micros": 1000})
    api.finished("parrot", "First words", session_id="trip/1", user_id="ana", budgets=["talk"])
    page = visit("runs?agent=parrot")
    page.get_by_role("link", name="parrot").first.click()
    page.get_by_role("link", name="Whole session").click()
    expect(page.locator(".heading")).to_contain_text("all of its users share")
    expect(page.locator("main")).not_to_contain_text("ana")

    page.get_by_role("button", name="Next turn").click()
    page.get_by_label("Input").fill("Second words")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".transcript").first).to_contain_text("Second words")
    expect(page.get_by_text("Turn under way")).to_have_count(0)
    turn = api.read("/v1/runs", agent="parrot")["items"][0]
    assert (turn["session_id"], turn["budgets"], turn["user_id"]) == ("trip/1", ["talk"], None)

    api.finished("team/chat", session_id="hers", user_id="ana")
    page.get_by_role("link", name="Sessions").first.click()
    expect(page.locator("tbody tr")).to_contain_text(["hersteam/chatana", "trip/1parrotShared4"])
    page.get_by_role("link", name="hers").click()
    expect(page.locator(".heading")).to_contain_text("belongs to ana")
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete session").click()
    expect(page.get_by_text("No finished turns")).to_be_visible()
    assert list(api.fleet.client.sessions.list("team/chat", "ana")) == []


def test_a_budgets_bar_shows_what_is_reserved_and_then_what_is_spent(api, visit, network):
    page = visit("budgets")
    page.get_by_role("button", name="New budget").click()
    page.get_by_label("Name").fill("bars")
    page.get_by_label("Limit").fill("5,00")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("Use a dot and not a comma: 5.00")
    api.put("/v1/budgets/bars", json={"limit_micros": 1_234_000_001})
    page.get_by_label("Limit").fill("1")
    with network.cutting("GET /v1/budgets/bars"):
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("dialog")).to_contain_text("Can't reach the server")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("has this name already")
    page.get_by_role("button", name="Cancel").click()

    row = page.locator("[data-key=bars]")
    row.get_by_role("button", name="Change").click()
    expect(page.get_by_label("Limit")).to_have_value("1,234.000001")
    page.get_by_label("Limit").fill("$.5")
    page.get_by_role("button", name="Save").click()
    expect(row).to_contain_text("of $0.50")
    api.submit("clerk", plan(call("costly", name="bars")), budgets=["bars"])

    def shares():
        parts = (".meter", ".meter .spent", ".meter .reserved")
        whole, *widths = (row.locator(part).evaluate("one => one.offsetWidth") for part in parts)
        return pytest.approx([width / whole for width in widths], abs=0.01)

    expect(row).to_contain_text("$0.25 reserved")
    assert shares() == [0, 0.5]
    api.fleet.release("bars")
    expect(row).to_contain_text("$0.10 spent")
    assert shares() == [0.2, 0]


def test_a_budget_that_refuses_every_run_says_so(api, visit):
    api.put("/v1/budgets/refusing", json={"limit_micros": 1999})
    run = api.finished("metered", budgets=["refusing"])
    row = visit("budgets").locator("[data-key=refusing]")
    expect(row.locator(".badge")).to_have_text("Refusing calls")
    expect(row).to_contain_text(f"{run.id[:12]}, whose call may cost $0.0020")


def test_a_queue_with_no_worker_and_stale_figures_are_told_of(api, visit, network):
    run = api.submit("clerk", plan(call("elsewhere")))
    page = visit()
    for route, there in [(f"runs/{run.id}", ".title"), ("runs", "td.status"), ("fleet", None)]:
        page.goto(f"{network.url}#/{route}")
        if there:
            expect(page.locator(f"{there} .badge").first).to_have_text("No worker")
        expect(page.locator(".notice")).to_contain_text("stepwell worker --queues unserved")
    expect(page.get_by_role("region", name="Workers").locator("tbody tr")).to_have_count(1)
    for name in ("Flower", "Open Flower"):
        expect(page.get_by_role("link", name=name, exact=True)).to_have_attribute("href", FLOWER)

    with network.cutting("GET /v1/"):
        expect(page.get_by_role("alert")).to_contain_text("out of date")
        expect(page.get_by_role("region", name="Queues")).to_contain_text("unserved")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_second_visit_asks_for_no_script_or_style_again(chromium_tab, network):
    chromium_tab("budgets").expect("h1", "Budgets")
    with network.cutting(r"GET /console/.*\.(js|css)") as asked:
        chromium_tab("budgets").expect("h1", "Budgets")
    assert not asked.met.is_set()


class TestWhenTheLastWorkerDies:
    @pytest.fixture
    def api(self, new_fleet):
        fleet = new_fleet(module="tests.server.agents", settings=TOKENS)
        fleet.start_worker()
        with Api(fleet) as api:
            yield api

    def test_a_decision_is_not_shown_as_done_and_no_run_is_offered(self, api, visit):
        api.waiting("clerk", refund_of(80))
        page = visit()
        api.fleet.workers[0].kill()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".detail .notice")).to_contain_text("No worker is running")
        expect(page.locator(".decided.busy")).to_contain_text("Waiting for a worker")
        page.get_by_role("link", name="Follow the run").click()
        expect(page.locator(".run .notice")).to_contain_text("No worker is running")
        page.get_by_role("link", name="Runs").first.click()
        page.get_by_role("button", name="New run").click()
        expect(page.get_by_role("dialog")).to_contain_text("No worker has the agent")
        expect(page.get_by_role("dialog").get_by_label("Agent").locator(":enabled")).to_have_count(
            0
        )


def test_a_next_turn_keeps_its_session_s_budgets_behind_a_page_of_newer_runs(api, visit):
    api.put("/v1/budgets/quiet", json={"limit_micros": 1000})
    api.finished("thinker", session_id="quiet", budgets=["quiet"])
    api.fleet.client.submit_many("thinker", ["Newer"] * 100)
    page = visit("session?agent=thinker&id=quiet")
    page.get_by_role("button", name="Next turn").click()
    assert page.get_by_label("Budgets").input_value() == "quiet"


def test_a_tool_shows_its_limits_and_that_only_some_runs_have_it(api, visit):
    tool = visit("agents").locator("[data-key=waiter] .tools li").filter(has_text="track")
    badges = ["Reads", "For some runs", "2 at once", "1,200 a minute"]
    expect(tool.locator(".badge")).to_have_text(badges)
