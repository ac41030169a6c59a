"""What users, models and tools wrote is shown as they wrote it."""

from urllib.parse import quote

import pytest
from playwright.sync_api import Error, expect

from tests.server.agents import refund_of
from tests.server.deployment import by
from tests.support.agents import call, plan

MARKUP = (
    """<img src=x onerror="hacked=1"><script>hacked=1</script>'"><b>&amp;</b>[a](javascript:1)"""
)


def test_hostile_text_stays_text_on_every_page(api, visit, network, request):
    api.put(f"/v1/budgets/{quote(MARKUP, safe='')}", json={"limit_micros": 1})
    asker = {"user_id": MARKUP, "session_id": MARKUP, "budgets": [MARKUP]}
    calls = [call("echo", text=MARKUP), call("echo", text=MARKUP, fail=True)]
    talked = api.finished("clerk", plan([*calls, call(MARKUP, **{MARKUP: MARKUP})]), **asker)
    answered, failed = api.finished("parrot", MARKUP), api.finished("broken", MARKUP)
    _, rejected = api.waiting("clerk", refund_of(1, note=MARKUP))
    api.post(f"/v1/approvals/{rejected}/reject", json={"reason": MARKUP})
    _, pending = api.waiting("clerk", refund_of(2, note=MARKUP), user_id=MARKUP)
    _, question = api.waiting("waiter", plan(call("ask_user", question=MARKUP, options=[MARKUP])))
    shipped = api.submit("waiter", plan(call("ship", topic=MARKUP)))
    _, voted = api.waiting("treasurer", plan(call("transfer", amount=1)))
    api.post(f"/v1/approvals/{voted}/approve", json={"reason": MARKUP}, headers=by("asha"))
    api.fleet.client.schedules.set(MARKUP, "parrot", MARKUP, every=3600)
    request.addfinalizer(lambda: api.fleet.client.schedules.delete(MARKUP))

    page, escaped = visit(), quote(MARKUP, safe="")
    for route, place in [
        (f"runs/{talked.id}", ".call .result"),
        (f"runs/{answered.id}", "[aria-label=Answer]"),
        (f"runs/{failed.id}", ".notice"),
        ("runs", "td.clip"),
        (f"session?agent=clerk&id={escaped}", "h1"),
        ("sessions", "td.main"),
        ("budgets", ".budget h2"),
        ("schedules", ".schedule h2"),
        (f"runs/{shipped.id}", ".timeline .wait"),
        ("runs?status=waiting", ".awaited"),
        (f"approvals/{question}", ".option"),
        (f"approvals/{voted}", ".votes"),
        (f"approvals/{rejected}", ".decided"),
        (f"approvals/{pending}", ".request:has(button) .input"),
    ]:
        page.goto(f"{network.url}#/{route}")
        expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        assert page.locator("main :is(img, script, b, a[href^=javascript])").count() == 0, route
    page.get_by_role("button", name="Edit").click()
    expect(page.get_by_label("note")).to_have_value(MARKUP)
    assert page.evaluate("'hacked' in window") is False


def test_the_browser_itself_refuses_to_turn_text_into_markup(api, chromium):
    with chromium.new_page() as page, pytest.raises(Error, match="TrustedHTML"):
        page.goto(api.url)
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_an_approver_sees_all_of_an_input_and_its_unseen_characters(api, visit):
    note = "x" * 5000 + "invoice\u202efdp.exe\u200b"
    _, approval = api.waiting("clerk", refund_of(80, note=note))
    shown = visit(f"approvals/{approval}").locator(".request .input")
    expect(shown).to_contain_text("invoiceU+202Efdp.exeU+200B", use_inner_text=True)


def test_text_that_looks_like_json_is_not_rewritten(api, visit):
    text = '{"b": 1.50, "b": 1e3,  "1": "\\u0041"}'
    page = visit(f"runs/{api.finished('parrot', text).id}")
    expect(page.locator(".said pre")).to_have_count(2)
    assert page.locator(".said pre, [aria-label=Answer] .prose").all_inner_texts() == [text] * 3
