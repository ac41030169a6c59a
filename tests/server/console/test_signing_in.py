"""Whose name a tab acts in, in Chromium and in Firefox."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from tests.server.agents import refund_of
from tests.server.deployment import by, secret_of
from tests.support.background import in_background
from tests.support.waiting import wait_for

STORED = "() => JSON.stringify([{ ...localStorage }, { ...sessionStorage }])"
# What a tab that was asleep finds when it wakes: the mark has gone, and no event told of that.
MISS_A_SIGN_OUT = "() => localStorage.clear()"


def test_signing_out_ends_every_tab_and_its_dialog(api, open_tab, network):
    run, _ = api.waiting("clerk", refund_of(80))
    first, second = open_tab(token="finance"), open_tab(token="finance")
    second.press("Edit")
    second.fill("amount", "30")
    first.press("Sign out")
    second.expect(".sign-in", "You signed out in another tab")
    assert second.count("dialog") == 0 and second.run(STORED) == first.run(STORED) == "[{},{}]"

    second.sign_in("root")
    second.press("Edit")
    assert second.value("amount") == "80"
    assert network.changes == [] and run.status() == "waiting"


def test_a_tab_that_missed_the_sign_out_sends_nothing(api, open_tab, network):
    api.waiting("clerk", refund_of(80))
    tab = open_tab()
    approve = tab.spot("Approve", must_work=True)
    with tab.at_once():
        tab.run(MISS_A_SIGN_OUT)
        tab.click(*approve)
        tab.expect(".sign-in", "signed out")
    assert network.changes == []


def test_no_tab_takes_on_the_name_that_another_signed_in_with(api, open_tab):
    run, _ = api.waiting("clerk", refund_of(80))
    anas, bens = open_tab(token="finance"), open_tab(token=None)
    anas.spot("Approve", must_work=True)
    bens.sign_in("root", stay=True)
    anas.expect(".sign-in", "Another tab signed in as root")
    anas.sign_in("finance")
    anas.press("Approve")
    anas.expect(".decided", "Approved by finance")
    assert [one.actor for one in run.inspect().decisions] == ["finance"]
    assert secret_of("root") not in bens.run(STORED)


def test_a_stale_link_or_an_outage_costs_no_sign_in(open_tab, network):
    tab = open_tab("budgets", token=None)
    for secret, problem in [("wrong", "no such token"), (secret_of("producer"), "role “read”")]:
        tab.fill("Token", secret)
        tab.press("Sign in")
        tab.expect("[role=alert]", problem)
    tab.sign_in("reader", stay=True)
    with tab.at_once():
        tab.follow("#token=from-an-earlier-server")
        tab.expect("#toasts", "link is not accepted", "still signed in as reader")
    tab.expect("h1", "Budgets")
    assert tab.run("() => [location.hash, document.cookie]") == ["#/budgets", ""]

    with network.cutting("GET /v1/me"):
        later = open_tab(token=None)
        later.expect(".sign-in", "Trying again")
    later.expect(".me", "reader")


def test_an_uncaught_error_or_rejection_is_heard(open_tab, network):
    network.watcher += b"Promise.reject(new Error('dropped')); undefinedName;"
    open_tab(token=None)
    wait_for(lambda: len(network.troubles) == 2, "both to be reported")
    # Each is reported by a request of its own, and either may arrive first.
    rejection, error = sorted(network.troubles)
    assert "dropped" in rejection and "undefinedName" in error
    network.troubles.clear()


def test_a_reader_is_offered_nothing_that_it_may_not_do(api, visit, network):
    run, approval = api.waiting("clerk", refund_of(80), session_id="read-only")
    page = visit(token="reader")
    for route, words in [
        (f"approvals/{approval}", "Deciding needs the role"),
        (f"runs/{run.id}", "Waiting for approval of refund"),
        ("runs", "Newest first"),
        ("session?agent=clerk&id=read-only", "Turn under way"),
        ("schedules", "Runs that are submitted"),
        ("budgets", "Money is reserved"),
        ("agents", "Is clerk"),
    ]:
        page.goto(f"{network.url}#/{route}")
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator("main button").filter(has_not_text="More filters")).to_have_count(0)


def test_another_site_cannot_act_for_an_operator_who_is_signed_in(api, visit, network, tmp_path):
    run, approval = api.waiting("clerk", refund_of(80))
    page = visit(token=None)
    page.get_by_label("Token").fill(secret_of("root"))
    page.get_by_label("Stay signed in").check()
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("region", name="Request")).to_be_visible()

    (tmp_path / "index.html").write_text("<title>Another site</title>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as site:
        page.goto(f"http://127.0.0.1:{site.server_port}/")
    target = f"{network.url}v1/approvals/{approval}/approve"
    with_a_header = "([url, headers]) => fetch(url, {method: 'POST', headers}).catch(e => e.name)"
    assert page.evaluate(with_a_header, [target, by("root")]) == "TypeError"
    with page.expect_event("console", lambda said: "frame-ancestors" in said.text):
        page.set_content(
            f'<form method="post" action="{target}"></form><iframe src="{network.url}">'
        )
    with page.expect_navigation(url=target) as posted:
        page.evaluate("document.forms[0].submit()")
    assert posted.value.status == 401
    assert run.inspect().decisions == []
