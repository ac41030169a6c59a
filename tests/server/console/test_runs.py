"""Finding, watching, starting and cancelling runs."""

import re

from playwright.sync_api import expect

from tests.server.agents import FIRST_WORDS, LAST_WORDS, WIRE
from tests.server.console.browsers import PHONE
from tests.support.agents import call, plan
from tests.support.waiting import PATIENCE, wait_for

SMALL_LAPTOP = {"width": 1024, "height": 700}
CAPPED = {"limits": {"max_cost_micros": 1_000_000}}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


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
    expect(page.locator(".timeline li:not(.idle) .name")).to_have_text(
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


def test_a_cancel_is_acknowledged_while_a_write_is_finished(api, visit):
    run = api.submit("clerk", plan(call("linger", name="cancelled")))
    api.fleet.wait_for_entries("linger", run)
    page = visit(f"runs/{run.id}")
    press(page, "Cancel run")
    press(page, "Cancel run")
    expect(page.locator(".notice")).to_contain_text("This run is ending")
    expect(page.get_by_role("button", name="Cancel run")).to_have_count(0)
    api.fleet.release("cancelled")
    expect(page.locator(".title .badge")).to_have_text("Cancelled")


def test_a_live_tree_costs_the_same_in_the_list_and_an_unconfirmed_cost_is_shown(
    api, visit, network
):
    task = plan(call("agent_metered", prompt=plan(call("costly", name="unconfirmed"))))
    root = api.submit("broker", task, **CAPPED)
    wait_for(lambda: any(len(one.steps) == 2 for one in root.inspect().children), "the costly call")
    page = visit("runs?agent=broker")
    expect(page.locator("td.cost").first).to_have_text("$0.0015")
    page.locator("td.cost").first.click()
    expect(page.locator(".figures strong").first).to_have_text("$0.0015")
    root.cancel()
    expect(page.locator(".figures")).to_contain_text("$0.25 unconfirmed")
    api.fleet.release("unconfirmed")


def test_the_timeline_shows_a_wait_for_money(api, visit):
    api.put("/v1/budgets/narrow", json={"limit_micros": 400_000})
    task = plan(call("costly", name="narrow"))
    api.fleet.wait_for_entries("costly", api.submit("clerk", task, budgets=["narrow"]))
    run = api.submit("clerk", task, budgets=["narrow"])
    page = visit(f"runs/{run.id}")
    expect(page.locator(".timeline .idle.live")).to_contain_text("other calls to free $0.25")
    api.fleet.release("narrow")
    expect(page.locator(".title .badge")).to_have_text("Succeeded")
    expect(page.locator(".timeline .idle + .tool")).to_contain_text("costly")


def test_runs_are_filtered_paged_and_found_by_user_and_short_id(api, visit):
    runs = api.fleet.client.submit_many("team/chat", ["hi"] * 52, user_id="paged")
    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}
    api.finished("broken")
    page = visit("runs", size=SMALL_LAPTOP)
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text("broken")
    page.get_by_label("User").fill("paged")
    expect(rows.first).to_contain_text(runs[-1].id[:12])
    expect(rows.first.get_by_text("paged")).to_be_visible()
    page.get_by_role("link", name="Next page").click()
    expect(rows).to_have_count(2)
    page.get_by_role("link", name="Previous page").click()
    expect(rows).to_have_count(50)
    page.get_by_role("navigation", name="Status").get_by_text("Failed").click()
    expect(page.get_by_text("No run matches")).to_be_visible()

    page.get_by_label("Run id").fill("run_00000000")
    expect(page.get_by_text("No run has this id")).to_be_visible()
    page.get_by_label("Run id").fill(runs[0].id[:12])
    rows.get_by_role("link", name="team/chat").click()
    expect(page.get_by_role("region", name="Details")).to_contain_text(runs[0].id)


def test_new_run_builds_its_form_from_the_schema_and_keeps_what_was_typed(api, visit, network):
    page = visit("runs?agent=clerk")
    press(page, "New run")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Input", exact=True).fill("Half typed")
    dialog.get_by_label("Agent").select_option("booker")
    press(page, "Submit")
    expect(dialog.get_by_role("alert")).to_have_text("Fill this in.")
    expect(dialog.get_by_label("city")).to_be_focused()
    for label, text in [("city", "Pune"), ("nights", "2"), ("price", "19.90")]:
        dialog.get_by_label(label).fill(text)
    dialog.get_by_label("seat").select_option("aisle")
    dialog.get_by_label("extras, as JSON").fill('{"bags": 2}')
    press(page, "Add an item")
    dialog.get_by_label("Item 1").fill("Ana")
    dialog.get_by_label("Agent").select_option("parrot")
    expect(dialog.get_by_label("Input", exact=True)).to_have_value("Half typed")
    page.keyboard.press("Escape")

    press(page, "New run")
    dialog.get_by_label("Agent").select_option("booker")
    with network.losing_replies("POST /v1/runs"):
        press(page, "Submit")
        expect(dialog).to_contain_text("may have gone through")
    press(page, "Submit")
    expect(page.locator(".title .badge")).to_have_text("Succeeded")
    (only,) = api.read("/v1/runs", agent="booker")["items"]
    assert api.read(f"/v1/runs/{only['id']}")["input"] == {
        "trip": {"city": "Pune", "nights": 2},
        "price": "19.90",
        "seat": "aisle",
        "guests": ["Ana"],
        "extras": {"bags": 2},
        "is_urgent": False,
        "note": None,
    }


def test_no_page_is_wider_than_a_phone(api, visit, network):
    word = "unbroken" * 20
    task = plan(call("agent_clerk", prompt=plan(call("refund", account=1, amount=1, note=word))))
    root, approval = api.waiting("manager", task, user_id=word, session_id=word)
    page = visit(size=PHONE)
    for route, words in [
        ("approvals", word),
        (f"approvals/{approval}", "Part of"),
        (f"runs/{root.id}", "Waiting on refund"),
        (f"session?agent=manager&id={word}", "Turn under way"),
        ("runs", word),
        ("sessions", "Shared"),
        ("budgets", "Money is reserved"),
        ("agents", "Is clerk"),
        ("fleet", re.compile("Queues.*stepwell")),
    ]:
        page.goto(f"{network.url}#/{route}")
        expect(page.locator("main")).to_contain_text(words)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], route
