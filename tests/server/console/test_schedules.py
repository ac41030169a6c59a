"""Setting, pausing and deleting schedules."""

import pytest
from playwright.sync_api import expect

from tests.server.console.browsers import PHONE
from tests.server.console.test_runs import press

STOP_THE_CLOCK_AT_RESUME = """() => new MutationObserver((_, observer) => {
  window.clockStands = document.body.innerText.includes("Resume");
  if (window.clockStands) observer.disconnect();
}).observe(document.body, { subtree: true, childList: true, characterData: true })"""


@pytest.fixture(autouse=True)
def schedules(api):
    yield (schedules := api.fleet.client.schedules)
    for one in list(schedules.list()):
        schedules.delete(one.name)


def test_a_schedule_is_set_shows_its_times_and_runs_and_is_deleted(visit, schedules):
    page = visit("schedules")
    dialog, row = page.get_by_role("dialog"), page.locator(".schedule")
    press(page, "New schedule")
    page.get_by_label("Name").fill("daily/report")
    page.get_by_label("Expression").fill("30 25 * * *")
    page.get_by_label("Time zone").fill("Asia/Kolkata")
    page.get_by_label("Agent").select_option("parrot")
    page.get_by_label("Input").fill("Report.")
    press(page, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("hour")
    page.get_by_label("Expression").fill("30 9 * * *")
    press(page, "Save")
    expect(row.get_by_label("Next times").locator("time")).to_contain_text(["09:30"] * 5)

    press(page, "Change")
    page.get_by_label("It ticks").select_option("every")
    page.get_by_label("Seconds").fill("1,5")
    press(page, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("no commas")
    page.get_by_label("Seconds").fill("0.5")
    press(page, "Save")
    expect(row.get_by_label("Last runs")).to_contain_text("Succeeded")
    press(page, "Pause")
    expect(row).to_contain_text("None while it is paused")
    row.get_by_label("Last runs").get_by_role("link").first.click()
    expect(page.get_by_role("region", name="Answer")).to_contain_text("Report.")
    page.get_by_role("link", name="daily/report").click()
    press(page, "Delete")
    press(page, "Delete schedule")
    expect(page.get_by_text("No schedules yet")).to_be_visible()
    assert list(schedules.list()) == []


def test_a_change_keeps_all_that_was_left_alone_and_a_new_one_replaces_none(api, visit):
    api.put("/v1/budgets/a, b", json={"limit_micros": 1})
    plan = {
        "agent": "planner",
        "input": {"city": "Pune\r\n", "nights": 2**63 + 1},
        "every": 3600,
        "user_id": " ana",
        "budgets": ["a, b"],
        "limits": {"max_cost_micros": 1_500_000_001, "max_tool_calls": 0, "max_duration": 1.5},
        "permissions": [],
    }
    before = api.put("/v1/schedules/trip", json=plan).json()
    page = visit("schedules")
    press(page, "Change")
    page.get_by_label("If a run is live").select_option("queue")
    press(page, "Save")
    expect(page.locator(".schedule")).to_contain_text("Start after it")

    press(page, "New schedule")
    page.get_by_label("Agent").select_option("parrot")
    for label, text in [("Name", "trip"), ("Expression", "* * * * *"), ("Input", "Other")]:
        page.get_by_label(label).fill(text)
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("has this name already")
    assert api.read("/v1/schedules/trip") == before | {"overlap": "queue"}


def test_a_double_tap_on_pause_does_not_resume(chromium_tab, network, schedules):
    schedules.set("unbroken" * 20, "parrot", "unbroken" * 20, every=3600)
    tab = chromium_tab("schedules", size=PHONE)
    with network.cutting("POST"):
        tab.press("Pause")
        tab.expect(".schedule [role=alert]", "Can't reach the server")
    tab.run(STOP_THE_CLOCK_AT_RESUME)
    tab.press("Pause")
    tab.click(*tab.spot("Resume"))
    tab.run("() => { window.clockStands = false }")
    tab.spot("Resume", must_work=True)
    assert not [one for one in network.changes if one.endswith("/resume")]
    assert tab.run("() => document.documentElement.scrollWidth") == PHONE["width"]
    tab.press("Resume")
    tab.expect_no(".schedule .badge")
    assert [one.paused for one in schedules.list()] == [False]
