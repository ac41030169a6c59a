"""One started try of a tool, in the worker or in a child process, and the report of how it went."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import fields
from types import NoneType
from typing import Any

from stepwell_broker.commit.commits import commit
from stepwell_broker.faults import fault_point
from stepwell_broker.history.restoring.holding import bring_back
from stepwell_broker.leases.lease import LeaseLost
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.context import Context
from stepwell_shared.definitions.guards import GUARD_TIMEOUT
from stepwell_shared.definitions.tools import Tool
from stepwell_shared.errors import StepwellError, ToolError
from stepwell_shared.files.file import File, noting_files, restored
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import RetrySafety
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.values import BadValue
from stepwell_workers.isolation import protocol
from stepwell_workers.isolation.process import Ended, ToolProcess
from stepwell_workers.steps.calls import results
from stepwell_workers.steps.calls.waits import in_words, wait_returned
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.supervisor.scoreboard import tool_label
from stepwell_workers.telemetry import tracing
from stepwell_workers.user_code import threads
from stepwell_workers.user_code.threads import BackgroundCall, NeverStarted, Overdue
from stepwell_workers.user_code.tool_calls import (
    Raised,
    describe,
    invoke,
    trace_without_message,
    with_any_text,
)

log = logging.getLogger(__name__)

_DONE_BUT_UNUSABLE = "The call was carried out, so don't repeat it, but its result is unusable"

Result = f.CallReturned | f.WaitReturned
Report = Result | f.ToolBroke | f.NotStarted


class _Attempt:
    def __init__(self, work: Work, tool: Tool[..., Any], retry_safety: RetrySafety) -> None:
        self._work, self._tool, self._harmless = work, tool, retry_safety == "harmless"
        self._ctx = work.context(Cancellation(), tool.max_call_cost_micros)
        self._preface = results.edit_notice(work)
        # After a longer pause since its start was committed, the run may have ended without it.
        left = work.lease.run.steps[work.name].began + work.store.lease_ms / 2 - work.store.now()
        self._start_by = math.inf if self._harmless else time.monotonic() + left / 1000

    def _may_start(self) -> bool:
        return time.monotonic() < self._start_by and not self._work.lease.interrupted.cancelled

    def _report(self, fact: Report) -> None:
        try:
            self._work.finish(fact)
        except LeaseLost:
            if isinstance(fact, Result):
                self._keep_late(fact)
            raise

    def _keep_late(self, fact: Result) -> None:
        if not self._harmless:
            content = fact.content if isinstance(fact, f.CallReturned) else in_words(fact.request)
            log.warning("Tool %s returned after the run had stopped waiting", self._tool.name)
            with suppress(StepwellError):
                bring_back(self._work.store, self._work.spec.id)
                commit(self._work.store, self._work.spec.id, f.LateResult(self._work.name, content))

    def _bill(self, otherwise: int | None) -> f.Bill:
        return f.Bill(otherwise if self._ctx.reported is None else self._ctx.reported)

    def _open_bill(self) -> f.Bill:
        """The tool was still at work, so what it has reported is only the least it cost."""
        reported = self._ctx.reported or 0
        return f.Bill(reported if reported > self._tool.max_call_cost_micros else None)

    def _not_started(self) -> f.NotStarted:
        return f.NotStarted(self._work.name, "a worker that is free to start it")

    def _timed_out(self, trace: str | None = None, stalls_its_worker: bool = False) -> f.ToolBroke:
        problem, bill = f"It timed out after {self._tool.timeout:g} s.", self._open_bill()
        return f.ToolBroke(self._work.name, "timed out", problem, bill, trace, stalls_its_worker)

    def _unusable(self, fault: str) -> f.CallReturned:
        done = "The result is invalid" if self._harmless else _DONE_BUT_UNUSABLE
        bill = self._bill(self._tool.max_call_cost_micros)
        content = f"{self._preface}{done}: {fault}"
        return f.CallReturned(self._work.name, content, bill, "INVALID_OUTPUT", self._harmless)

    def _content_of(self, result: Any) -> str:
        raise NotImplementedError

    def _returned(self, result: Any) -> Result:
        work, bill = self._work, self._bill(self._tool.max_call_cost_micros)
        if isinstance(result, WaitRequest):
            return wait_returned(work, result, bill)
        try:
            content = self._content_of(result)
        except BadValue as problem:
            return self._unusable(results.fault_in(work, self._tool.output, problem))
        except Halted as halted:
            work.note(f.Halt(halted.code, halted.message))
            return f.CallReturned(work.name, results.WITHHELD, bill, status="error")
        return f.CallReturned(work.name, self._preface + content, bill)

    def _raised(self, raised: Raised) -> f.CallReturned | f.ToolBroke:
        work = self._work
        try:
            words = results.words_of(work, raised)
        except Halted as halted:
            work.note(f.Halt(halted.code, halted.message))
            words = "It failed, and a guard withheld its message."
        if raised.is_refusal:
            bill = self._bill(self._tool.max_call_cost_micros)
            return f.CallReturned(work.name, self._preface + words, bill, "TOOL_FAILED", True)
        trace = results.trace_of(work, self._tool, raised)
        return f.ToolBroke(work.name, "raised", words, self._bill(None), trace)


class InTheWorker(_Attempt):
    def make(self, value: Any) -> None:
        work, tool, ctx = self._work, self._tool, self._ctx
        try:
            with (
                work.lease.interrupted.calling(ctx.cancellation.cancel),
                tracing.tool_call(work.spec, tool.name, ctx.call_id),
            ):
                running = BackgroundCall(
                    lambda: invoke(tool, value, ctx, work.bounds.max_output_bytes),
                    tool.timeout,
                    tool_label(tool.name),
                    is_async=tool.is_async,
                    may_start=self._may_start,
                    on_late=self._returned_late,
                )
                result = self._wait_for(running)
        except NeverStarted:
            self._report(self._not_started())
        except Overdue:
            ctx.cancellation.cancel()
            # A write that only lost its lease may finish: cutting it short could do more harm.
            if self._harmless or not work.lease.lost.cancelled:
                running.cancel()
            self._report(self._timed_out(stalls_its_worker=running.has_the_loop))
        except Exception as error:
            self._report(self._raised(_described_in_time(error)))
        else:
            fault_point("called", work.lease)
            self._report(self._checked_in_time(result))

    def _wait_for(self, running: BackgroundCall) -> Any:
        """A call that nobody waits for any more keeps its permit for as long as it runs."""
        lease = self._work.lease
        if lease.permit is None:
            return running.wait(lease.lost)
        lease.permit.hold()
        try:
            return running.wait(lease.lost)
        finally:
            running.when_over(self._give_back_the_permit)

    def _give_back_the_permit(self) -> None:
        assert self._work.lease.permit
        # It is no longer renewed, and so lapses if Redis is away.
        with suppress(StepwellError):
            self._work.lease.permit.give_back()

    def _content_of(self, result: Any) -> str:
        shape = self._tool.output
        return with_any_text(
            lambda one: results.content_of(self._work, shape, shape.validate(one)), result
        )

    def _checked_in_time(self, result: Any) -> Result:
        if isinstance(result, WaitRequest) or self._is_plain(result):
            return self._returned(result)
        # Any object may run users' code as it is read, whatever the declared type.
        allowed = self._tool.timeout + GUARD_TIMEOUT * (1 + len(self._work.agent.output_guards))
        what = f"the check of the result of tool {self._tool.name!r}"
        try:
            fact: Result = threads.call(
                lambda: self._returned(result), allowed, Cancellation(), what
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

    def _returned_late(self, result: Any) -> None:
        if not self._harmless:
            self._keep_late(self._checked_in_time(result))


def _described_in_time(error: Exception) -> Raised:
    try:
        raised: Raised = threads.call_briefly(lambda: describe(error), "an exception's __str__")
    except Overdue:
        frames = trace_without_message(error)
        return Raised(type(error).__name__, isinstance(error, ToolError), frames, frames)
    return raised


class IsolatedCallFailed(Exception):
    """Marks the call's span as failed."""


class InAProcess(_Attempt):
    def make(self, process: ToolProcess, files: Sequence[File]) -> None:
        work = self._work
        span = tracing.tool_call(work.spec, self._tool.name, self._ctx.call_id)
        with suppress(IsolatedCallFailed), work.lease.permit or nullcontext(), span:
            ending = self._call(process, files) if self._may_start() else protocol.TooLate()
            if isinstance(ending, Raised | Ended):
                raise IsolatedCallFailed
        fault_point("called", work.lease)
        self._report(self._fact(ending))

    def _call(self, process: ToolProcess, files: Sequence[File]) -> protocol.Ending | Ended:
        work, tool, ctx = self._work, self._tool, self._ctx
        context = {one.name: getattr(ctx, one.name) for one in fields(Context)}
        deadline = time.monotonic() + tool.timeout
        request = protocol.Invoke(
            work.agent.name,
            tool.name,
            work.lease.input(),
            context | {"ceiling": ctx.ceiling},
            min(self._start_by, deadline),
            deadline,
            work.bounds.max_output_bytes,
            [(file.info, file.data) for file in files],
        )
        # Cutting a write short could do more harm than letting it finish.
        stop = process.kill if self._harmless else process.cancel
        with ExitStack() as while_it_runs:
            return process.call(
                request,
                on_cost=lambda micros: setattr(ctx, "reported", micros),
                on_sent=lambda: while_it_runs.enter_context(work.lease.interrupted.calling(stop)),
            )

    def _fact(self, ending: protocol.Ending | Ended) -> Report:
        match ending:
            case protocol.Returned(stored, files):
                with noting_files() as noted:
                    noted |= {info.id: restored(info, data) for info, data in files}
                    return self._returned(stored)
            case protocol.Waits(request):
                return self._returned(request)
            case protocol.Invalid(words, faults):
                invalid = BadValue(words)
                invalid.faults = faults
                return self._unusable(results.fault_in(self._work, self._tool.output, invalid))
            case Raised():
                return self._raised(ending)
            case protocol.TooLate():
                return self._not_started()
            case Ended(stacks=stacks, was_overdue=True):
                log.warning("Tool %s timed out, and was killed:\n%s", self._tool.name, stacks)
                return self._timed_out(stacks or None)
            case Ended(how, stacks):
                if not (self._harmless and self._work.lease.interrupted.cancelled):
                    log.error("Tool %s ended its process (%s):\n%s", self._tool.name, how, stacks)
                problem, bill = f"its process ended ({how})", self._open_bill()
                return f.ToolBroke(
                    self._work.name, "lost its worker", problem, bill, stacks or None
                )

    def _content_of(self, result: Any) -> str:
        # Guards get the declared type, as they do in the worker, if the result reads back as one.
        shape = results.ANYTHING
        if self._work.agent.output_guards:
            with suppress(BadValue):
                result, shape = self._tool.output.load(result), self._tool.output
        return results.content_of(self._work, shape, result)
