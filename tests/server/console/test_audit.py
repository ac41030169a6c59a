"""The audit log over HTTP, and its page."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.server.access.test_tenants import api, jwt_of  # noqa: F401
from tests.server.agents import refund_of
from tests.server.console.browsers import PHONE
from tests.server.deployment import by, refusal

MARKUP = "<img src=x>/é"


@pytest.fixture(scope="module", autouse=True)
def logged(api):  # noqa: F811
    for limit in range(50):
        api.fleet.client.budgets.set("filler", limit)
    api.put("/v1/budgets/refunds", json={"limit_micros": 50_000_000})
    _, approval = api.waiting("clerk", refund_of(80), tenant="acme", user_id=MARKUP)
    api.post(f"/v1/approvals/{approval}/approve", json={"reason": MARKUP}, headers=by("finance"))
    run, _ = api.waiting("clerk", refund_of(90), tenant="globex")
    api.post(f"/v1/runs/{run.id}/cancel", headers=jwt_of("lee", "globex", role="lead"))
    return api


def test_the_log_names_tokens_and_a_tied_one_reads_only_its_tenant_s(logged):
    def read(token, **query):
        page = logged.get("/v1/audit", params=query, headers=by(token)).json()
        return [(one["action"], one["actor"]) for one in page["items"]]

    assert read("reader", limit=4) == [
        ("decision.withdraw", "stepwell"),
        ("run.cancel", "lee"),
        ("decision.approve", "finance"),
        ("budget.set", "root"),
    ]
    assert read("acme") == [("decision.approve", "finance")]
    assert read("acme", actor="lee") == read("reader", until="2020-01-01T00:00:00Z") == []
    for query in ({"action": "nap"}, {"since": "2020-01-01T09:30:00"}, {"cursor": "9" * 30}):
        assert refusal(logged.get("/v1/audit", params=query))[0] == 422


def test_the_page_filters_opens_and_pages_and_shows_no_stale_list(visit, network):
    page = visit("audit")
    rows = page.locator(".audit li")
    expect(rows).to_have_count(50)
    expect(rows.filter(has_text="refunds")).to_contain_text("Limit: $50.00")
    page.get_by_role("link", name="Next page").click()
    expect(rows).to_have_count(4)

    with network.holding("GET /v1/audit") as held:
        page.get_by_label("Action").select_option("decision.approve")
        held.wait_until_met()
        expect(page.get_by_role("progressbar")).to_be_visible()
        expect(rows).to_have_count(0)
    expect(rows).to_have_count(1)
    rows.locator("summary").click()
    expect(rows.locator(".facts")).to_contain_text(MARKUP)
    expect(rows.locator(".fields").first).to_contain_text("80")
    expect(rows.locator(".fields").last).to_contain_text(MARKUP)

    page.get_by_label("From").fill(str(date.today() + timedelta(days=2)))
    expect(page.get_by_text("No entry matches")).to_be_visible()


def test_a_tied_token_s_page_fits_a_phone(chromium_tab):
    tab = chromium_tab("audit", token="acme", size=PHONE)
    tab.expect(".audit", "Approved")
    tab.page.locator("summary").click()
    tab.expect(".whole", "acme")
    assert tab.count(".audit li") == 1 and tab.count("[name=tenant]") == 0
    assert tab.run("() => document.documentElement.scrollWidth") == PHONE["width"]
