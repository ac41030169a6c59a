"""A stand-in for Redis that carries out the machine's effects, and objects to any that is wrong.

It knows only what the effects told it, so it also shows when they and the state disagree.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine import transition
from stepwell_shared.machine.state import Activity, Run, new_run
from stepwell_shared.records.outcomes import Outcome
from stepwell_shared.values import to_json

decode_run = msgspec.json.Decoder(Run).decode
decode_signal = msgspec.json.Decoder(f.Signal).decode


@dataclass(eq=False)
class Stored:
    run: Run
    steps: dict = field(default_factory=dict)
    holds: dict = field(default_factory=dict)
    kept: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)
    events: list = field(default_factory=list)
    children: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    outcome: Outcome | None = None
    # Of a workflow: its branches' states, what the open ones do, and its step if that sleeps.
    branches: dict = field(default_factory=dict)
    activities: dict = field(default_factory=dict)
    asleep: str = ""
    moves: int = 0
    is_ending: bool = False
    has_writes: bool = False

    @property
    def parts(self):
        return [self.run, *self.branches.values()]

    def state_for(self, name):
        return self.branches.get(ids.branch_of(name), self.run)

    @property
    def standing(self):
        return {Activity.BUSY, Activity.PARKED} & {*self.activities.values()}


class Overtaken(Exception):
    """A check refused the commit."""


class World:
    def __init__(self, spec):
        self.now = 1_000_000
        self.runs, self.signals, self.pending, self.decisions = {}, {}, {}, {}
        self.topic_waiters = {}
        self.root = self._create(spec)

    def commit(self, run_id, *facts, name=""):
        """`name` is that of the step or the signal, which may be a branch's."""
        stored = self.runs[run_id]
        before = stored.state_for(name)
        run, effects = transition(before, facts, self.now)
        self._check(stored, effects)
        decoded = decode_run(to_json(run))
        assert decoded == run and list(decoded.calls) == list(run.calls)
        if run.branch:
            stored.branches[run.branch] = decoded
        else:
            stored.run = decoded
        for effect in effects:
            self._apply(stored, effect, run.branch)
        steps = {name: one for part in stored.parts for name, one in part.steps.items()}
        assert stored.steps.keys() == steps.keys(), "the steps enqueued are not the state's"
        assert stored.holds == {name: one.held for name, one in steps.items() if one.held}, (
            "a reservation was not settled"
        )
        if before.ending:
            follow_ups = {
                name for name, one in run.steps.items() if one.kind in ("notify", "archive", "flow")
            }
            assert run.steps.keys() - follow_ups <= before.steps.keys(), "an ending run went on"
        return run

    def deliver(self, run_id, name):
        signal, due = self.signals.pop((run_id, name))
        self.now = max(self.now, due or 0)
        if self.runs[run_id].state_for(name).branch == ids.branch_of(name):
            with suppress(Overtaken):
                self.commit(run_id, decode_signal(to_json(signal)), name=name)

    def lineage(self, stored):
        return [*(self.runs[one.run_id] for one in stored.run.spec.ancestors), stored]

    def _check(self, stored, effects):
        for effect in effects:
            match effect:
                case e.RequireLive() if any(one.is_ending for one in self.lineage(stored)):
                    raise Overtaken
                case e.RequireNoWrites() if stored.has_writes:
                    raise Overtaken

    def _wake(self, stored):
        stored.moves, stored.asleep = stored.moves + 1, ""

    def notify(self, run_id, wait_id):
        """As the script does it: the signal takes the place of the wait's timer."""
        step, wait = self.topic_waiters.pop((run_id, wait_id))
        assert (run_id, wait_id) in self.signals, "a wait had no timer"
        if self.now < wait.expires_at:
            self.signals[run_id, wait_id] = (f.Notified(step, wait_id, "news"), None)

    def deliver_all_that_are_due(self):
        while due := [key for key, (_, at) in self.signals.items() if (at or 0) <= self.now]:
            self.deliver(*due[0])

    def _create(self, spec):
        assert spec.id not in self.runs, "a child was created twice"
        run = new_run(spec)
        self.runs[spec.id] = Stored(run, dict(run.steps), kept={("input", ""): "hi"})
        if spec.start_at:
            self.signals[spec.id, "start"] = (f.StartDue(), spec.start_at)
        return self.runs[spec.id]

    def _apply(self, stored, effect, branch):
        run_id = stored.run.spec.id
        match effect:
            case e.Append(message):
                assert stored.outcome is None, "a message came after the outcome"
                stored.messages.append(message)
            case e.Emit(to, type, data):
                assert self.runs[to].outcome is None, "an event came after the outcome"
                self.runs[to].events.append((type, data))
            case e.Keep(slot, step, value):
                stored.kept[slot, step] = value
            case e.Discard(slot, step):
                stored.kept.pop((slot, step), None)
            case e.Move(slot, to, step):
                stored.kept[to, step] = stored.kept.pop((slot, step))
            case e.Enqueue(name, step):
                assert name not in stored.steps, "a step was enqueued twice"
                stored.steps[name] = step
            case e.Sleep(name, step, moves):
                stored.steps[name], stored.asleep = step, name if moves == stored.moves else ""
            case e.Wake():
                self._wake(stored)
            case e.OpenBranch(state, activity):
                assert stored.run.ending is None, "an ending run went on"
                if activity is not None:
                    stored.branches[state.branch] = decode_run(to_json(state))
                    stored.activities[state.branch] = activity
            case e.MoveBranch(None):
                del stored.activities[branch]
                self._wake(stored)
            case e.MoveBranch(activity):
                before, stored.activities[branch] = stored.standing, activity
                if stored.standing != before:
                    self._wake(stored)
            case e.Interrupt():
                stored.is_ending = True
            case e.RequireLive(writes=True):
                for one in self.lineage(stored):
                    one.has_writes = True
            case e.Retire() if branch:
                del stored.branches[branch]
            case e.Drop(name):
                del stored.steps[name]
            case e.SendSignal(to, name, signal, due):
                self.signals[to, name] = (signal, due)
            case e.CancelSignal(name):
                self.signals.pop((run_id, name), None)
            case e.Reserve(step, amount):
                assert step not in stored.holds, "a reservation was not settled"
                stored.holds[step] = amount
            case e.Settle(step, cost):
                stored.holds.pop(step, None)
                stored.counts["spent"] += cost
            case e.Spawn(spec):
                assert stored.run.ending is None, "an ending run went on"
                stored.children.append(self._create(spec))
            case e.AddApproval(approval):
                assert approval.id not in self.pending | self.decisions, "an id was used twice"
                self.pending[approval.id] = approval
            case e.ResolveApproval(decision):
                del self.pending[decision.approval_id]
                self.decisions[decision.approval_id] = decision
            case e.JoinTopic(step, wait):
                assert not stored.state_for(step).ending, (
                    "an ending run could use up a notification"
                )
                self.topic_waiters[run_id, wait.id] = (step, wait)
            case e.LeaveTopic(_, wait):
                self.topic_waiters.pop((run_id, wait.id), None)
            case e.TakeTurn(step):
                stored.steps["m1"] = step
                stored.counts["turns taken"] += 1
            case e.LeaveScheduleLine():
                stored.counts["lines left"] += 1
            case e.Finish(outcome):
                assert stored.outcome is None, "a run ended twice"
                assert all(child.outcome for child in stored.children), "a child outlived its run"
                assert not stored.activities, "a branch outlived its workflow"
                stored.outcome, stored.is_ending = outcome, False
            case e.EndTurn():
                assert stored.outcome, "a live run gave up its turn"
                stored.counts["turns ended"] += 1
            case e.Retire():
                assert stored.outcome and not stored.run.steps
                stored.counts["retired"] += 1
