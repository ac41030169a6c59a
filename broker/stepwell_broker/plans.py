"""A decision's effects, spelt as the checks and writes that `lua/commit.lua` carries out."""

from collections.abc import Iterable
from math import ceil
from typing import Any, assert_never

from stepwell_broker.keys import Keys
from stepwell_broker.tallies import counts_for
from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine.draft import capped_runs
from stepwell_shared.machine.state import Order, Run, Step, new_run
from stepwell_shared.settings import DEFAULT_QUEUE, Settings
from stepwell_shared.values import to_json

# A Redis command, or the name of a move in lua/moves.lua, and then its arguments.
Write = tuple[Any, ...]

OUTCOME_ENTRY = "1-0"


def step_record(run: Run, name: str, step: Step) -> str:
    """Return what publishing a step needs: its lane, and its parent, root and name in Flower."""
    order = run.order
    is_new = run.rules is None and not order.ancestors and step.kind == "model"
    lane = f"{DEFAULT_QUEUE}:1" if is_new else step.queue
    if run.iterations:
        parent = ids.step_id(order.id, ids.model_step(run.iterations))
    else:
        parent = ids.step_id(order.parent_id, order.parent_step) if order.parent_id else ""
    label = f"{order.agent}:{step.kind}"
    if step.subject and step.kind != "model":
        label += f":{step.subject}"
    return f"{lane} {parent} {ids.step_id(order.root_id, ids.FIRST_STEP)} {label}"


def first_records(order: Order) -> tuple[str, str]:
    """Return a new run's state, and the record of its first step."""
    run = new_run(order)
    return to_json(run), step_record(run, ids.FIRST_STEP, run.steps[ids.FIRST_STEP])


def event_entry(type: str, data: dict[str, Any], now: int) -> str:
    return to_json((type, data, now))


def accounts(keys: Keys, run: Run) -> list[tuple[Any, ...]]:
    runs = [(keys.run(one.run_id), one.max_cost_micros) for one in capped_runs(run)]
    return [*runs, *((keys.budget(name),) for name in run.order.budgets)]


class Plan:
    """`signals` are those to deliver right after the commit, as (run id, name)."""

    def __init__(self, keys: Keys, settings: Settings, before: Run, run: Run, now: int) -> None:
        self.checks: list[Write] = []
        self.writes: list[Write] = []
        self.signals: list[tuple[str, str]] = []
        self._keys, self._settings, self._run, self._now = keys, settings, run, now
        self._before = before
        self._id = run.order.id
        self._key = keys.run(self._id)
        if (status := run.status) != before.status:
            self.writes.append(("status", run.order.agent, before.status, status))
        limit = run.rules.bounds.max_cost_micros if run.rules and not before.rules else None
        if limit is not None:
            self.writes.append(("HSET", self._key, "limit", str(limit)))

    def add(self, effects: Iterable[e.Effect]) -> None:
        for effect in effects:
            self.writes += self._writes(effect)

    def _writes(self, effect: e.Effect) -> Iterable[Write]:
        keys, key, run = self._keys, self._key, self._run
        match effect:
            case e.Emit(run_id, type, data):
                yield "XADD", keys.events(run_id), "0-*", "e", event_entry(type, data, self._now)
                if counts := counts_for(self._before, type, data, self._now):
                    yield "tally", *counts
            case e.Append(message):
                yield "RPUSH", keys.transcript(self._id), to_json(message)
            case e.Owe(name, step, delay, waitlist, need):
                yield "owe", name, step_record(run, name, step), delay, waitlist or "", str(need)
            case e.Drop(name):
                yield "drop", name
            case e.Keep(slot, step, value):
                yield "HSET", key, f"{slot}:{step}", to_json(value)
            case e.Discard(slot, step):
                yield "HDEL", key, f"{slot}:{step}"
            case e.Send(run_id, name, signal, due):
                if due is None:
                    # The committer delivers it. The timer is there in case the committer dies.
                    due = self._now + round(self._settings.timing.resend_grace * 1000)
                    self.signals.append((run_id, name))
                yield "send", run_id, name, to_json(signal), str(due)
            case e.Unsend(name):
                yield "unsend", name
            case e.Reserve(step, amount):
                self.checks.append(("afford", amount, accounts(keys, run)))
                yield "reserve", step, str(amount), accounts(keys, run)
            case e.Settle(step, cost):
                yield "settle", step, str(cost), accounts(keys, run)
            case e.Spawn(order, input):
                caps = [(one.run_id, one.max_descendants) for one in order.ancestors]
                caps = [cap for cap in caps if cap[1] is not None]
                state, record = first_records(order)
                self.checks.append(("descendants", caps))
                yield (
                    "spawn",
                    order.id,
                    order.root_id,
                    order.agent,
                    state,
                    to_json(input),
                    record,
                    caps,
                )
            case e.Ask(approval):
                yield "HSET", key, f"approval:{approval.id}", to_json(approval)
                yield "ask", approval.id, self._approval_indexes()
            case e.Answer(decision, request_id):
                yield (
                    "HSET",
                    key,
                    f"decision:{decision.approval_id}",
                    to_json((decision, request_id)),
                )
                for index in self._approval_indexes():
                    yield "ZREM", index, decision.approval_id
            case e.Interrupt():
                yield "HSET", key, "ending", "1"
            case e.Finish(outcome):
                yield "XADD", keys.events(self._id), OUTCOME_ENTRY, "e", to_json(outcome)
                yield "HDEL", key, "headers", "ending", "emitted"
            case e.EndTurn(copy):
                session = run.order.session
                assert session
                index = "" if session.external else keys.sessions(session.agent, session.owner)
                yield (
                    "end_turn",
                    keys.session(session),
                    index,
                    copy,
                    ceil((session.ttl or 0) * 1000),
                )
            case e.Retire(retention):
                yield "HSET", key, "retired", "1"
                if not run.order.ancestors:
                    due = self._now + round((retention or self._settings.retention) * 1000)
                    yield "ZADD", keys.retained, str(due), self._id
            case _:
                assert_never(effect)

    def _approval_indexes(self) -> list[str]:
        order, keys = self._run.order, self._keys
        lineage = [*(one.run_id for one in order.ancestors), order.id]
        agents = {order.agent, *(one.agent for one in order.ancestors[:1])}
        return [
            keys.approvals(),
            *(keys.approvals(agent=agent) for agent in sorted(agents)),
            *(keys.approvals(run_id=run_id) for run_id in lineage),
        ]
