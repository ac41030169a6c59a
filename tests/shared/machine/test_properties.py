"""What must hold of a tree of runs, in whatever order things happen to it."""

from collections import Counter
from random import Random
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_shared import ids
from stepwell_shared.machine import calls, endings, unfinished
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.history import Entry
from stepwell_shared.machine.state import Call
from stepwell_shared.machine.waits import approvals, votes
from stepwell_shared.records.outcomes import FINAL_STATUSES
from tests.shared.machine.play import Play


def check(random):
    play = Play(random).to_the_end()
    assert not play.world.pending, "an approval was left in the queue"
    assert not play.world.topic_waiters, "a wait was left on its topic"
    for stored in play.world.runs.values():
        check_its_end(stored)
        (check_its_branches if stored.run.workflow else check_its_history)(stored.messages)
        check_what_may_be_repeated(play, stored)
        check_its_money(stored)
        check_its_doubts(play, stored)
    return play


def check_its_end(stored):
    outcome, spec = stored.outcome, stored.run.spec
    assert outcome, "a run never ended"
    assert (outcome.output is not None) == (outcome.status == "succeeded")
    assert (outcome.error is None) == (outcome.status in ("succeeded", "stopped"))
    assert stored.events[-1][0] == "run.completed"
    assert stored.counts["retired"] == 1
    heard = sum(message.is_steering for message in stored.messages)
    assert outcome.error or heard == stored.run.times_steered, "a user's message was lost"
    assert stored.counts["turns ended"] == bool(spec.session and not stored.run.awaits_its_start)
    assert len(spec.ancestors) <= 2
    assert "result" not in {slot for slot, _ in stored.kept}, "an unguarded result was kept"
    left = {one.call_id for one in stored.messages if getattr(one, "unfinished", None)}
    assert "votes" not in {slot for slot, _ in stored.kept} and not stored.branches
    waits = {spec.call_id(step) for slot, step in stored.kept if slot == "wait"}
    timeouts = {one.call_id for one in stored.messages if "timed out" in one.content}
    assert waits <= left | timeouts
    told = Counter(type for type, _ in stored.events)
    assert told["wait.started"] == told["wait.completed"]
    assert stored.run.workflow or told["wait.started"] == stored.run.tool_waits


def check_its_history(messages):
    awaited, last = set(), "assistant"
    for message in messages:
        if message.role == "tool":
            assert message.call_id in awaited, "a result has no call"
            awaited.remove(message.call_id)
        else:
            assert not awaited, "a call has no result"
            assert message.is_steering or (message.role == "user") == (last == "assistant")
            awaited = {call.id for call in message.calls}
        last = message.role
    assert not awaited, "a call has no result"
    assert last == "assistant"


def check_its_branches(entries):
    issued = [call.id for entry in entries for call in entry.calls]
    answered = [entry.call_id for entry in entries if entry.call_id]
    assert sorted(issued) == sorted(answered), "a call has no result"


def check_what_may_be_repeated(play, stored):
    """Neither code that retries what was withdrawn, nor a resume, may come to repeat a write."""
    run_id = stored.run.spec.id
    for entry in (one for one in stored.messages if one.call_id and isinstance(one, Entry)):
        step = "t" + entry.call_id.split("_", 2)[2]
        call, left = (run_id, step), entry.unfinished and entry.unfinished.call
        wrote = call in play.writes | play.unknown and not play.retries[call]
        if left and not (left.uncertain or left.tool_wait or left.delegate):
            assert not wrote, "a resume would repeat a write"
        if child := play.world.runs.get(ids.child_id(run_id, step)):
            below = {
                one.run.spec.id
                for one in play.world.runs.values()
                if child in play.world.lineage(one)
            }
            wrote = any(one[0] in below and not play.retries[one] for one in play.writes)
        if stored.run.workflow and entry.status in ("withdrawn", "error", "expired"):
            assert entry.took_effect or not wrote, "code was told that a write had no effect"
            assert not (wrote and entry.status == "withdrawn"), "a started write was withdrawn"


def check_its_money(stored):
    assert not stored.holds, "a reservation was not settled"
    below = sum(child.outcome.cost_micros for child in stored.children)
    assert stored.outcome.cost_micros == stored.counts["spent"] + below
    assert stored.outcome.cost_micros == sum(
        data.get("cost_micros", 0) for type, data in stored.events if type != "run.completed"
    )


def check_its_doubts(play, stored):
    own = any(run_id == stored.run.spec.id for run_id, _ in play.unknown | play.running)
    below = any(child.outcome.status == "outcome_unknown" for child in stored.children)
    says_so = stored.outcome.status == "outcome_unknown"
    assert says_so == (own or below), "the outcome is wrong about a doubt"


@settings(max_examples=2000)
@given(st.randoms(use_true_random=True))
def test_no_order_of_events_breaks_a_promise(random):
    check(random)


def test_the_plays_reach_every_fact_status_and_decision():
    plays = [check(Random(seed)) for seed in range(400)]
    runs = [stored for play in plays for stored in play.world.runs.values()]
    assert {stored.outcome.status for stored in runs} == FINAL_STATUSES
    assert {len(stored.run.spec.ancestors) for stored in runs} == {0, 1, 2}
    actions = {one.action for play in plays for one in play.world.decisions.values()}
    assert actions == set(get_args(f.Action))
    reported = (
        set(get_args(f.Fact)) - set(get_args(f.Signal)) - {f.ModelSkipped, f.ReplyKept, f.TakenOver}
    )
    assert {fact.__name__ for fact in reported} <= set().union(*(play.seen for play in plays))


def repeat_writes(patch):
    patch.setitem(calls.FAILURE_TABLE["write"], "lost its worker", "run again")


def never_settle(patch):
    patch.setattr(Draft, "charge", lambda draft, name, bill: {})


def drop_calls_without_a_result(patch):
    def abandon(draft, name):
        if draft.run.calls[name].phase == "planned":
            draft.set(calls={key: call for key, call in draft.run.calls.items() if key != name})
        else:
            as_it_was(draft, name)

    as_it_was = endings._abandon_call
    patch.setattr(endings, "_abandon_call", abandon)


def keep_quiet_about_doubts(patch):
    patch.setattr(approvals, "end_in_doubt", lambda draft, name, why: draft.fail_call(name, ""))


def never_tell_the_parent(patch):
    patch.setattr(Draft, "tell_parent", lambda draft, signal: None)


def count_one_vote_as_all(patch):
    patch.setattr(votes, "missing", lambda call: 0)


def let_anybody_vote(patch):
    patch.setattr(votes, "refusal", lambda run, fact: None)


def withdraw_anything(patch):
    is_unwanted = property(lambda call: call.is_withdrawn and call.phase != "started")
    patch.setattr(Call, "may_be_withdrawn", is_unwanted)


def forget_what_took_effect(patch):
    patch.setattr(unfinished, "took_effect", lambda call, result: False)


@pytest.mark.parametrize(
    ("mutate", "complaint"),
    [
        (repeat_writes, "a call was repeated"),
        (never_settle, "a reservation was not settled"),
        (drop_calls_without_a_result, "a call has no result"),
        (keep_quiet_about_doubts, "wrong about a doubt"),
        (never_tell_the_parent, "a run never ended"),
        (count_one_vote_as_all, "without both of its approvers"),
        (let_anybody_vote, "without both of its approvers"),
        (withdraw_anything, "a started write was withdrawn|wrong about a doubt"),
        (forget_what_took_effect, "a resume would repeat a write"),
    ],
)
def test_the_checks_catch_a_broken_machine(monkeypatch, mutate, complaint):
    mutate(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(2000):
            check(Random(seed))
