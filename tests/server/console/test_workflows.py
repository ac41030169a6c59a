"""Workflows, resumes, forks and batches."""

from playwright.sync_api import expect

from tests.server.agents import payment
from tests.server.console.browsers import PHONE
from tests.server.console.test_runs import press
from tests.support.agents import call, plan


def test_a_workflow_is_submitted_paged_filtered_and_notified_without_reading_it_whole(api, visit):
    page, asked = visit("runs?agent=sweeper", size=PHONE), []
    page.on("request", lambda request: asked.append(request.url))
    press(page, "New run")
    expect(page.get_by_label("Session id")).to_have_count(0)
    page.get_by_label("rows").fill("52")
    page.get_by_label("topic").fill("swept")
    press(page, "Submit")
    expect(page.locator(".notice")).to_contain_text("Waiting for a notification on swept")
    rows = page.locator(".timeline > li")
    expect(rows).to_have_count(50)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.get_by_role("link", name="Next", exact=True).click()
    expect(page.locator(".branches h3")).to_have_text(["Branch 50", "Branch 51", "Branch 52"])
    page.get_by_role("navigation", name="Status").get_by_text("Failed").click()
    expect(rows).to_have_count(1)
    rows.get_by_role("button").click()
    expect(rows.locator(".result")).to_contain_text("row 39")
    press(page, "Notify")
    press(page, "Send notification")
    expect(page.get_by_role("region", name="Answer")).to_contain_text("51")
    (run,) = api.read("/v1/runs", agent="sweeper", limit=1)["items"]
    assert not [url for url in asked if url.endswith(run["id"])]


def test_a_failed_workflow_shows_its_traceback_and_is_linked_with_its_resume(api, visit):
    run, approval = api.waiting("settler", {"lines": ["declined"]})
    api.post(f"/v1/approvals/{approval}/approve")
    page = visit(f"runs/{run.id}")
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator(".notice pre")).to_contain_text("in settle")
    press(page, "Resume")
    press(page, "Resume run")
    expect(page.locator(".timeline > li").first).to_contain_text("in the earlier run")
    page.locator(".lineage a").click()
    expect(page.get_by_role("link", name="Open the resume")).to_be_visible()
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)


def test_a_resume_s_call_is_matched_with_its_request_though_it_is_named_after_another_run(
    api, visit
):
    run = api.finished("hasty", payment(), limits={"max_tool_calls": 0})
    page = visit(f"runs/{run.id}")
    press(page, "Resume")
    page.get_by_label("Replace the limits").check()
    page.get_by_label("Most tool calls").fill("1")
    press(page, "Resume run")
    expect(page.locator(".timeline")).to_contain_text("Waiting on pay")
    page.get_by_role("link", name="Needs a decision").click()
    expect(page.locator(".queue [aria-current]")).to_contain_text("pay")
    press(page, "Approve")
    expect(page.locator(".decided")).to_contain_text("The call is done")
    expect(page.locator(".call .decision")).to_contain_text("Approved by root")


def test_a_fork_is_made_once_after_a_double_tap_and_a_lost_reply(api, visit, network):
    run = api.finished("metered", plan(call("echo", text="hi")), limits={"max_cost_micros": 9000})
    page = visit(f"runs/{run.id}")
    # Two replies of 100 + 20 + 7 + 3, whose 2 long cache writes are among the 3.
    expect(page.locator(".figures strong").nth(1)).to_have_text("260")
    press(page, "Fork")
    press(page, "Fork before m2")
    expect(page.get_by_role("dialog")).to_contain_text("Each of its writes needs approval")
    with network.losing_replies("POST .*/fork"):
        page.get_by_role("button", name="Fork run").dblclick()
        expect(page.get_by_role("dialog")).to_contain_text("may have gone through")
    press(page, "Close")
    press(page, "Fork before m2")
    press(page, "Fork run")
    page.locator(".lineage a").click()
    expect(page.get_by_role("region", name="Forks").locator("li")).to_have_count(1)


def test_a_batch_is_cancelled_and_resumed_as_a_whole(api, visit):
    name = "may/100% ?"
    for run in api.fleet.client.submit_many("hasty", [payment()] * 2, batch=name):
        api.fleet.approvals(run)
    page = visit("batches", size=PHONE)
    page.get_by_role("link", name=name).click()
    tabs = page.get_by_role("navigation", name="Status").get_by_role("link")
    expect(tabs).to_have_text(["All2", "Waiting2"])
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    press(page, "Cancel batch")
    press(page, "Cancel its runs")
    expect(tabs).to_have_text(["All2", "Cancelled2"])
    press(page, "Resume")
    press(page, "Resume its runs")
    expect(page.locator("td.main .child")).to_have_text(["resume"] * 2)
