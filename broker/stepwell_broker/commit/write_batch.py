"""A transition's effects, as the checks and writes that `commit.lua` carries out."""

from collections.abc import Iterable
from typing import Any, NamedTuple, assert_never

import msgspec

from stepwell_broker.admission.money.accounts import (
    Afford,
    CheckStillNamed,
    Reserve,
    Settle,
    accounts_of,
)
from stepwell_broker.audit.decisions import note_decision, note_vote
from stepwell_broker.commit import workflows as flows
from stepwell_broker.commit import writes as w
from stepwell_broker.queue.records import step_record
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.formats import ENTRY_FIELD, NEXT_EVENT_ENTRY, OUTCOME_ENTRY
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.counters import count_for
from stepwell_broker.runs.events import event_entry
from stepwell_broker.runs.lists.labels import label_indexes, labels_of
from stepwell_broker.runs.records import first_records
from stepwell_broker.sessions.turns import PassTurn, TakeTurn, end_turn, turn_of
from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine.state import Activity, OpenWait, Run, RunSpec
from stepwell_shared.records.waitlists import SpentBudget
from stepwell_shared.values import to_json


class SignalId(NamedTuple):
    run_id: str
    name: str


class WriteBatch:
    """`signals` are those to deliver right after the commit, and `appended` its messages."""

    def __init__(self, store: Store, before: Run, run: Run, now: int) -> None:
        self.checks: list[Check] = []
        self.writes: list[Write] = []
        self.signals: list[SignalId] = []
        self.appended: list[bytes] = []
        self._costs: dict[str, int] = {}
        self._store, self._keys = store, store.keys
        self._before, self._run, self._now = before, run, now
        self._tenant = "" if run.spec.tenant is None else store.keys.tenant(run.spec.tenant)
        if not run.branch and (status := run.status) != (earlier := before.status):
            self.writes.append(w.SetStatus(run.spec.agent, earlier, status))
            if earlier == "queued":
                # During an upgrade, a producer of format 1 may have stored it without its labels.
                self.writes += self._label(run.spec)
        limit = run.rules and run.rules.bounds.max_cost_micros
        if limit is not None and limit != (before.rules and before.rules.bounds.max_cost_micros):
            self.writes.append(w.SetField("limit", str(limit)))

    def add(self, effects: Iterable[e.Effect]) -> None:
        for effect in effects:
            self.writes += self._writes(effect)
        if self._costs:
            costs = {step: str(cost) for step, cost in self._costs.items()}
            self.writes.append(Settle(costs, accounts_of(self._keys, self._run), self._tenant))
            if (spent := sum(self._costs.values())) and self._tenant:
                self.writes.append(w.AddTenantCost(self._tenant, str(spent)))
            if spent and self._run.spec.batch:
                self.writes.append(w.AddBatchCost(self._run.spec.root_id, str(spent)))
            if workflows := self._workflows():
                self.writes.append(flows.AddToRuns(workflows, "cost", str(spent)))
        for name, step in self._before.steps.items():
            if step.waiting and name in self._run.steps and self._run.steps[name].started:
                self.writes.append(w.UsePlace(name))

    def _writes(self, effect: e.Effect) -> Iterable[Write]:
        keys, run = self._keys, self._run
        # Cases are tried in turn, so those of a plain step come first.
        match effect:
            case e.Emit(run_id, type, data):
                entry = event_entry(type, data, self._now)
                yield w.AppendEntry(run_id, NEXT_EVENT_ENTRY, ENTRY_FIELD, entry)
                if count := count_for(self._before, type, data, self._now):
                    yield count
                if type == "approval.voted" and run_id == run.spec.id:
                    yield note_vote(self._store, run, data)
            case e.Drop():
                yield w.DropStep(effect.name)
            case e.Append():
                self.appended.append(stored := msgspec.json.encode(effect.message))
                yield w.AppendMessage(stored.decode())
            case e.Enqueue(name, step, delay, waitlist, need):
                key = keys.waitlist(waitlist) if waitlist else ""
                yield w.EnqueueStep(name, step_record(run, step), delay, key, str(need))
                if isinstance(waitlist, SpentBudget) and waitlist.name not in run.spec.budgets:
                    yield CheckStillNamed(self._tenant, keys.budget(waitlist.name))
            case e.Keep(what, step, value):
                yield w.SetField(f"{what}:{step}", to_json(value))
                if self._before.ended:
                    yield w.CopyAgain(run.spec.root_id)
            case e.Discard(what, step):
                yield w.DeleteFields([f"{what}:{step}"])
            case e.Sleep(name, step, moves):
                yield flows.SleepStep(name, step_record(run, step), moves)
            case e.OpenBranch(branch, activity):
                if branch.steps or not branch.ended:
                    yield flows.OpenBranch(branch.branch, to_json(branch), _score(activity))
            case e.MoveBranch(activity):
                yield flows.MoveBranch(run.branch, _score(activity))
            case e.RequireLive(writes):
                self.checks.append(flows.LacksField(self._lineage(), "ending"))
                if writes:
                    yield flows.AddToRuns(self._lineage(), "writes", "1")
            case e.Retire() if run.branch:
                yield w.DeleteFields([f"state:{run.branch}"])
            case e.Retire(retention):
                yield w.SetField("retired", "1")
                if not run.spec.ancestors:
                    due = self._now + round((retention or self._store.settings.retention) * 1000)
                    yield w.RetainUntil(str(due))
            case e.Reserve(step, amount):
                accounts = accounts_of(keys, run)
                self.checks.append(Afford(amount, accounts, self._tenant))
                yield Reserve(step, str(amount), accounts, self._tenant)
            case e.Settle(step, cost):
                self._costs[step] = self._costs.get(step, 0) + cost
            case e.SendSignal(run_id, name, signal, due):
                if due is None:
                    # The committer delivers it. The timer is there in case the committer dies.
                    due = self._now + self._store.resend_grace_ms
                    self.signals.append(SignalId(run_id, name))
                yield w.SendSignal(run_id, name, to_json(signal), str(due))
            case e.CancelSignal(name):
                yield w.CancelSignal(name)
            case e.Finish(outcome):
                yield w.AppendEntry(run.spec.id, OUTCOME_ENTRY, ENTRY_FIELD, to_json(outcome))
                yield w.DeleteFields(["headers", "ending", "emitted", "asleep"])
            case e.Wake():
                yield flows.WakeFlow()
            case e.RequireNoWrites():
                self.checks.append(flows.LacksField([run.spec.id], "writes"))
            case e.Inherit(cost, descendants):
                yield w.SetField("spent", str(cost))
                if descendants:
                    yield w.SetField("descendants", str(descendants))
            case e.DropFiles(file_ids):
                yield w.DropFiles(file_ids)
            case e.Move(what, to, step):
                yield w.MoveField(f"{what}:{step}", f"{to}:{step}")
            case e.Spawn(child, input):
                yield self._create_child(child, input)
                yield from self._label(child)
            case e.AddApproval(approval, keeps_place):
                yield w.SetField(f"approval:{approval.id}", to_json(approval))
                place = _place_field(approval.id) if keeps_place else ""
                yield w.AddPending(approval.id, self._pending_indexes(), place)
            case e.ResolveApproval(decision, request_id):
                yield w.SetField(
                    f"decision:{decision.approval_id}", to_json((decision, request_id))
                )
                yield note_decision(self._store, run, decision)
                is_checked = decision.action in ("result", "answer") or bool(decision.votes)
                may_be_refused = is_checked or decision.input is not None
                place = _place_field(decision.approval_id) if may_be_refused else ""
                yield w.RemovePending(decision.approval_id, self._pending_indexes(), place)
            case e.JoinTopic(step, wait):
                waiter = self._waiter(step, wait)
                yield w.JoinTopic(
                    keys.topic(wait.topic_id, run.spec.tenant), waiter, str(wait.began)
                )
            case e.LeaveTopic(step, wait):
                topic = keys.topic(wait.topic_id, run.spec.tenant)
                yield w.LeaveTopic(topic, self._waiter(step, wait))
            case e.TakeTurn(step):
                record = step_record(run, step)
                if run.spec.session:
                    yield TakeTurn(record, turn_of(keys, run.spec.session))
                else:
                    yield w.EnqueueStep(ids.FIRST_STEP, record, 0, "", "0")
            case e.LeaveScheduleLine():
                assert run.spec.schedule
                yield PassTurn(keys.schedule(run.spec.schedule, run.spec.tenant))
            case e.Interrupt():
                yield w.SetField("ending", "1")
            case e.EndTurn(copy):
                assert run.spec.session
                yield end_turn(keys, run.spec.session, copy, run.replaced_messages)
            case _:
                assert_never(effect)

    def _create_child(self, child: RunSpec, input: Any) -> w.CreateChild:
        caps = [
            w.DescendantCap(one.run_id, one.max_descendants)
            for one in child.ancestors
            # One that resumes a child was counted when that was born.
            if one.max_descendants is not None and not child.resumes
        ]
        self.checks.append(w.RoomForChild(caps))
        state, record = first_records(child)
        stored = to_json(input)
        return w.CreateChild(child.id, child.root_id, child.agent, state, stored, record, caps)

    def _lineage(self) -> list[str]:
        return [*(one.run_id for one in self._run.spec.ancestors), self._run.spec.id]

    def _workflows(self) -> list[str]:
        """Return those that this run's calls are of or below. Each has a sum of their cost."""
        above = [one.run_id for one in self._run.spec.ancestors if one.is_workflow]
        return [*above, self._run.spec.id] if self._run.branch else above

    def _label(self, spec: RunSpec) -> Iterable[Write]:
        if indexes := label_indexes(self._keys, labels_of(spec), spec.tenant):
            yield w.AddLabels(spec.id, indexes)

    def _waiter(self, step: str, wait: OpenWait) -> str:
        return f"{self._run.spec.id} {step} {wait.id} {wait.expires_at}"

    def _pending_indexes(self) -> list[str]:
        spec, keys = self._run.spec, self._keys
        agents = {spec.agent, self._run.current_agent, *(one.agent for one in spec.ancestors[:1])}
        return [
            keys.approvals(),
            *(keys.approvals(agent=agent) for agent in sorted(agents)),
            *(keys.approvals(run_id=run_id) for run_id in self._lineage()),
            *([keys.tenant_approvals(self._tenant)] if self._tenant else []),
        ]


def _score(activity: Activity | None) -> str:
    return "" if activity is None else str(activity.value)


def _place_field(approval_id: str) -> str:
    """Return the field that keeps a call's place in the pending queue between two listings."""
    place = ids.place_of_approval(approval_id)
    assert place
    return f"place:{place[1]}"
