"""A user's message for a run that is under way, and a submit to a session that is busy."""

import json
from concurrent.futures import ThreadPoolExecutor
from secrets import token_hex

import pytest

from stepwell import Block, Limits, Rewrite, StepwellError, ask_user, define_tool, step_count_is
from stepwell.testing import scripted_model
from stepwell_broker.submit import busy_sessions, submissions
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import event_types, results_in
from tests.support.races import just_before
from tests.support.waiting import PATIENCE


@define_tool(effects="write", needs_approval=True)
def refund() -> str:
    """Refund."""
    return "refunded"


def listen(request):
    """Obey, and answer with what the user said. An input that is held waits for its release."""
    said = [one.content for one in request.messages if one.role == "user"]
    if said[-1].startswith("held"):
        ledger.record(said[-1])
        ledger.hold(said[-1])
    reply = obey(request)
    return json.dumps(said) if isinstance(reply, str) else reply


def censor(text, ctx):
    return Block("no") if text == "rude" else Rewrite(text.replace("4111", "...."))


OPTIONS = {"tools": [refund, ask_user], "input_guards": [censor]}
clerk = agent("clerk", model=scripted_model([listen] * 30), **OPTIONS)
brief = agent("brief", [listen] * 30, stop_when=step_count_is(1), **OPTIONS)
REFUND = plan(call("refund"))


@pytest.fixture
def name():
    return f"held-{token_hex(4)}"


def heard(run):
    outcome = run.result(PATIENCE)
    assert outcome.status == "succeeded", outcome
    return json.loads(outcome.output)


def at_an_approval(fleet, agent="clerk", **options):
    run = fleet.submit(agent, REFUND, **options)
    return run, fleet.approvals(run)[0].id


@pytest.mark.parametrize("agent", ["clerk", "brief"])
def test_messages_pass_the_guards_and_come_in_order_after_the_batch(fleet, agent):
    run, request = at_an_approval(fleet, agent)

    run.steer("No, wait.")
    run.steer("Card 4111.")
    assert "4111" not in repr(run.inspect()) and run.inspect().unread_steering == 2
    fleet.client.approvals.approve(request, actor="ana")

    assert heard(run) == [REFUND, "No, wait.", "Card ....."]
    roles = [one.role for one in run.inspect().messages]
    assert roles == ["user", "assistant", "tool", "user", "user", "assistant"]
    assert event_types(run).count("run.steered") == 2
    assert b"4111" not in b"".join(fleet.redis.raw.hvals(fleet.store.keys.run(run.id)))


def test_one_that_comes_during_the_final_call_gets_one_more(fleet, name):
    run = fleet.submit("clerk", name, limits=Limits(max_iterations=1))
    fleet.wait_for_entries(name)

    run.steer("And one more thing.")
    fleet.release(name)

    assert heard(run) == [name, "And one more thing."]
    with pytest.raises(StepwellError, match=r"CONFLICT: .* has ended as succeeded"):
        run.steer("Too late.")


def test_one_that_races_the_end_is_either_heard_or_refused(fleet):
    def race(number):
        run = fleet.submit("clerk", "hi")
        next(event for event in run.events() if event.type == "model.started")
        try:
            run.steer("late")
        except StepwellError as error:
            return error.code == "CONFLICT" and heard(run) == ["hi"]
        return heard(run) == ["hi", "late"]

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(race, range(40)))


def test_a_guard_blocks_the_run_and_a_resume_takes_on_only_what_was_not_refused(fleet):
    run, request = at_an_approval(fleet)
    for text in ("rude", "Sorry."):
        run.steer(text)

    fleet.client.approvals.approve(request, actor="ana")

    assert run.result(PATIENCE).error.code == "GUARD_BLOCKED"
    assert heard(run.resume()) == [REFUND, "Sorry."]


def test_a_resume_takes_on_what_was_said_to_runs_that_never_started(new_fleet):
    fleet = new_fleet()
    run = fleet.submit("clerk", "hi")
    for text in ("one", "two"):
        run.steer(text)
        run.cancel()
        run = run.resume()
    run.steer("three")

    fleet.start_worker()

    assert heard(run) == ["hi", "one", "two", "three"]


@pytest.mark.parametrize("text", ["", " ", None, "\ud800", "x" * (2**20 + 1)], ids=range(5))
def test_bad_text_is_refused(fleet, text):
    run, _ = at_an_approval(fleet)
    with pytest.raises(StepwellError, match=r"INVALID_INPUT|LIMIT_EXCEEDED"):
        run.steer(text)


def test_reject_refuses_only_while_a_turn_is_live(fleet, name):
    run, _ = at_an_approval(fleet, session_id=name, idempotency_key=name)
    say = {"session_id": name, "if_busy": "reject"}

    with pytest.raises(StepwellError, match=f"CONFLICT: .* has a live turn, run {run.id}"):
        fleet.submit("clerk", "hi", **say)
    assert fleet.submit("clerk", REFUND, idempotency_key=name, **say).id == run.id
    run.cancel()

    assert heard(fleet.submit("clerk", "hi", **say))[-1] == "hi"


def test_interrupt_cancels_the_same_users_turns_and_queues_behind_anothers(fleet, name):
    first, _ = at_an_approval(fleet, session_id=name, user_id="ana")
    queued = fleet.submit("clerk", "queued", session_id=name, user_id="ana")
    other = fleet.submit("clerk", "ben's", session_id=name, user_id="ben", if_busy="interrupt")
    assert (first.status(), other.status()) == ("waiting", "queued")

    last = fleet.submit("clerk", "Stop.", session_id=name, user_id="ana", if_busy="interrupt")

    assert heard(last) == [REFUND, "ben's", "Stop."]
    assert [run.status() for run in (first, queued)] == ["cancelled"] * 2


def test_of_two_interrupts_that_race_the_later_cancels_the_earlier(fleet, name, monkeypatch):
    def interrupt(text):
        return fleet.submit("clerk", text, session_id=name, if_busy="interrupt")

    at_an_approval(fleet, session_id=name)
    earlier = just_before(monkeypatch, submissions, "_write", lambda: interrupt(REFUND))

    assert heard(interrupt("Stop."))[-1] == "Stop."
    assert earlier[0].status() == "cancelled"


def test_an_interrupt_reaches_the_end_of_a_long_line(fleet, name):
    at_an_approval(fleet, session_id=name)
    for _ in range(110):
        fleet.submit("clerk", "queued", session_id=name)

    last = fleet.submit("clerk", "Stop.", session_id=name, if_busy="interrupt")

    assert heard(last) == [REFUND, "Stop."]


def test_a_repeat_that_races_its_submit_does_not_steer_it(fleet, name, monkeypatch):
    def say():
        return fleet.submit("clerk", REFUND, session_id=name, if_busy="steer", idempotency_key=name)

    first = just_before(monkeypatch, busy_sessions, "live_turns", say)

    run = say()

    fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="ana")
    assert (run.id, heard(run)) == (first[0].id, [REFUND])


@pytest.mark.parametrize("then", [call("refund"), call("ask_user", question="And?")])
def test_a_repeat_that_races_its_answer_says_nothing_more(fleet, name, monkeypatch, then):
    def say():
        return fleet.submit("clerk", "A-18", session_id=name, if_busy="steer", idempotency_key=name)

    def answer_first():
        say()
        return fleet.approvals(run)

    run = fleet.submit("clerk", plan(call("ask_user", question="Which?"), then), session_id=name)
    fleet.approvals(run)
    pending = just_before(monkeypatch, busy_sessions, "list_pending", answer_first)

    assert say().id == run.id

    assert list(fleet.client.approvals.list(run_id=run.id)) == pending[0]
    assert run.inspect().unread_steering == 0


def test_steer_returns_the_same_users_live_run_and_a_repeat_counts_once(fleet, name):
    def say(text, user_id="ana", **options):
        options |= {"session_id": name, "user_id": user_id, "if_busy": "steer"}
        return fleet.submit("clerk", text, **options)

    run = say(REFUND)
    [request] = fleet.approvals(run)

    assert {say("No, wait.", idempotency_key=name).id for _ in "ab"} == {run.id}
    other = say("ben's", "ben")
    fleet.client.approvals.approve(request.id, actor="ana")

    assert heard(run) == [REFUND, "No, wait."] and heard(other)[-1] == "ben's"
    assert say("No, wait.", idempotency_key=name).id == run.id
    with pytest.raises(StepwellError, match="has another input"):
        say("Other words.", idempotency_key=name)


@pytest.mark.parametrize(
    ("text", "result", "is_a_message"),
    [(" a-18", "A-18", False), ("Neither!", "The question was declined.", True)],
)
def test_steer_answers_the_open_question_or_else_gets_past_it(
    fleet, name, text, result, is_a_message
):
    asking = plan(call("ask_user", question="Which?", options=["A-17", "A-18"]))
    run = fleet.submit("clerk", asking, session_id=name)
    fleet.approvals(run)

    assert fleet.submit("clerk", text, session_id=name, if_busy="steer").id == run.id

    assert heard(run) == [asking, *[text] * is_a_message]
    assert results_in(run)[0].startswith(result)


def test_messages_that_race_for_an_idle_session_are_each_heard_once(fleet, name):
    def say(number):
        return fleet.submit("clerk", str(number), session_id=name, if_busy="steer")

    with ThreadPoolExecutor(6) as threads:
        for run in list(threads.map(say, range(12))):
            heard(run)

    said = [
        one.content for one in fleet.client.sessions.messages("clerk", name) if one.role == "user"
    ]
    assert sorted(map(int, said)) == list(range(12))


@pytest.mark.parametrize(
    "options", [{"if_busy": "steer"}, {"if_busy": "wait", "session_id": "s"}], ids=str
)
def test_a_bad_if_busy_is_refused(fleet, options):
    with pytest.raises(StepwellError, match="INVALID_INPUT: if_busy: "):
        fleet.submit("clerk", "hi", **options)
