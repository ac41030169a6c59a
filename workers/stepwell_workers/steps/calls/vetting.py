"""Judging a call before it is made: whether it exists, fits, is permitted and needs approval."""

from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell_broker.runs.records import read_kept
from stepwell_shared.definitions.tools import HARMLESS_EFFECTS, Tool
from stepwell_shared.errors import suggest
from stepwell_shared.files.file import noting_files
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.history import Unfinished
from stepwell_shared.machine.state import Call, OpenWait, Phase
from stepwell_shared.records.messages import ToolCall
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.settings import DEFAULT_QUEUE
from stepwell_shared.values import BadValue
from stepwell_workers.steps import by_run, files
from stepwell_workers.steps.calls.waits import must_be_checked
from stepwell_workers.steps.screening import NoRule, approval_rule, needs_approval
from stepwell_workers.steps.work import Work


def vet(work: Work, asked: ToolCall) -> f.VettedCall:
    loaded, parallel = work.loaded, work.agent.parallel_tools
    if other := loaded.handoffs.get(asked.name):
        work.require([f"agent:{other.name}"])
        return f.VettedCall(Call(asked.name, handoff=other.name))
    tool, delegate_tool = loaded.tools.get(asked.name), loaded.delegate_tools.get(asked.name)
    if (callee := tool or delegate_tool) is None:
        hidden = by_run.hidden_tools(work)
        known = [spec.name for spec in loaded.specs if spec.name not in hidden]
        problem = f"There is no tool {asked.name!r}.{suggest(asked.name, known)}"
        return f.VettedCall(Call(asked.name), error=RunError("NOT_FOUND", problem))
    if tool and (refusal := by_run.unavailable(work, tool)):
        return f.VettedCall(Call(asked.name), error=refusal)
    work.require(callee.grants)
    try:
        if isinstance(asked.arguments, str):
            raise BadValue("they are not a JSON object.")
        if delegate_tool:
            with noting_files() as noted:
                delegate_tool.input_from(asked.arguments)
            files.keep_files(work, noted.values())
            name = delegate_tool.delegate.name
            return f.VettedCall(Call(asked.name, delegate=name, side_by_side=parallel))
        assert tool
        value, _ = files.loaded(work, tool.parameters.input, asked.arguments)
    except BadValue as problem:
        error = RunError("INVALID_INPUT", f"Invalid arguments: {problem}")
        return f.VettedCall(Call(asked.name), error=error)
    try:
        rule = approval_rule(tool, value)
    except NoRule as problem:
        return f.VettedCall(Call(asked.name), error=RunError("TOOL_FAILED", str(problem)))
    side_by_side = parallel and tool.effects in HARMLESS_EFFECTS
    call = Call(
        tool.name, tool.version, None, tool.queue or DEFAULT_QUEUE, side_by_side, approvers=rule
    )
    return f.VettedCall(call, is_a_forks_write(work, tool) or needs_approval(tool, value))


def is_a_forks_write(work: Work, tool: Tool[..., Any]) -> bool:
    """The original may have made the same call, so a person must see it."""
    return work.spec.in_a_fork and tool.effects not in HARMLESS_EFFECTS


def vet_unfinished(work: Work, step: str, asked: ToolCall, left: Unfinished) -> f.VettedCall:
    """Judge, under today's code, a call that an earlier run left to be gone on with."""
    old = left.call

    def kept(what: Any) -> Any:
        return read_kept(work.store, left.run_id, what, step)

    edit = kept("input") if old.edited and (old.approved or old.uncertain) else None
    as_it_was = replace(
        old, phase=Phase.PLANNED, wait=None, settling=None, waits_begun=0, is_withdrawn=False
    )
    if wait := old.tool_wait:
        request = _reopened(wait, msgspec.convert(kept("wait"), WaitRequest | None))
        is_checked = must_be_checked(work, request)
        return f.VettedCall(as_it_was, wait=request, wait_is_checked=is_checked, edit=edit)
    if old.uncertain:
        # Whoever has it retried does so under today's version.
        tool = work.loaded.tools.get(old.tool)
        call = replace(as_it_was, version=tool.version if tool else old.version, votes={})
        return f.VettedCall(call, edit=edit, late_result=kept("late"))
    fresh = vet(work, asked)
    if old.approved and not fresh.error and fresh.call.version == old.version:
        return f.VettedCall(replace(as_it_was, tries=0, queue=fresh.call.queue), edit=edit)
    return replace(
        fresh, call=replace(fresh.call, resumes=old.resumes, child_wrote=old.child_wrote)
    )


def _reopened(wait: OpenWait, request: WaitRequest | None) -> WaitRequest:
    """A sleep keeps its end. Any other wait gets its whole timeout again."""
    if request:
        return request
    if wait.kind == "sleep":
        return WaitRequest("sleep", until=None if wait.is_bounded else wait.expires_at)
    timeout = None if wait.is_bounded else (wait.expires_at - wait.began) / 1000
    return WaitRequest("notification", wait.subject, wait.topic_id, timeout)
