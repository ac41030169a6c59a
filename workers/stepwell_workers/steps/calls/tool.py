"""A tool step: check, find a place for the call, and record its start."""

import logging
import random
from typing import Any

from stepwell_broker.admission.providers.permits import ToolLimits
from stepwell_broker.admission.refusals import MustWait
from stepwell_broker.redis.unsent import send_unsent_commit
from stepwell_shared.definitions.tools import HARMLESS_EFFECTS, Tool
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Call, RetrySafety
from stepwell_shared.machine.waits import votes
from stepwell_shared.records.approvals import ApprovalRule
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.records.waitlists import RateLimit
from stepwell_shared.values import BadValue
from stepwell_workers.isolation.pool import ProcessPool, Unloadable
from stepwell_workers.isolation.process import ToolProcess
from stepwell_workers.steps import by_run, files, spending
from stepwell_workers.steps.calls.attempts import InAProcess, InTheWorker
from stepwell_workers.steps.calls.vetting import is_a_forks_write
from stepwell_workers.steps.screening import NoRule, approval_rule, needs_approval, run_hook
from stepwell_workers.steps.work import Halted, MissingCode, Work
from stepwell_workers.supervisor import scoreboard
from stepwell_workers.supervisor.scoreboard import tool_label

log = logging.getLogger(__name__)

AnyTool = Tool[..., Any]

# For how long a step keeps its slot while it waits for a child process.
_WAIT_FOR_A_PROCESS = 2.0


def do_tool_step(work: Work, pool: ProcessPool | None) -> None:
    """With no `pool`, the agents are not a project's that another process could import."""
    call = work.lease.run.calls[work.name]
    tool = _deployed(work, call)
    work.require(tool.grants)
    if call.uncertain and call.tries and _retry_safety(tool) in ("undeclared", "write"):
        raise Halted("DEFINITION_CHANGED", f"tool {tool.name!r} is no longer safe to repeat.")
    # The answer may have changed since the call was vetted, as while it waited for approval.
    if refusal := by_run.unavailable(work, tool):
        work.finish(_refused(work, call, refusal))
        return
    if any(limits := ToolLimits(tool.max_concurrency, tool.calls_per_minute)):
        permit = work.lease.require_tool_permit(tool.name, limits)
        # Asked first, so that a backlog takes no child process, and runs no validator or hook.
        if permit.is_rate_limited():
            _wait_for_a_permit(work, tool, permit.waitlist)
            return
    if pool is None or not _needs_a_process(work, tool):
        _check_and_call(work, tool, None)
        return
    send_unsent_commit()
    try:
        process = pool.acquire(f"{work.agent.name} {tool.name} {tool.version}", _WAIT_FOR_A_PROCESS)
    except Unloadable as problem:
        log.warning("Tool %s can't be loaded in a child process: %s", tool.name, problem)
        if tool.isolation == "process":
            waits_for = f"a process that can load tool {tool.name!r} ({str(problem).rstrip('.')})"
            work.finish(f.Deferred(work.name, random.uniform(3, 6), waits_for=waits_for))
        else:
            _check_and_call(work, tool, None)
        return
    if process is None:
        waits_for = "a child process to come free (isolated_processes)"
        work.finish(f.Deferred(work.name, random.uniform(0.1, 1), waits_for=waits_for))
        return
    try:
        _check_and_call(work, tool, process)
    finally:
        pool.release(process)


def _refused(work: Work, call: Call, refusal: RunError) -> f.Fact:
    # Told that it did not run, a model might repeat by other means what an earlier try did.
    if call.uncertain:
        return f.Halt(refusal.code, refusal.message)
    return f.CallReturned(work.name, refusal.message, code=refusal.code, is_error=True)


def _wait_for_a_permit(work: Work, tool: AnyTool, waitlist: RateLimit) -> None:
    limits = {"max_concurrency": tool.max_concurrency, "calls_per_minute": tool.calls_per_minute}
    named = ", ".join(f"{name}={most}" for name, most in limits.items() if most)
    what = f"a permit under the limits of tool {tool.name!r} ({named})"
    work.finish(f.Deferred(work.name, waitlist=waitlist, waits_for=what))


def _needs_a_process(work: Work, tool: AnyTool) -> bool:
    blamed = scoreboard.current.blamed
    is_suspect = tool.name in work.lease.run.isolated_tools or tool_label(tool.name) in blamed
    # A remote tool runs elsewhere as it is.
    return tool.isolation == "process" or (is_suspect and tool in work.agent.tools)


def _check_and_call(work: Work, tool: AnyTool, process: ToolProcess | None) -> None:
    call, retry_safety = work.lease.run.calls[work.name], _retry_safety(tool)
    try:
        value, given_files = files.loaded(work, tool.parameters.input, work.lease.input())
        files.read_ahead(given_files)
        rule = call.approvers if call.tries else approval_rule(tool, value)
    except BadValue as problem:
        work.finish(_misfit(work, call, f"Invalid arguments: {problem}"))
        return
    except NoRule as problem:
        work.finish(_misfit(work, call, str(problem)))
        return
    if request := _missing_approval(work, tool, value, rule):
        work.finish(request)
        return
    run_hook(work, "before_tool_call", tool=tool.name, input=value)

    what, ceiling = f"a call to tool {tool.name!r}", tool.max_call_cost_micros
    spending.require_a_cap(work, what, ceiling)
    # Recorded before the tool starts: if this worker dies, the next one must not run it again.
    match refusal := work.begin(
        f.ToolStarted(work.name, retry_safety, tool.version, ceiling, rule)
    ):
        case None:
            if process:
                InAProcess(work, tool, retry_safety).make(process, given_files)
            else:
                InTheWorker(work, tool, retry_safety).make(value)
        case MustWait(RateLimit() as waitlist):
            _wait_for_a_permit(work, tool, waitlist)
        case _:
            spending.wait_or_halt(work, what, ceiling, refusal)


def _missing_approval(
    work: Work, tool: AnyTool, value: Any, rule: ApprovalRule | None
) -> f.AskAgain | None:
    """The batch may have been vetted under other code, and an approver may have edited the call."""
    call = work.lease.run.calls[work.name]
    # A later try runs on the votes for the first, unless a person had it retried.
    if rule and not call.tries and (call.approved or call.uncertain):
        return votes.review(work.lease.run, work.name, rule)
    if call.approved or (rule and call.uncertain):
        return None
    if (
        tool.needs_approval is True
        or is_a_forks_write(work, tool)
        or (tool.version != call.version and needs_approval(tool, value))
    ):
        return f.AskAgain(work.name, None, tool.version, rule)
    return None


def _deployed(work: Work, call: Call) -> AnyTool:
    tool = work.loaded.tools.get(call.tool)
    if call.approved and (tool is None or tool.version != call.version):
        raise MissingCode(work.agent.name, call.tool, call.version)
    if tool is None:
        raise MissingCode(work.agent.name, call.tool)
    return tool


def _retry_safety(tool: AnyTool) -> RetrySafety:
    if tool.effects in HARMLESS_EFFECTS:
        return "harmless"
    if tool.idempotent:
        return "idempotent"
    return "undeclared" if tool.effects is None else "write"


def _misfit(work: Work, call: Call, problem: str) -> f.Fact:
    if call.uncertain:
        return f.Halt("DEFINITION_CHANGED", f"tool {call.tool!r} no longer takes this input.")
    if call.edited:
        return f.AskAgain(work.name, problem, approvers=call.approvers)
    return f.CallReturned(work.name, problem, code="INVALID_INPUT", is_error=True)
