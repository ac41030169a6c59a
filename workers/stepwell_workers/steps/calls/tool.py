"""A tool step: check, record the start, call, and report how it went."""

import logging
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from itertools import islice
from types import NoneType
from typing import Any

from stepwell_broker.commit.commits import commit
from stepwell_broker.faults import fault_point
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.context import StepContext
from stepwell_shared.definitions.guards import GUARD_TIMEOUT
from stepwell_shared.definitions.tools import Tool
from stepwell_shared.errors import StepwellError, ToolError
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Call, Hazard
from stepwell_shared.values import BadValue
from stepwell_workers.steps import spending
from stepwell_workers.steps.calls import results
from stepwell_workers.steps.screening import needs_approval, run_hook
from stepwell_workers.steps.work import Halted, Unserved, Work
from stepwell_workers.telemetry import tracing
from stepwell_workers.user_code import threads
from stepwell_workers.user_code.threads import BackgroundCall, Overdue

log = logging.getLogger(__name__)

AnyTool = Tool[..., Any]


def do_tool_step(work: Work) -> None:
    call = work.lease.run.calls[work.name]
    tool = _deployed(work, call)
    work.require(tool.grants)
    hazard = _hazard(tool)
    if call.uncertain and call.tries and hazard in ("undeclared", "write"):
        raise Halted("DEFINITION_CHANGED", f"tool {tool.name!r} is no longer safe to repeat.")
    try:
        value = tool.parameters.input.load(work.lease.input())
    except BadValue as problem:
        work.finish(_misfit(work, call, f"Invalid arguments: {problem}"))
        return
    # The batch may have been vetted under other code.
    if not call.approved and (
        tool.needs_approval is True
        or (tool.version != call.version and needs_approval(tool, value))
    ):
        work.finish(f.AskAgain(work.name, None, tool.version))
        return
    run_hook(work, "before_tool_call", tool=tool.name, input=value)

    what, ceiling = f"a call to tool {tool.name!r}", tool.max_call_cost_micros
    spending.require_a_cap(work, what, ceiling)
    # Recorded before the tool starts: if this worker dies, the next one must not run it again.
    if refusal := work.begin(f.ToolStarted(work.name, hazard, tool.version, ceiling)):
        spending.wait_or_halt(work, what, ceiling, refusal)
        return
    _Attempt(work, tool, hazard).make(value)


def _deployed(work: Work, call: Call) -> AnyTool:
    tool = work.served.tools.get(call.tool)
    if call.approved and (tool is None or tool.version != call.version):
        raise Unserved(work.agent.name, call.tool, call.version)
    if tool is None:
        raise Unserved(work.agent.name, call.tool)
    return tool


def _hazard(tool: AnyTool) -> Hazard:
    if tool.effects in ("none", "read"):
        return "harmless"
    if tool.idempotent:
        return "idempotent"
    return "undeclared" if tool.effects is None else "write"


def _misfit(work: Work, call: Call, problem: str) -> f.Fact:
    if call.uncertain:
        return f.Halt("DEFINITION_CHANGED", f"tool {call.tool!r} no longer takes this input.")
    if call.edited:
        return f.AskAgain(work.name, problem)
    return f.CallReturned(work.name, problem, code="INVALID_INPUT", is_error=True)


class _Attempt:
    """One started try of a tool."""

    def __init__(self, work: Work, tool: AnyTool, hazard: Hazard) -> None:
        self._work, self._tool, self._harmless = work, tool, hazard == "harmless"
        self._ctx: StepContext = work.context(Cancellation(), tool.max_call_cost_micros)
        self._preface = results.edit_notice(work)

    def make(self, value: Any) -> None:
        work, tool, ctx = self._work, self._tool, self._ctx
        try:
            with (
                work.lease.interrupted.calling(ctx.cancellation.cancel),
                tracing.tool_call(work.spec, tool.name, ctx.call_id),
            ):
                running = BackgroundCall(lambda: self._invoke(value), self._keep_late)
                result = running.wait(tool.timeout, work.lease.lost)
        except Overdue:
            ctx.cancellation.cancel()
            # A write that only lost its lease may finish: cutting it short could do more harm.
            if self._harmless or not work.lease.lost.cancelled:
                running.cancel()
            problem = f"It timed out after {tool.timeout:g} s."
            self._report(f.ToolBroke(work.name, "timed out", problem, self._open_bill()))
        except Exception as error:
            self._report(self._raised(error))
        else:
            fault_point("called", work.lease)
            self._report(self._checked_in_time(result))

    def _invoke(self, value: Any) -> Any:
        result = self._tool.invoke(value, self._ctx)
        # An iterator does its work as it is read, which must be within the tool's timeout.
        if isinstance(result, Iterator) and not isinstance(result, Awaitable):
            return list(islice(result, self._work.bounds.max_output_bytes))
        return result

    def _report(self, fact: f.CallReturned | f.ToolBroke) -> None:
        try:
            self._work.finish(fact)
        finally:
            if self._work.lease.lost.cancelled and isinstance(fact, f.CallReturned):
                self._keep(fact.content)

    def _bill(self, otherwise: int | None) -> f.Bill:
        return f.Bill(otherwise if self._ctx.reported is None else self._ctx.reported)

    def _open_bill(self) -> f.Bill:
        """The tool may still be spending, so what it has reported is only the least it cost."""
        reported = self._ctx.reported or 0
        return f.Bill(reported if reported > self._tool.max_call_cost_micros else None)

    def _checked_in_time(self, result: Any) -> f.CallReturned:
        if self._is_plain(result):
            return self._returned(result)
        # Validators are users' code too, and a run can't end while a write holds its lease.
        allowed = self._tool.timeout + GUARD_TIMEOUT * (1 + len(self._work.agent.output_guards))
        try:
            fact: f.CallReturned = threads.call(
                lambda: self._returned(result), allowed, Cancellation()
            )
        except Overdue:
            return self._unusable(f"checking it took over {allowed:g} s.")
        return fact

    def _is_plain(self, result: Any) -> bool:
        """Whether checking it runs none of the user's code, and so needs no thread of its own."""
        declared = self._tool.output.annotation
        return (
            type(result) in (str, int, float, bool, NoneType)
            and declared in (type(result), Any, None)
            and not self._work.agent.output_guards
        )

    def _unusable(self, fault: str) -> f.CallReturned:
        done = "The result is invalid" if self._harmless else _DONE_BUT_UNUSABLE
        bill = self._bill(self._tool.max_call_cost_micros)
        content = f"{self._preface}{done}: {fault}"
        return f.CallReturned(self._work.name, content, bill, "INVALID_OUTPUT", self._harmless)

    def _returned(self, result: Any) -> f.CallReturned:
        work, shape = self._work, self._tool.output
        bill = self._bill(self._tool.max_call_cost_micros)
        try:
            content = results.content_of(work, shape, shape.validate(result))
        except BadValue as problem:
            return self._unusable(results.fault_in(work, shape, problem))
        except Halted as halted:
            work.note(f.Halt(halted.code, halted.message))
            return f.CallReturned(work.name, results.WITHHELD, bill)
        return f.CallReturned(work.name, self._preface + content, bill)

    def _raised(self, error: Exception) -> f.CallReturned | f.ToolBroke:
        work = self._work
        try:
            words = results.words_of(work, error)
        except Halted as halted:
            work.note(f.Halt(halted.code, halted.message))
            words = "It failed, and a guard withheld its message."
        if isinstance(error, ToolError):
            bill = self._bill(self._tool.max_call_cost_micros)
            return f.CallReturned(work.name, self._preface + words, bill, "TOOL_FAILED", True)
        trace = results.trace_of(work, self._tool, error)
        return f.ToolBroke(work.name, "raised", words, self._bill(None), trace)

    def _keep_late(self, result: Any) -> None:
        if not self._harmless:
            self._keep(self._returned(result).content)

    def _keep(self, content: str) -> None:
        if not self._harmless:
            log.warning("Tool %s returned after the run had stopped waiting", self._tool.name)
            with suppress(StepwellError):
                commit(self._work.store, self._work.spec.id, f.LateResult(self._work.name, content))


_DONE_BUT_UNUSABLE = "The call was carried out, so don't repeat it, but its result is unusable"
