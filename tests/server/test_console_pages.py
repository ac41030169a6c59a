"""Runs, budgets, agents and the fleet, in Chromium."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import Error, expect

from tests.server.agents import FIRST_WORDS, LAST_WORDS, WIRE, refund_of
from tests.server.deployment import FLOWER
from tests.support.agents import call, plan
from tests.support.waiting import PATIENCE

MARKUP = (
    """<img src=x onerror="hacked=1"><script>hacked=1</script>'"><b>&amp;</b>[a](javascript:1)"""
)


def test_hostile_text_stays_text_on_every_page(api, visit):
    api.put(f"/v1/budgets/{quote(MARKUP, safe='')}", json={"limit_micros": 1})
    asker = {"user_id": MARKUP, "session_id": MARKUP, "budgets": [MARKUP]}
    calls = [call("echo", text=MARKUP), call("echo", text=MARKUP, fail=True)]
    talked = api.finished("clerk", plan([*calls, call(MARKUP, **{MARKUP: MARKUP})]), **asker)
    answered, failed = api.finished("parrot", MARKUP), api.finished("broken", MARKUP)
    _, rejected = api.waiting("clerk", refund_of(1, note=MARKUP))
    api.post(f"/v1/approvals/{rejected}/reject", json={"reason": MARKUP})
    _, pending = api.waiting("clerk", refund_of(2, note=MARKUP), user_id=MARKUP)

    page, escaped = visit(), quote(MARKUP, safe="")
    for route, place in [
        (f"runs/{talked.id}", f"[data-key={talked.id}] .call .result"),
        (f"runs/{answered.id}", "[aria-label=Answer]"),
        (f"runs/{failed.id}", ".notice"),
        ("runs", "td.clip"),
        (f"session?agent=clerk&id={escaped}", "h1"),
        ("budgets", ".budget h2"),
        (f"approvals/{rejected}", ".decided"),
        (f"approvals/{pending}", f"[data-key={pending}] .input"),
    ]:
        page.goto(f"{api.url}/#/{route}")
        expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        assert page.locator("main :is(img, script, b, a[href^=javascript])").count() == 0, route
    page.get_by_role("button", name="Edit").click()
    expect(page.get_by_label("note")).to_have_value(MARKUP)
    assert page.evaluate("'hacked' in window") is False


def test_the_browser_itself_refuses_to_turn_text_into_markup(api, profile):
    with profile.new_page() as page, pytest.raises(Error, match="TrustedHTML"):
        page.goto(api.url)
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_an_approver_sees_all_of_an_input_and_its_unseen_characters(api, visit):
    note = "x" * 5000 + "invoice\u202efdp.exe\u200b"
    _, approval = api.waiting("clerk", refund_of(80, note=note))
    shown = visit(f"approvals/{approval}").locator(".request .input")
    expect(shown).to_contain_text("invoiceU+202Efdp.exeU+200B", use_inner_text=True)


def test_a_runs_page_shows_its_answer_as_it_is_written(api, visit):
    run = api.submit("writer", "watched")
    page = visit(f"runs/{run.id}")
    expect(page.locator(".draft")).to_contain_text(FIRST_WORDS[:24])
    expect(page.locator(".title .badge")).to_have_text("Running")
    api.fleet.release("watched")
    expect(page.get_by_role("region", name="Answer")).to_contain_text(FIRST_WORDS + LAST_WORDS)
    expect(page.locator(".draft")).to_have_count(0)


def test_a_tree_is_shown_with_its_trouble_and_cancelled_from_its_root(api, visit):
    root, _ = api.waiting("manager", plan(call("agent_clerk", prompt=WIRE)))
    page = visit(f"runs/{root.id}")
    expect(page.locator(".timeline .name")).to_have_text(
        ["scripted", "clerk", "scripted", "wire", "Waiting on wire"]
    )
    page.get_by_role("link", name="Open its run").click()
    page.get_by_text("Traceback", exact=True).click()
    page.wait_for_event("response", lambda reply: "/v1/runs/" in reply.url)
    expect(page.get_by_text("raise ConnectionResetError")).to_be_visible()

    page.get_by_role("link", name="Parent run").click()
    expect(page.locator("h1")).to_have_text("manager")
    page.get_by_role("button", name="Cancel run").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel run").click()
    expect(page.locator(".title .badge")).to_have_text("Outcome unknown")
    expect(page.locator(".notice")).to_contain_text("may or may not have taken effect")


def test_runs_are_filtered_paged_and_found_by_id(api, visit):
    runs = api.fleet.client.submit_many("team/chat", ["hi"] * 52, user_id="paged")
    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}
    api.finished("broken")
    page = visit("runs")
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text("broken")
    page.get_by_label("Agent").select_option("team/chat")
    expect(rows.first).to_contain_text(runs[-1].id)
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Next page").click()
    expect(rows.first).to_contain_text(runs[1].id)
    page.get_by_role("navigation", name="Status").get_by_text("Failed").click()
    expect(page.get_by_text("No run matches")).to_be_visible()

    for run_id, words in [(runs[0].id, "Succeeded"), ("run_gone", "There is no run 'run_gone'")]:
        page.goto(f"{api.url}/#/runs")
        expect(rows.first).to_contain_text("broken")
        page.get_by_role("searchbox").fill(run_id)
        page.keyboard.press("Enter")
        expect(page.locator(".title, .empty")).to_contain_text(words)


def test_a_run_is_submitted_from_its_agent_and_its_session_deleted(api, visit):
    page = visit("agents")
    expect(page.locator("[data-key=clerk] .tools li").first).to_contain_text("Writes")
    page.locator("[data-key=planner]").get_by_role("button", name="New run").click()
    expect(page.get_by_label("Input, as JSON")).to_have_value(re.compile('"nights": 0'))
    page.get_by_label("Input, as JSON").fill('{"city": "Pune", "nights": 2}')
    page.get_by_label("Session id").fill("trip/1")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("region", name="Answer")).to_contain_text("cityPunenights2")

    page.get_by_role("link", name="Whole session").click()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete session").click()
    expect(page.get_by_text("No finished turns")).to_be_visible()
    assert list(api.fleet.client.sessions.list("planner")) == []


def test_a_budgets_bar_shows_what_is_reserved_and_then_what_is_spent(api, visit):
    page = visit("budgets")
    page.get_by_role("button", name="New budget").click()
    page.get_by_label("Name").fill("bars")
    page.get_by_label("Limit").fill("0,50")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("with a dot for cents")
    api.put("/v1/budgets/bars", json={"limit_micros": 1_234_000_001})
    page.get_by_label("Limit").fill("1")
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


def test_the_fleet_warns_of_a_queue_with_no_worker_and_of_stale_figures(api, visit):
    api.submit("clerk", plan(call("elsewhere")))
    page = visit("fleet")
    expect(page.locator(".notice")).to_contain_text("stepwell worker --queues unserved")
    expect(page.get_by_role("region", name="Workers").locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("link", name="Open Flower")).to_have_attribute("href", FLOWER)

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    expect(page.get_by_role("region", name="Queues")).to_contain_text("unserved")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
