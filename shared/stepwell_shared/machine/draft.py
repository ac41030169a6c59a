"""A transition in the making, and the operations that all the rules are written in."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from stepwell_shared.machine import effects as e
from stepwell_shared.machine.facts import Bill, CallReturned, ChildEnded, ChildWaits, Halt
from stepwell_shared.machine.history import CallStatus
from stepwell_shared.machine.state import (
    FOLLOW_UPS,
    Ancestor,
    Call,
    Ending,
    Phase,
    Rules,
    Run,
    Spending,
    Step,
)
from stepwell_shared.machine.unfinished import took_effect
from stepwell_shared.money import MAX_MICROS, format_usd
from stepwell_shared.records.outcomes import RunError, status_for
from stepwell_shared.records.waitlists import RateLimit, SpentBudget, Waitlist

T = TypeVar("T")

_RULES_BEFORE_THE_FIRST_STEP = Rules()


class Driver(Protocol):
    """What picks a run's calls and takes their results. A call never knows which it is."""

    def advance(self, draft: "Draft") -> None:
        """Start whatever may go next, or have the run end."""

    def take_result(self, draft: "Draft", call: Call, result: CallReturned) -> None:
        """Take in the one result of a call."""

    def abandon(self, draft: "Draft") -> None:
        """Give up the driver's own step, because the run is ending."""

    def close(self, draft: "Draft") -> None:
        """Add what must come last before the outcome."""


class Draft:
    def __init__(self, run: Run, now: int, driver_of: Callable[[Run], Driver]) -> None:
        self.driver_of = driver_of
        self.id, self.before = run.spec.id, run
        self.run = run
        self.now = now
        self.effects: list[e.Effect] = []
        # A run that succeeds ends in the same transition, so the state need not hold its output.
        self.output: Any = None
        # A branch's result, which is stored once the transition has shown how the branch ends.
        self.result: tuple[Call, CallReturned] | None = None

    @property
    def driver(self) -> Driver:
        return self.driver_of(self.run)

    @property
    def rules(self) -> Rules:
        return self.run.rules or _RULES_BEFORE_THE_FIRST_STEP

    def set(self, **fields: Any) -> None:
        self.run = replace(self.run, **fields)

    def do(self, effect: e.Effect) -> None:
        self.effects.append(effect)

    def emit(self, type: str, **data: Any) -> None:
        self.effects.append(e.Emit(self.id, type, data))

    def tell_parent(self, signal: ChildWaits | ChildEnded) -> None:
        if parent := self.run.spec.parent_id:
            self.do(e.SendSignal(parent, signal.step, signal))

    def halt(self, error: RunError, spent_by: str = "") -> None:
        """Have the run end. The first reason stands, unless a later one is an unknown outcome."""
        ending = self.run.ending
        outranks = error.code == "OUTCOME_UNKNOWN" and ending and ending.status != "outcome_unknown"
        if not self.run.ended and (ending is None or outranks):
            self.set(ending=Ending(status_for(error), error, spent_by))

    def add_spending(self, more: Spending) -> None:
        total = self.run.spending + more
        self.set(cost=total.cost, unconfirmed=total.unconfirmed, usage=total.usage)

    def require_live(self, writes: bool = False) -> None:
        """Make a start depend on no run above being about to end, or having withdrawn the call."""
        if self.run.branch or self.run.spec.ancestors:
            self.do(e.RequireLive(writes and self.run.is_under_a_workflow))

    def enqueue(
        self,
        name: str,
        step: Step,
        delay: float = 0,
        waitlist: Waitlist | None = None,
        need: int = 0,
    ) -> None:
        self.drop(name)
        step = replace(step, started=False, began=0, held=0, waiting=bool(delay or waitlist))
        if waitlist or delay:
            budget = waitlist.name if isinstance(waitlist, SpentBudget) else ""
            step = replace(step, rate_limited=isinstance(waitlist, RateLimit), spent_budget=budget)
        elif self._may_lack_a_seat and step.kind not in FOLLOW_UPS:
            step = replace(step, waiting=True, waits_for="its turn among its tenant's runs")
        self.set(steps={**self.run.steps, name: step})
        self.do(e.Enqueue(name, step, round(delay * 1000), waitlist, need))

    @property
    def _may_lack_a_seat(self) -> bool:
        """A tenant's run that has waited is not running again until `max_running` lets it start."""
        before = self.before
        is_a_new_branch = before.branch and not before.calls
        return bool(before.spec.tenant) and before.status == "waiting" and not is_a_new_branch

    def set_step(self, name: str, **fields: Any) -> None:
        self.set(steps={**self.run.steps, name: replace(self.run.steps[name], **fields)})

    def drop(self, name: str) -> None:
        if step := self.run.steps.get(name):
            if step.held:
                # Whoever drops a step in mid-call will never learn what it cost.
                self.charge(name, Bill(None))
            self.set(steps=_without(self.run.steps, name))
            self.do(e.Drop(name))

    def begin(self, name: str, ceiling: int, **fields: Any) -> None:
        """Mark a step as under way, and hold the most that it can cost."""
        fields.update(
            started=True, began=self.now, waiting=False, waits_for="", unserved_since=None
        )
        self.set_step(name, held=ceiling, rate_limited=False, spent_budget="", **fields)
        if ceiling:
            self.do(e.Reserve(name, ceiling))

    def charge(self, name: str, bill: Bill) -> dict[str, Any]:
        """Settle a step's reservation, and return what its event says of the cost."""
        step = self.run.steps.get(name)
        held = step.held if step else 0
        # An absurd bill must not overflow a counter, which would stop the commit half way.
        cost = held if bill.cost is None else min(bill.cost, MAX_MICROS)
        unconfirmed = held if bill.cost is None else 0
        if held or cost:
            self.set(cost=self.run.cost + cost, unconfirmed=self.run.unconfirmed + unconfirmed)
            self.set_step(name, held=0)
            self.do(e.Settle(name, cost))
        if cost > held:
            self._overrun(cost, held)
        return {"cost_micros": cost, "unconfirmed": bool(unconfirmed)}

    def _overrun(self, cost: int, ceiling: int) -> None:
        message = (
            f"a call of run {self.id} cost {format_usd(cost)}, above its ceiling of "
            f"{format_usd(ceiling)}. Raise its max_call_cost_micros."
        )
        self.set(overran=True)
        self.halt(RunError("BUDGET_EXCEEDED", message))
        if self.run.spec.ancestors:
            self.do(
                e.SendSignal(self.run.spec.root_id, "overrun", Halt("BUDGET_EXCEEDED", message))
            )

    def set_call(self, name: str, **fields: Any) -> Call:
        call = replace(self.run.calls[name], **fields)
        self.set(calls={**self.run.calls, name: call})
        return call

    def emit_call_end(self, name: str, status: str, bill: Bill) -> None:
        self.emit(
            "tool.completed",
            step=name,
            call_id=self.run.spec.call_id(name),
            tool=self.run.calls[name].tool,
            status=status,
            **self.charge(name, bill),
        )

    def close_call(self, result: CallReturned) -> None:
        """Give a call its one result."""
        name = result.step
        call = self.run.calls[name]
        self.drop(name)
        self.set(calls=_without(self.run.calls, name))
        self.driver.take_result(self, call, result)
        if self.run.is_under_a_workflow and took_effect(call, result):
            self.set(has_written=True)
        if call.phase == Phase.COLLECTING:
            self.do(e.Discard("result", name))
        if call.votes:
            self.do(e.Discard("votes", name))
        # A request in the pending queue shows its input for as long as the run is kept.
        if not (call.asked_at or (call.waits_begun and not call.tool_wait)):
            self.do(e.Discard("input", name))

    def fail_call(self, name: str, why: str, status: CallStatus = "unfinished") -> None:
        """Close a call that has no result of its own."""
        self.close_call(CallReturned(name, why, is_error=True, status=status))


def _without(by_name: dict[str, T], name: str) -> dict[str, T]:
    others = by_name.copy()
    del others[name]
    return others


def capped_runs(run: Run) -> tuple[Ancestor, ...]:
    """Return those of a run and its ancestors that have a cost limit."""
    limit = run.rules.bounds.max_cost_micros if run.rules else None
    own = Ancestor(run.spec.id, run.spec.agent, limit)
    return tuple(one for one in (*run.spec.ancestors, own) if one.max_cost_micros is not None)
