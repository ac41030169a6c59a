"""The search of runs, and the Costs page."""

from typing import get_args

from playwright.sync_api import expect

from stepwell_shared.errors import Code
from tests.server.console.browsers import PHONE
from tests.server.routes.test_history import LIMITS, api, moved  # noqa: F401

MARKUP = "<img src=x>/é"


def test_moved_runs_are_found_by_words_tags_and_days(visit, network, moved):  # noqa: F811
    page = visit("runs")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(6)
    with network.holding("GET /v1/runs.*text=lamp") as held:
        page.get_by_label("Words in the input or output").fill("lamp")
        held.wait_until_met()
        expect(rows).to_have_count(0)
    expect(rows).to_have_count(2)
    page.get_by_role("button", name="More filters").click()
    page.get_by_label("Tag, as name=value").fill("plan")
    expect(page.locator("main")).to_contain_text("Give the tag's value too")
    page.get_by_label("Tag, as name=value").fill("plan=a=b")
    expect(rows).to_have_count(2)
    page.get_by_label("To", exact=True).press_sequentially("01312020")
    expect(page.locator("main")).to_contain_text("No run matches")
    assert "to=2020-01-31" in page.url
    errors = page.get_by_label("Error").locator("option").all_inner_texts()
    assert errors[1:] == [*get_args(Code)]


def test_costs_are_drawn_by_day_and_tenant(visit, network, api, moved):  # noqa: F811
    api.finished("metered", tenant=MARKUP, limits=LIMITS)
    page = visit("costs", size=PHONE)
    tenants = page.get_by_role("region", name="By tenant")
    expect(page.locator(".figures")).to_contain_text("$0.0045")
    expect(page.locator(".chart li")).to_have_count(30)
    expect(tenants.get_by_role("listitem")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    with network.holding("GET /v1/costs") as held:
        tenants.get_by_role("link", name=MARKUP).click()
        held.wait_until_met()
        expect(page.locator(".figures")).to_have_count(0)
    expect(page.locator(".figures")).to_contain_text("$0.0015")
    page.get_by_label("Group by").select_option("agent")
    expect(page.get_by_role("region", name="By agent")).to_contain_text("metered")
    page.evaluate("location.hash = '#/costs?from=2020-01-01&to=nonsense'")
    expect(page.locator("main")).to_contain_text("Choose other days")

    own = visit("costs", token="acme")
    expect(own.locator(".figures")).to_contain_text("$0.0015")
    expect(own.get_by_role("region", name="By tenant")).to_have_count(0)
