"""Signing in and deciding, in Chromium."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.server.agents import WIRE, refund_of
from tests.server.deployment import by, secret_of
from tests.support.agents import call, plan
from tests.support.background import in_background
from tests.support.fleet import results_in

PHONE = {"width": 360, "height": 740}


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def request_on(page):
    return page.get_by_role("region", name="Request")


def test_a_run_goes_from_http_through_a_clicked_approval_to_its_answer(api, visit):
    page = visit(token=None)
    page.get_by_label("Token").fill(secret_of("finance"))
    press(page, "Sign in")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    run = api.submit("clerk", refund_of(80))
    expect(request_on(page)).to_contain_text(re.compile("refund.*Pay money back.*amount80"))
    expect(page).to_have_title("(1) Approvals · Stepwell")
    expect(page.get_by_role("region", name="Conversation")).to_contain_text("This request")
    assert api.fleet.ledger("refund", run) == []

    page.get_by_role("button", name="Approve").dblclick()
    expect(request_on(page)).to_contain_text("Approved by finance")
    page.get_by_role("link", name="Follow the run").click()
    expect(page.get_by_role("region", name="Answer")).to_contain_text("refunded 80")
    expect(page.locator(".timeline .name")).to_have_text(
        ["scripted", "Approved by finance", "refund", "scripted"]
    )
    assert api.outcome(run)["output"] == '["refunded 80"]'
    assert len(api.fleet.ledger("refund", run)) == 1


def test_signing_in_and_out(api, visit):
    page = visit("budgets", token=None)
    for secret, problem in [("wrong", "no such token"), (secret_of("producer"), "role “read”")]:
        page.get_by_label("Token").fill(secret)
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text(problem)
    page.get_by_label("Token").fill(f" {secret_of('reader')} ")
    page.get_by_label("Stay signed in").check()
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="Budgets", exact=True)).to_be_visible()

    other_tab = page.context.new_page()
    other_tab.goto(api.url)
    press(other_tab, "Sign out")
    assert other_tab.evaluate("localStorage.length + sessionStorage.length") == 0
    expect(page.get_by_label("Token")).to_be_visible()

    page.goto(f"{api.url}/#token={secret_of('finance')}")
    expect(page.locator(".me")).to_contain_text("finance")
    assert "token" not in page.url and page.context.cookies() == []


def test_an_edit_changes_only_what_was_typed(api, visit):
    # A double can't hold this account, and a textarea can't hold this note.
    account, note = 2**63 + 1, "one\r\ntwo"
    run, approval = api.waiting("clerk", refund_of(80, account, note=note))
    page = visit(f"approvals/{approval}")
    expect(request_on(page)).to_contain_text(str(account))
    press(page, "Edit")
    dialog = page.get_by_role("dialog")
    for typed, problem in [("thirty", "not valid JSON"), ("[30]", "still pending")]:
        dialog.get_by_label("amount").fill(typed)
        press(dialog, "Approve with changes")
        expect(dialog).to_contain_text(problem)
    dialog.get_by_label("amount").fill("30")
    press(dialog, "Edit as JSON")
    expect(dialog.get_by_label("Input, as JSON")).to_have_value(re.compile('"amount": 30'))
    press(dialog, "Approve with changes")
    expect(page.locator(".decision")).to_contain_text("Approved by root, with this input")
    (made,) = api.fleet.wait_for_entries("refund", run)
    assert (made["account"], made["amount"], made["note"]) == (account, 30, note)


def test_a_decision_made_elsewhere_never_puts_another_request_under_the_pointer(api, visit):
    (_, first), (second_run, _) = (api.waiting("clerk", refund_of(amount)) for amount in (11, 22))
    page = visit("approvals")
    expect(request_on(page)).to_contain_text("amount11")
    for key, shown in [("j", "amount22"), ("k", "amount11")]:
        page.keyboard.press(key)
        expect(request_on(page)).to_contain_text(shown)
    press(page, "Reject")
    page.get_by_label("Reason").fill("Half typed")

    api.post(f"/v1/approvals/{first}/approve", headers=by("finance"))
    expect(request_on(page)).to_contain_text(re.compile("amount11.*Approved by finance"))
    expect(page.get_by_label("Reason")).to_have_value("Half typed")
    press(page, "Reject call")
    expect(page.get_by_role("dialog")).to_contain_text("already approved by 'finance'")
    press(page, "Cancel")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    page.reload()
    expect(request_on(page)).to_contain_text(re.compile("refund.*Approved by finance"))
    page.get_by_role("link", name="Next request").click()
    expect(request_on(page)).to_contain_text("amount22")
    assert second_run.status() == "waiting"


def test_a_delegates_call_is_rejected_on_a_phone(api, visit):
    note = "unbroken" * 40
    root, _ = api.waiting("manager", plan(call("agent_clerk", prompt=refund_of(80, note=note))))
    page = visit(viewport=PHONE)
    page.get_by_role("list", name="Requests").get_by_role("link").click()
    expect(request_on(page)).to_contain_text("Part of")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    press(page, "Reject")
    page.get_by_label("Reason").fill("Not our fault.")
    press(page, "Reject call")
    assert "Not our fault." in api.outcome(root)["output"]
    for route, title in [
        (f"runs/{root.id}", "manager"),
        *((name.lower(), name) for name in ("Runs", "Budgets", "Agents", "Fleet")),
    ]:
        page.goto(f"{api.url}/#/{route}")
        expect(page.locator("h1")).to_have_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], route


@pytest.mark.parametrize(
    ("choice", "confirmation", "status", "output"),
    [
        ("It happened", "Use this result", "succeeded", '["it went"]'),
        ("Run again", "Run it again", "succeeded", '["wired"]'),
        ("End run", "End the run", "outcome_unknown", None),
    ],
)
def test_a_doubt_is_resolved(api, visit, choice, confirmation, status, output):
    run, doubt = api.waiting("clerk", WIRE)
    page = visit(f"approvals/{doubt}")
    expect(request_on(page)).to_contain_text("the line dropped")
    press(page, choice)
    if choice == "It happened":
        page.get_by_label("Result", exact=True).fill("it went")
    press(page, confirmation)
    outcome = api.outcome(run)
    assert (outcome["status"], outcome["output"]) == (status, output)


def test_a_result_that_came_late_is_offered_as_the_result(api, visit):
    run, doubt = api.waiting("clerk", plan(call("dawdle")))
    page = visit(f"approvals/{doubt}")
    api.fleet.release("dawdle")
    expect(request_on(page)).to_contain_text("It returned in the end:receipt91")
    press(page, "It happened")
    press(page, "Use this result")
    assert api.outcome(run)["status"] == "succeeded"
    assert results_in(run) == ['{"receipt":91}']


def test_a_reader_is_offered_nothing_that_it_may_not_do(api, visit):
    run, approval = api.waiting("clerk", refund_of(80))
    page = visit(token="reader")
    for route, words in [
        (f"approvals/{approval}", "Deciding needs the role"),
        (f"runs/{run.id}", "1 call waiting for a decision"),
        ("runs", "Newest first"),
        ("budgets", "Money is reserved"),
    ]:
        page.goto(f"{api.url}/#/{route}")
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator("main button")).to_have_count(0)


def test_another_site_cannot_act_for_an_operator_who_is_signed_in(api, visit, tmp_path):
    run, approval = api.waiting("clerk", refund_of(80))
    page = visit(token=None)
    page.get_by_label("Token").fill(secret_of("root"))
    page.get_by_label("Stay signed in").check()
    press(page, "Sign in")
    expect(request_on(page)).to_be_visible()

    (tmp_path / "index.html").write_text("<title>Another site</title>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as site:
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
    target = f"{api.url}/v1/approvals/{approval}/approve"
    with_a_header = "([url, headers]) => fetch(url, {method: 'POST', headers}).catch(e => e.name)"
    assert other.evaluate(with_a_header, [target, by("root")]) == "TypeError"
    with other.expect_event("console", lambda said: "frame-ancestors" in said.text):
        other.set_content(f'<form method="post" action="{target}"></form><iframe src="{api.url}">')
    with other.expect_navigation(url=target) as posted:
        other.evaluate("document.forms[0].submit()")
    assert posted.value.status == 401
    assert run.inspect().decisions == []
