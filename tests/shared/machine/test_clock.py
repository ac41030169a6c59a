"""Time in a tree of runs, where a test can set it to the millisecond."""

import pytest

from stepwell_shared import ids
from stepwell_shared.definitions.limits import Bounds
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Call, Rules, RunSpec
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.records.waitlists import Account, Breaker, RateLimit
from stepwell_shared.records.waits import WaitRequest
from tests.shared.machine.play import ROOT
from tests.shared.machine.world import World

RULES = Rules(bounds=Bounds(max_duration=10, approval_timeout=100), asks_on_doubt=True)
STEP = "t1_1"
NEEDS_APPROVAL = f.VettedCall(Call("refund"), needs_approval=True)
DELEGATE = f.VettedCall(Call("agent_a", delegate="a"))


@pytest.fixture
def world():
    return World(RunSpec(ROOT, "a"))


def ask_for(world, run_id, vetted):
    world.commit(run_id, f.Opened(RULES), f.InputAccepted("hi"), f.ModelStarted("m1", "model"))
    asked = ToolCall(vetted.call.tool, {}, ids.call_id(run_id, STEP))
    batch = f.BatchVetted(Message("assistant", calls=(asked,)), (vetted,))
    world.commit(run_id, f.ModelReplied("m1", f.Bill()), batch)


def delegate(world, run_id):
    ask_for(world, run_id, DELEGATE)
    world.commit(run_id, f.Delegated(STEP, "hi", {}, None))
    return ids.child_id(run_id, STEP)


def settle(world, action, **details):
    (approval,) = world.pending.values()
    world.commit(approval.run_id, f.Decided(approval.id, STEP, action, "ana", **details))
    return world.decisions[approval.id]


def wait(world, seconds):
    world.deliver_all_that_are_due()
    world.now += round(seconds * 1000)
    world.deliver_all_that_are_due()


def test_the_wait_before_the_first_step_is_not_counted(world):
    wait(world, 1000)
    delegate(world, ROOT)
    wait(world, 9.999)
    assert world.root.outcome is None
    wait(world, 0.001)
    assert world.root.outcome.error.code == "TIMEOUT"


def wait_for_a_permit(world, run_id):
    opening = f.Opened(RULES), f.InputAccepted("hi")
    world.commit(run_id, *opening, f.Deferred("m1", waitlist=RateLimit("openai")))


@pytest.mark.parametrize(
    "then",
    [
        f.ModelStarted("m1", "model"),
        f.Deferred("m1", waitlist=Breaker("openai", "model")),
        f.Deferred("m1", waitlist=Account("budget", "acme"), need=1),
        f.Deferred("m1", delay=1),
    ],
)
def test_the_wait_for_the_first_permit_is_not_counted_but_whatever_follows_it_is(world, then):
    wait_for_a_permit(world, ROOT)
    world.commit(ROOT, f.Orphaned("m1"))
    wait(world, 1000)
    world.commit(ROOT, then)
    wait(world, 9.999)
    assert world.root.outcome is None
    wait(world, 0.001)
    assert world.root.outcome.error.code == "TIMEOUT"


def test_the_wait_for_a_later_permit_is_counted(world):
    ask_for(world, ROOT, f.VettedCall(Call("look")))
    world.commit(ROOT, f.ToolStarted(STEP, "harmless"), f.CallReturned(STEP, "seen"))
    world.commit(ROOT, f.Deferred("m2", waitlist=RateLimit("openai")))
    wait(world, 10)
    assert world.root.outcome.error.code == "TIMEOUT"


def test_a_child_s_wait_for_its_first_permit_counts_only_for_its_parent(world):
    child = delegate(world, ROOT)
    wait_for_a_permit(world, child)
    assert world.runs[child].run.deadline is None
    wait(world, 10)
    assert [one.outcome.error.code for one in world.runs.values()] == ["TIMEOUT", "CANCELLED"]


def test_a_bug_is_still_blamed_after_a_fallback(world):
    opening = f.Opened(RULES), f.InputAccepted("hi")
    world.commit(ROOT, *opening, f.InternalError("m1", "KeyError"), f.ModelSkipped("m1"))
    world.commit(ROOT, f.Orphaned("m1"), f.Orphaned("m1"))
    assert world.root.outcome.error.code == "INTERNAL_ERROR"


def test_an_approval_two_down_stops_every_clock_above_it_and_no_time_is_gained(world):
    child = delegate(world, ROOT)
    wait(world, 4)
    ask_for(world, delegate(world, child), NEEDS_APPROVAL)
    wait(world, 99)
    settle(world, "approve")
    wait(world, 5.999)
    assert [stored.outcome for stored in world.runs.values()] == [None] * 3
    wait(world, 0.001)
    codes = [stored.outcome.error.code for stored in world.runs.values()]
    assert codes[0] == "TIMEOUT" and codes[2] == "CANCELLED"


def test_an_approval_past_its_time_is_over_though_its_timer_is_late(world):
    ask_for(world, ROOT, NEEDS_APPROVAL)
    world.now += 100_000
    assert settle(world, "approve").action == "expire"
    assert list(world.root.steps) == ["m2"]


def test_a_doubt_whose_supplied_result_was_refused_does_not_expire_as_a_call_that_never_ran(world):
    ask_for(world, ROOT, f.VettedCall(Call("refund")))
    world.commit(ROOT, f.ToolStarted(STEP, "write"))
    world.commit(ROOT, f.Orphaned(STEP))
    settle(world, "result", result="nonsense")
    world.commit(ROOT, f.AskAgain(STEP, "That result is invalid."))
    wait(world, 100)
    assert world.root.outcome.status == "outcome_unknown"


@pytest.mark.parametrize(("seconds", "steps"), [(1, ["m2"]), (3600, [STEP])])
def test_what_settles_a_long_wait_goes_to_a_worker_which_may_have_a_new_guard(
    world, seconds, steps
):
    ask_for(world, ROOT, f.VettedCall(Call("export")))
    waits = f.WaitReturned(STEP, WaitRequest("notification", "news", "id"))
    world.commit(ROOT, f.ToolStarted(STEP, "write"), waits)
    wait(world, seconds)

    world.notify(*next(iter(world.topic_waiters)))
    world.deliver_all_that_are_due()

    assert list(world.root.steps) == steps
