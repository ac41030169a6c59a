"""Whole conversations, through `ai` and `@ag-ui/client`."""

import json
import secrets

import pytest

from stepwell import File
from tests.server.end_users.agents import FIRST_WORDS, INTERIM, LAST_WORDS
from tests.server.end_users.tokens import BUDGET, LEAD
from tests.support.sample_files import noise, photo
from tests.support.waiting import wait_for

TRACKED = 'track(1042) = {"order": "1042", "city": "Oslo"}'
ASK = "ask_user(Which colour?, ['red', 'blue'])"
QUESTION = "question: Which colour?"
DONE, ASIDE = "assistant: Done.", f"assistant: {INTERIM}"
PARTIAL, WHOLE = f"assistant: {FIRST_WORDS}", f"assistant: {FIRST_WORDS}{LAST_WORDS}"

only_vercel = pytest.mark.parametrize("open_page", ["vercel"], indirect=True)


@pytest.fixture
def gate(shop):
    """A name on which a model waits. It is released at the end, so that no thread is left."""
    yield (name := secrets.token_hex(4))
    shop.fleet.release(name)


def test_turns_share_a_session_and_a_reload_shows_them(open_page):
    page, odd = open_page("echo"), "né\u2028\n\ndata: [DONE] <b>"
    first = ["user: one", 'assistant: ["one"]']
    page.say("one").shows(*first)
    both = [*first, f"user: {odd}", f"assistant: {json.dumps(['one', odd])}"]
    page.say(odd).shows(*both).reloaded().shows(*both)


def test_a_new_thread_loads_as_empty(open_page):
    page = open_page("echo")
    page.node.call(page.number, "load")
    assert (page.lines, page.look().get("error")) == ([], None)


@pytest.mark.parametrize("agent", ["helper", "team/helper"])
def test_calls_show_by_name_and_only_a_listed_tool_s_in_full(open_page, agent):
    page, said = open_page(agent), "track+score crash"
    # What has been streamed with no guard is not taken back.
    aside = [ASIDE] if agent == "team/helper" else []
    lines = [f"user: {said}", *aside, TRACKED, "score() =", *aside, "crash() failed", DONE]
    for tab in (page.say(said).shows(*lines), page.reloaded().shows(*lines)):
        assert "SECRET" not in json.dumps(tab.look())


def test_text_streams_and_a_reload_takes_it_up_in_mid_answer(open_page, shop, gate):
    page = open_page("echo").say("one").shows("user: one", 'assistant: ["one"]')
    before = [*page.lines, f"user: hold {gate}"]
    page = page.say(f"hold {gate}").shows(*before, PARTIAL, busy=True).reloaded()
    page.shows(*before, PARTIAL, busy=True)
    shop.fleet.release(gate)
    page.shows(*before, WHOLE)
    assert len(page.user.read("/v1/runs")["items"]) == 2


@pytest.mark.parametrize("agent", ["flaky", "guarded"])
def test_text_that_a_retry_or_a_guard_replaces_is_taken_back(open_page, shop, gate, agent):
    page = open_page(agent).say(gate).shows(f"user: {gate}", PARTIAL, busy=True)
    shop.fleet.release(gate)
    page.shows(f"user: {gate}", f"assistant: {LAST_WORDS}")


def test_a_typed_answer_comes_whole_and_its_invalid_draft_does_not(open_page):
    open_page("typed").say("hi").shows("user: hi", 'assistant: {"city":"Oslo"}')


def test_stop_cancels_the_run_and_the_thread_goes_on(open_page, gate):
    page, said = open_page("echo"), f"hold {gate}"
    page.say(said).shows(f"user: {said}", PARTIAL, busy=True)
    assert page.stop()
    assert page.shows(f"user: {said}").look().get("error") is None
    assert (page.run.status(), page.stop()) == ("cancelled", False)
    lines = [f"user: {said}", "user: two", f"assistant: {json.dumps([said, 'two'])}"]
    page.say("two").shows(*lines).reloaded().shows(*lines)


def test_a_failure_is_an_error_in_fixed_words(open_page):
    assert open_page("broken").say("hi").error == "The agent could not finish. Try again later."


def test_an_end_user_waits_for_an_approval_through_a_reload(open_page, shop):
    lines = ["user: track refund", ASIDE, TRACKED, ASIDE]
    page = open_page("team/helper").say("track refund")
    page = page.shows(*lines, "refund()", "awaited: refund", busy=True).reloaded()
    page.shows(*lines, "refund()", "awaited: refund", busy=True)
    shop.post(f"/v1/approvals/{shop.fleet.approvals(page.run)[0].id}/approve")
    page.shows(*lines, "refund() =", DONE)


@pytest.mark.parametrize("is_approved", [True, False])
def test_staff_decide_an_approval_in_the_chat_itself(open_page, shop, is_approved):
    page, refund = open_page("cashier", **LEAD), "refund(SECRET account)"
    lines = ["user: refund", ASIDE]
    page.say("refund").shows(*lines, refund, "your approval").do("decide", is_approved)
    wait_for(lambda: page.lines[-1] == DONE and not page.look()["isBusy"], "the answer")
    assert page.lines[:2] == lines and len(page.lines) == 4
    assert ("SECRET receipt" in page.lines[2]) == is_approved
    run = shop.fleet.client.run(shop.read("/v1/runs", user_id=page.user.id)["items"][0]["id"])
    assert [one.actor for one in run.inspect().decisions] == [page.user.id]
    assert len(shop.fleet.ledger("refund", run)) == is_approved


def test_a_question_ends_the_reply_and_its_answer_takes_it_up(open_page):
    page = open_page("team/helper").say("track ask score")
    asked = ["user: track ask score", ASIDE, TRACKED, ASIDE, ASK, QUESTION]
    page = page.shows(*asked).reloaded().shows(*asked).do("answer", "blue")
    lines = [*asked[:4], f"{ASK} = blue", ASIDE, "score() =", f"{DONE} blue"]
    page.shows(*lines).reloaded().shows(*lines)


def test_an_answer_that_does_not_fit_is_refused_and_can_be_given_again(open_page):
    page = open_page("helper").say("ask").shows("user: ask", ASK, QUESTION)
    assert "give one of 'red', 'blue'" in page.do("answer", "green").error
    page.do("answer", "red").shows("user: ask", f"{ASK} = red", f"{DONE} red")


def test_a_typed_question_is_asked_without_its_tool_s_arguments(open_page):
    page = (
        open_page("helper").say("locate").shows("user: locate", "locate()", "question: Where to?")
    )
    page.do("answer", {"city": "Oslo"}).shows("user: locate", "locate() =", DONE)
    assert json.loads(page.run.inspect().messages[2].content) == {"city": "Oslo"}


@pytest.mark.parametrize(("said", "call"), [("ask", ASK), ("delegate", "agent_backoffice()")])
def test_a_message_answers_the_open_question_at_any_depth(open_page, said, call):
    page = open_page("helper").say(said).shows(f"user: {said}", call, QUESTION).say("Red")
    wait_for(lambda: page.lines[-1].startswith(DONE), "the answer")
    assert page.lines[2:-1] == ["user: Red"]
    assert "red" in page.run.inspect().messages[2].content
    assert len(page.user.read("/v1/runs")["items"]) == 1


def test_an_answer_that_comes_second_still_gets_the_rest_of_the_reply(open_page, shop):
    page = open_page("helper").say("ask").shows("user: ask", ASK, QUESTION)
    shop.post(
        f"/v1/approvals/{shop.fleet.approvals(page.run)[0].id}/answer", json={"answer": "red"}
    )
    assert shop.outcome(page.run)
    page.do("answer", "blue").shows("user: ask", f"{ASK} = red", f"{DONE} red")


def test_a_message_during_a_run_steers_it_and_each_answer_shows_once(open_page, shop, gate):
    page, said = open_page("echo"), f"hold {gate}"
    page.say(said).shows(f"user: {said}", PARTIAL, busy=True).say("no, wait")
    wait_for(lambda: page.run.inspect().unread_steering, "the message to arrive")
    other_tab = type(page)(page.node, page.protocol, page.user, "echo").do("load")
    other_tab.shows(f"user: {said}", "user: no, wait", busy=True)
    shop.fleet.release(gate)
    last = ["user: no, wait", f"assistant: {json.dumps([said, 'no, wait'])}"]
    other_tab.shows(f"user: {said}", *last)
    # The AG-UI client has left the first stream, and so has only its start.
    page.shows(f"user: {said}", WHOLE if page.protocol == "vercel" else PARTIAL, *last)
    page.reloaded().shows(f"user: {said}", WHOLE, *last)
    assert len(page.user.read("/v1/runs")["items"]) == 1


def test_a_large_photo_reaches_the_run_and_a_tool_s_comes_back(open_page):
    sent = File(noise(1000), "lamp.png")
    assert len(sent.data) > 2 * 1024 * 1024
    page = open_page("helper").say("photograph scan", sent)
    wait_for(lambda: page.lines[-1:] == [DONE] and not page.look()["isBusy"], "the answer")
    assert page.run.inspect().messages[0].files == (sent.info,)
    lines = page.lines
    assert lines.count("file: image/png") == 2
    for tab, expected in ((page, []), (page.reloaded(), [sent.data])):
        wait_for(lambda tab=tab: sorted(tab.lines) == sorted(lines), "the same lines")
        links = [one for one in json.dumps(tab.look()).split('"') if one.startswith("/v1/")]
        found = [page.user.ask("GET", link).content for link in links]
        assert found == [*expected, photo("green").data]


def test_a_photo_sent_to_an_open_question_does_not_wait_behind_it(open_page):
    page = open_page("helper").say("ask").shows("user: ask", ASK, QUESTION).say("here", photo())
    wait_for(lambda: page.lines[-3:] == ["file: image/png", "user: here", DONE], "the answer")
    assert page.run.inspect().messages[0].files == (photo().info,)


def test_a_photo_does_not_wait_behind_a_question_that_is_asked_later(open_page, shop):
    page = open_page("helper").say("ship ask").shows("user: ship ask", "ship()", busy=True)
    first = page.run
    page.say("here", photo())
    wait_for(lambda: page.run.id != first.id, "the second turn")
    shop.fleet.client.notify("SECRET-topic")
    wait_for(lambda: page.lines[-1] == DONE and page.run.status() == "succeeded", "the answer")
    assert [one.action for one in first.inspect().decisions] == ["reject"]


def test_an_operator_s_resume_shows_its_turn_once(open_page, shop):
    page = open_page("helper").say("track refund")
    lines = ["user: track refund", TRACKED, "refund()", "awaited: refund"]
    assert page.shows(*lines, busy=True).stop()
    shop.fleet.wait_until_at_rest()
    shop.fleet.approvals(page.run.resume())
    page.reloaded().shows(*lines, busy=True)


def test_a_handoff_is_one_reply_and_a_summary_is_none(open_page):
    page, lines = open_page("triage"), []
    for turn in range(3):
        handed = ["transfer_to_veteran() ="] * (turn == 0)
        lines += [f"user: {turn} {'long ' * 400}", *handed, "assistant: Welcome."]
        page.say(f"{turn} {'long ' * 400}").shows(*lines)
    assert page.run.inspect().messages[-1].summary.text == "SECRET summary"
    assert "SECRET" not in json.dumps(page.reloaded().shows(*lines).look())


@only_vercel
def test_the_sdk_s_own_address_resumes_in_place_and_answers_204_at_rest(open_page, shop, gate):
    page, said = open_page("echo"), f"user: hold {gate}"
    page.say(f"hold {gate}").shows(said, PARTIAL, busy=True).do("hangUp").shows(said, PARTIAL)
    assert page.node.call(page.number, "hasStream")
    page.do("resume").shows(said, PARTIAL, busy=True)
    shop.fleet.release(gate)
    page.shows(said, WHOLE)
    assert not page.node.call(page.number, "hasStream")


@only_vercel
def test_regenerate_tries_again_after_a_failure(open_page, shop):
    page, budgets = open_page("helper"), shop.fleet.client.budgets
    try:
        budgets.set(BUDGET, 1)
        assert page.say("hi").error == "The allowance for this is used up."
    finally:
        budgets.set(BUDGET, 10**9)
    page.do("regenerate").shows("user: hi", DONE)


@only_vercel
def test_a_run_that_ends_on_a_call_does_not_make_the_sdk_send_for_ever(open_page):
    page = open_page("helper").say("ask").shows("user: ask", ASK, QUESTION)
    assert page.stop()
    page.do("answer", "red").shows("user: ask", f"{ASK} failed")
    assert page.look()["posts"] == 2
