"""The Tenants page, labels and filters, and the console for a token that is tied to a tenant."""

import pytest
from playwright.sync_api import expect

from tests.server.access.test_tenants import api, things_of  # noqa: F401
from tests.server.agents import refund_of
from tests.server.console.browsers import PHONE
from tests.server.console.test_runs import press

MARKUP = "<img src=x>/é"


@pytest.fixture(scope="module", autouse=True)
def two_tenants(api):  # noqa: F811
    for tenant in ("acme", "globex"):
        things_of(api, tenant)
    return api


@pytest.fixture
def client(two_tenants):
    return two_tenants.fleet.client


def test_an_entry_is_set_changed_beside_another_s_change_and_deleted(visit, network, client):
    page = visit("tenants")
    row = page.get_by_role("row").filter(has_text=MARKUP)
    expect(page.get_by_role("row").filter(has_text="globex")).to_contain_text("$0.0015")
    press(page, "New entry")
    for label, text in [("Name", MARKUP), ("Weight", "1,5"), ("Most queued", "20")]:
        page.get_by_label(label).fill(text)
    press(page, "Save")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("from 0.001")
    page.get_by_label("Weight").fill("1.5")
    press(page, "Save")
    expect(row).to_contain_text("0 of 20")

    row.get_by_role("button", name="Change").click()
    client.tenants.set(MARKUP, 1.5, max_queued=30, budgets=[client.budgets.set("a, b", 1).name])
    page.get_by_label("Most running").fill("4")
    with network.holding("PUT") as held:
        press(page, "Save")
        held.wait_until_met()
        expect(page.get_by_role("dialog")).to_contain_text("Sending")
    expect(row).to_contain_text("0 of 4")
    entry = client.tenants.get(MARKUP)
    assert (entry.weight, entry.max_queued, entry.budgets) == (1.5, 30, ("a, b",))
    row.get_by_role("button", name="Delete").click()
    press(page, "Delete entry")
    expect(row).to_have_count(0)


def test_labels_are_shown_and_each_list_narrows_to_a_tenant(visit, two_tenants):
    labels = {"tenant": "initech", "tags": {"ticket": MARKUP}, "priority": "high"}
    run, approval = two_tenants.waiting("clerk", refund_of(80), **labels)
    page = visit()
    for place in (f"approvals/{approval}", f"runs/{run.id}"):
        page.evaluate("hash => { location.hash = hash }", f"#/{place}")
        for words in ("initech", f"ticket: {MARKUP}", "High"):
            expect(page.locator(".facts")).to_contain_text(words)
    for section in ("Approvals", "Runs", "Batches", "Sessions", "Schedules", "Tenants"):
        page.get_by_label("Sections").get_by_role("link", name=section).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(section)
        listed = page.locator(".queue, .rows, .grid")
        expect(listed).to_contain_text("globex")
        page.get_by_role("searchbox", name="Tenant").fill("acme")
        expect(listed).not_to_contain_text("globex")
        expect(listed).to_contain_text("acme")


def test_an_operator_acts_on_the_one_tenant_s_thing_of_a_name(visit, client):
    page = visit("schedules?tenant=globex")
    page.locator(".schedule[data-key=ours]").get_by_role("button", name="Pause").click()
    expect(page.get_by_text("None while it is paused")).to_be_visible()
    assert [one.tenant for one in client.schedules.list() if one.paused] == ["globex"]

    page = visit("batches?tenant=globex")
    page.get_by_role("link", name="ours").click()
    press(page, "Cancel batch")
    press(page, "Cancel its runs")
    expect(page.get_by_text("2 runs told to end")).to_be_visible()
    assert [client.tenants.get(one).waiting for one in ("acme", "globex")] == [2, 0]

    page = visit("sessions?tenant=globex")
    page.get_by_role("link", name="ours").click()
    press(page, "Next turn")
    page.get_by_label("Input").fill("One more.")
    press(page, "Submit")
    expect(page.get_by_text("The turn is sent")).to_be_visible()
    assert next(client.runs.list()).tenant == "globex"


def test_a_tied_token_has_every_page_but_the_fleet_and_nothing_that_it_may_not_do(chromium_tab):
    tab = chromium_tab(token="acme", size=PHONE)
    for section in ("approvals", "runs", "batches", "sessions", "schedules", "budgets", "tenants"):
        tab.follow(f"#/{section}")
        tab.expect("h1", section.title()[:-1])
        tab.expect(".queue, .rows, .grid", "waiter" if section == "sessions" else "acme")
        assert "globex" not in tab.text() and "No worker" not in tab.text()
        assert tab.count("[name=tenant], main [role=alert]") == 0
        assert section not in ("budgets", "tenants") or tab.count("main button") == 0
        assert tab.run("() => document.documentElement.scrollWidth") == PHONE["width"]
    tab.follow("#/fleet")
    tab.expect("h1", "Approvals")
    assert "Fleet" not in tab.text("nav")
