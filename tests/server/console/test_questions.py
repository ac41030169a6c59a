"""Answering and declining questions, in Chromium and in Firefox."""

from playwright.sync_api import expect

from tests.server.console.browsers import PHONE
from tests.support.agents import call, plan
from tests.support.fleet import results_in


def test_an_option_is_one_tap_but_not_the_second_of_a_double_tap(api, open_tab, network):
    options = ["A-17", "Sending… " + "unbroken" * 20]
    which = plan(call("ask_user", question="Which order?", options=options))
    (first, id), (second, _) = (api.waiting("waiter", which) for _ in range(2))
    tab = open_tab(f"approvals/{id}", size=PHONE)
    tab.expect(".request", "Which order?", *options)
    assert tab.run("() => document.documentElement.scrollWidth") <= PHONE["width"]
    tab.press("A-17")
    tab.expect(".decided.good", "Answered by root", "A-17")
    with tab.at_once():
        tab.press("Next request")
        tab.click(*tab.spot("A-17"))
    tab.press("Decline")
    assert len(network.changes) == 1
    tab.fill("Reason", "Ask the customer.")
    tab.press("Decline question")
    tab.expect(".decided.plain", "has no answer", "Ask the customer.")
    assert api.outcome(first) and results_in(first) == ["A-17"]
    assert api.outcome(second) and "declined. Reason: Ask the" in results_in(second)[0]


def test_no_option_moves_as_the_question_grows_older(api, visit):
    _, id = api.waiting("waiter", plan(call("ask_user", question="Which?", options=["a", "b"])))
    page = visit(f"approvals/{id}")
    expect(page.locator(".request")).to_contain_text("$0.00")
    places = """width => ["just now", "59 seconds ago"].map(age => {
      document.querySelector(".request").style.width = `${width}px`;
      document.querySelector(".request time").firstChild.data = age;
      return document.querySelector(".option").getBoundingClientRect().top;
    })"""
    for width in range(300, 700, 20):
        young, old = page.evaluate(places, width)
        assert young == old, width


def test_a_refused_answer_shows_in_place_and_is_there_to_be_mended(api, open_tab):
    run, _ = api.waiting("waiter", plan(call("haggle")))
    tab = open_tab()
    tab.expect(".queue", "What do we offer?", "Question")
    tab.press("Answer")
    tab.fill("amount", "900")
    tab.fill("code", "lower")
    tab.press("Send answer")
    tab.expect("dialog [role=alert]", "code")
    tab.fill("code", "UP")
    tab.press("Send answer")
    tab.expect(".request .notice.bad", "The answer that root gave was refused", "the cap is 500")
    tab.expect(".queue", "Answer refused")
    assert tab.count(".decided") == 0

    tab.press("Answer")
    assert tab.value("code") == "UP"
    tab.fill("amount", "400")
    tab.press("Send answer")
    tab.expect(".decided.good", '{"amount":400,"code":"UP"}')
    tab.press("Follow the run")
    tab.expect(".run .transcript", "Refused answer from root", "Answered by root")
    assert tab.text(".timeline .wait .name") == "Waited for an answer to “What do we offer?”"
    assert api.outcome(run)["status"] == "succeeded"
