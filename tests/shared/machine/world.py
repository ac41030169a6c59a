"""A stand-in for Redis that carries out the machine's effects, and objects to any that is wrong.

It knows only what the effects told it, so it also shows when they and the state disagree.
"""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine import transition
from stepwell_shared.machine.state import Run, new_run
from stepwell_shared.records.outcomes import Outcome
from stepwell_shared.values import to_json

decode_run = msgspec.json.Decoder(Run).decode
decode_signal = msgspec.json.Decoder(f.Signal).decode


@dataclass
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


class World:
    def __init__(self, spec):
        self.now = 1_000_000
        self.runs, self.signals, self.pending, self.decisions = {}, {}, {}, {}
        self.topic_waiters = {}
        self.root = self._create(spec)

    def commit(self, run_id, *facts):
        stored = self.runs[run_id]
        before = stored.run
        run, effects = transition(before, facts, self.now)
        stored.run = decode_run(to_json(run))
        assert stored.run == run and list(stored.run.calls) == list(run.calls)
        for effect in effects:
            self._apply(stored, effect)
        assert stored.steps.keys() == run.steps.keys(), "the steps enqueued are not the state's"
        assert stored.holds == {name: one.held for name, one in run.steps.items() if one.held}, (
            "a reservation was not settled"
        )
        if before.ending:
            follow_ups = {
                name for name, one in run.steps.items() if one.kind in ("notify", "archive")
            }
            assert run.steps.keys() - follow_ups <= before.steps.keys(), "an ending run went on"
        return run

    def deliver(self, run_id, name):
        signal, due = self.signals.pop((run_id, name))
        self.now = max(self.now, due or 0)
        self.commit(run_id, decode_signal(to_json(signal)))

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
        self.runs[spec.id] = Stored(run, dict(run.steps))
        if spec.start_at:
            self.signals[spec.id, "start"] = (f.StartDue(), spec.start_at)
        return self.runs[spec.id]

    def _apply(self, stored, effect):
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
                assert stored.run.ending is None, "an ending run could use up a notification"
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
                stored.outcome = outcome
            case e.EndTurn():
                assert stored.outcome, "a live run gave up its turn"
                stored.counts["turns ended"] += 1
            case e.Retire():
                assert stored.outcome and not stored.steps
                stored.counts["retired"] += 1
