"""Handoffs, steering and summaries."""

from playwright.sync_api import expect

from tests.server.console.test_runs import press


def test_a_run_that_was_handed_on_is_steered_once_though_a_reply_is_lost(api, visit, network):
    run, question = api.waiting("greeter", "Hello.")
    page = visit(f"runs/{run.id}")
    expect(page.locator(".heading")).to_contain_text("Handed to specialist")
    press(page, "Steer")
    page.get_by_label("Message").fill("Be quick.")
    with network.losing_replies("POST .*/steer"):
        press(page, "Send message")
        expect(page.get_by_role("dialog")).to_contain_text("may have gone through")
    press(page, "Send message")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_text("1 steering message not yet read")).to_be_visible()
    api.post(f"/v1/approvals/{question}/answer", json={"answer": "This."})
    speakers = ["User", "greeter", "specialist", "Steering", "specialist"]
    expect(page.locator(".said > h3")).to_have_text(speakers)


def test_a_summary_is_told_from_a_reply(api, visit):
    for _ in range(3):
        run = api.finished("historian", "word " * 500, session_id="long")
    page = visit(f"runs/{run.id}")
    expect(page.locator(".timeline .model .name")).to_have_text(
        ["Summary by summarizer", "scripted"]
    )
    page.get_by_text("The model was sent a summary").click()
    expect(page.get_by_text("They said much.")).to_be_visible()
