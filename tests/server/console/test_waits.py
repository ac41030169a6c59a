"""What a run waits for, and ending that wait from the console."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.server.console.test_runs import press
from tests.support.agents import call, plan
from tests.support.fleet import results_in
from tests.support.waiting import awaited_by

NOTIFICATION = "POST /v1/notifications"


def shipping(api, topic, **options):
    run = api.submit("waiter", plan(call("ship", topic=topic)), **options)
    awaited_by(run, "notification")
    return run


def test_the_list_and_the_page_say_what_a_run_waits_for_and_until_when(api, visit):
    later = (datetime.now(UTC) + timedelta(days=5)).isoformat()
    api.submit("waiter", start_at=later, user_id="patient")
    naps = plan(call("nap", seconds=0.01), call("nap", seconds=3 * 86_400))
    root = api.submit("manager", plan(call("agent_waiter", prompt=naps)), user_id="patient")
    page = visit("runs?user_id=patient")
    expect(page.locator(".awaited")).to_have_text(
        [
            "Waits for the time that nap set · goes on in 3 days",
            "Waits for its delegate waiter",
            "Waits for its start · starts in 5 days",
        ]
    )
    page.get_by_role("link", name="manager").click()
    expect(page.locator(".notice")).to_contain_text("It goes on in 3 days, on ")
    expect(page.locator(".notice")).to_contain_text("in its delegate waiter")
    expect(page.locator(".timeline .wait .name")).to_have_text(
        ["Waited for the time that nap set", "Waiting for the time that nap set"]
    )
    root.cancel()
    expect(page.locator(".timeline .wait .remark")).to_have_text("Cancelled")


def test_an_approved_call_that_waits_is_followed_to_its_result(api, visit):
    api.waiting("waiter", plan(call("ship", topic="gated", is_gated=True)))
    page = visit()
    press(page, "Approve")
    expect(page.locator(".decided.busy")).to_contain_text("on gated · times out in 2 hours")
    expect(page.locator(".call .badge")).to_have_text("Waiting")
    api.fleet.client.notify("gated", {"number": 7})
    expect(page.locator(".decided.good")).to_contain_text('{"number":7}')


def test_a_notification_that_does_not_fit_shows_and_one_that_does_ends_the_wait(api, visit):
    run = shipping(api, "parcel")
    without_the_role = visit(f"runs/{run.id}", token="not-admin")
    expect(without_the_role.locator(".notice")).to_contain_text("a notification on parcel")
    expect(without_the_role.get_by_role("button", name="Notify")).to_have_count(0)

    page = visit(f"runs/{run.id}")
    press(page, "Notify")
    page.get_by_label("Data").fill('{"number": 7}')
    press(page, "Send notification")
    expect(page.locator(".notice .problem")).to_contain_text("It refused 1 notification")
    press(page, "Notify")
    page.get_by_label("Read it as JSON").check()
    press(page, "Send notification")
    expect(page.locator(".title .badge")).to_have_text("Succeeded")
    assert results_in(run) == ['{"number":7}']


def test_a_notification_that_this_run_did_not_get_is_no_success_and_is_not_kept(
    api, visit, network
):
    older, run = shipping(api, "shared"), shipping(api, "shared")
    page = visit(f"runs/{run.id}")
    dialog = page.get_by_role("dialog")
    press(page, "Notify")
    page.get_by_label("Data").fill('{"number": 7}')
    page.get_by_label("Read it as JSON").check()
    with network.losing_replies(NOTIFICATION):
        press(page, "Send notification")
        expect(dialog).to_contain_text("may have gone through")
    press(page, "Send notification")
    expect(dialog).to_contain_text(f"It went to {older.id}")
    assert run.status() == "waiting"

    with network.cutting("GET /v1/runs") as cut, network.holding(NOTIFICATION) as slow:
        cut.wait_until_met()
        press(page, "Send notification")
        slow.wait_until_met()
        run.cancel()
        api.outcome(run)
        slow.over.set()
        expect(dialog).to_contain_text("No wait took it")
    shipping(api, "shared")
    assert api.fleet.client.notify("shared", {"number": 8}).status == "delivered"


def test_a_notification_for_a_tenant_s_run_goes_to_that_tenant_s_topic(api, visit):
    of_none, run = shipping(api, "crate"), shipping(api, "crate", tenant="initech")
    page = visit(f"runs/{run.id}")
    press(page, "Notify")
    page.get_by_label("Data").fill('{"number": 7}')
    page.get_by_label("Read it as JSON").check()
    press(page, "Send notification")
    expect(page.get_by_text("The notification is delivered.")).to_be_visible()
    assert api.outcome(run)["status"] == "succeeded" and of_none.status() == "waiting"


def test_a_budget_pauses_its_run_until_it_is_raised_and_is_deleted_only_then(api, visit):
    page = visit("budgets")
    press(page, "New budget")
    page.get_by_label("Name").fill("pausing")
    page.get_by_label("Limit").fill("0")
    page.get_by_label("When it is spent").select_option("wait")
    press(page, "Save")
    row = page.locator("[data-key=pausing]")
    expect(row).to_contain_text("When spent, it pauses its runs")
    run = api.submit("metered", budgets=["pausing"])
    expect(row).to_contain_text("1 call paused")
    watcher = visit(f"runs/{run.id}")
    expect(watcher.locator(".notice")).to_contain_text("the budget pausing, which is spent")
    expect(watcher.locator(".timeline .wait.live")).to_contain_text("Paused by the budget pausing")

    row.get_by_role("button", name="Delete").click()
    press(page, "Delete budget")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(run.id)
    press(page, "Cancel")
    row.get_by_role("button", name="Change").click()
    page.get_by_label("When it is spent").select_option("block")
    expect(page.get_by_role("dialog").locator(".notice")).to_contain_text("ends as blocked")
    page.get_by_label("When it is spent").select_option("wait")
    page.get_by_label("Limit").fill("1")
    press(page, "Save")
    assert api.outcome(run)["status"] == "succeeded"
    watcher.reload()
    expect(watcher.locator(".timeline .wait:not(.live)")).to_contain_text("Paused by the budget")
    row.get_by_role("button", name="Delete").click()
    press(page, "Delete budget")
    expect(row).to_have_count(0)
