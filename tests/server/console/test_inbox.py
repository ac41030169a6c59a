"""Finding one's way among many requests."""

import re

from playwright.sync_api import expect

from tests.server.agents import WIRE
from tests.server.console.browsers import PHONE
from tests.support.agents import call, plan


def many(api, amounts, **options):
    refunds = [call("refund", account=7, amount=amount) for amount in amounts]
    run = api.submit("clerk", plan(refunds), **options)
    api.fleet.approvals(run, len(refunds))
    return run


def test_requests_are_searched_and_filtered(api, visit):
    for amounts in (range(400, 450), range(450, 455)):
        many(api, amounts, user_id="ana")
    api.waiting("clerk", WIRE, user_id="ben")
    api.waiting("hasty", plan(call("pay", amount=454)), user_id="ben")
    page = visit()
    rows = page.locator(".queue li")
    page.get_by_label("Search").press_sequentially("454")
    expect(rows).to_contain_text(["refund", "pay"])
    expect(page.locator(".request .input")).to_contain_text("454")
    page.get_by_label("Agent").select_option("hasty")
    expect(rows).to_have_text([re.compile("pay")])
    page.get_by_label("User").fill("ana")
    page.get_by_role("link", name="Show all requests").click()
    expect(page.get_by_label("Search")).to_have_value("")
    page.get_by_label("Kind").select_option("doubt")
    expect(rows).to_have_text([re.compile("wire")])


def test_opening_the_first_request_never_undoes_a_move_to_another_page(visit):
    page = visit()
    page.evaluate("""async () => {
      const { go } = await import("./console/core/route.js");
      location.hash = "#/budgets";
      go("#/approvals/first", { replace: true });
    }""")
    expect(page.get_by_role("heading", level=1)).to_have_text("Budgets")


def test_pages_turn_both_ways_and_an_emptied_last_page_gives_way(api, visit):
    many(api, range(100, 150))
    many(api, range(150, 200))
    last = many(api, [200])
    page = visit()
    first = page.locator(".queue li").first
    for link, amount in [("Next", 150), ("Previous", 100), ("Next", 150), ("Next", 200)]:
        page.get_by_role("link", name=f"{link} page").click()
        expect(first).to_contain_text(f"amount: {amount}")
    expect(page.locator(".request")).to_contain_text("amount200")
    last.cancel()
    expect(first).to_contain_text("amount: 150")
    expect(page.locator(".request")).to_contain_text(re.compile("amount200.*Withdrawn"))


def test_the_list_keeps_its_place(api, visit):
    for amounts in (range(100, 120), [120], range(121, 140)):
        many(api, amounts)
    laptop = visit()
    laptop.locator(".queue li", has_text="amount: 120").click()
    laptop.get_by_role("button", name="Approve").click()
    laptop.get_by_role("link", name="Next request").click()
    expect(laptop.locator(".request")).to_contain_text("amount121")
    expect(laptop.locator(".queue [aria-current]")).to_be_in_viewport()

    phone = visit(size=PHONE)
    row = phone.locator(".queue li", has_text="amount: 135")
    row.click()
    expect(phone.locator(".request")).to_be_in_viewport()
    phone.get_by_role("link", name="All requests").click()
    expect(row).to_be_in_viewport()
