"""The two ends of a call that no tool makes: starting a child, and taking in a result."""

from typing import Any

import msgspec

from stepwell_broker.commit.script import Overtaken, TooManyDescendants
from stepwell_broker.runs.events import read_outcome
from stepwell_broker.runs.lineage import predecessor_for
from stepwell_broker.runs.records import read_run
from stepwell_shared.definitions.limits import set_in
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.delegation import child_result
from stepwell_shared.machine.history import TOO_MANY
from stepwell_shared.records.outcomes import Outcome
from stepwell_shared.values import BadValue
from stepwell_workers.steps.calls import results
from stepwell_workers.steps.calls.waits import check_settlement
from stepwell_workers.steps.screening import run_hook
from stepwell_workers.steps.work import MissingCode, Work, overtaken

CONFIRMED = "An operator confirmed that this call took effect."


def do_delegate_step(work: Work) -> None:
    call = work.lease.run.calls[work.name]
    if (delegate_tool := work.loaded.delegate_tools.get(call.tool)) is None:
        raise MissingCode(work.agent.name, call.tool)
    work.require(delegate_tool.grants)
    try:
        value = delegate_tool.input_from(work.lease.input())
    except BadValue as problem:
        content = f"Invalid arguments: {problem}"
        work.finish(f.CallReturned(work.name, content, code="INVALID_INPUT", is_error=True))
        return
    delegate = delegate_tool.delegate
    earlier = read_run(work.store, call.resumes) if call.resumes else None
    if earlier and earlier.status == "succeeded":
        # Its parent ended before a guard had seen its answer.
        work.finish(_childs_result(work, read_outcome(work.store, call.resumes).output))
        return
    run_hook(work, "before_delegate", delegate=delegate.name, input=value)
    grants = None if delegate.permissions is None else tuple(delegate.permissions)
    resumes = predecessor_for(earlier) if earlier else None
    match work.finish(f.Delegated(work.name, value, set_in(delegate.limits), grants, resumes)):
        case TooManyDescendants():
            work.finish(f.CallReturned(work.name, TOO_MANY, is_error=True))
        case Overtaken():
            raise overtaken()


def do_collect_step(work: Work) -> None:
    """Check a child's answer, what settled a wait, or an operator's result for a call in doubt."""
    call, given = work.lease.run.calls[work.name], work.lease.result()
    if call.settling:
        work.finish(check_settlement(work))
    elif call.delegate:
        if given["failed"]:
            outcome = msgspec.convert(given.get("outcome"), Outcome[Any] | None)
            words = results.guarded(work, given["value"])
            work.finish(child_result(work.name, words, True, outcome))
        else:
            work.finish(_childs_result(work, given["value"]))
    elif given is None and not work.rules.is_workflow:
        work.finish(f.CallReturned(work.name, results.edit_notice(work) + CONFIRMED))
    elif (tool := work.loaded.tools.get(call.tool)) is None:
        raise MissingCode(work.agent.name, call.tool)
    else:
        try:
            content = results.content_of(work, tool.output, tool.output.load(given))
        except BadValue as problem:
            work.finish(f.AskAgain(work.name, f"That result is invalid: {problem}"))
        else:
            work.finish(f.CallReturned(work.name, results.edit_notice(work) + content))


def _childs_result(work: Work, output: Any) -> f.CallReturned:
    try:
        return child_result(work.name, results.content_of(work, results.ANYTHING, output), False)
    except BadValue as problem:
        return child_result(work.name, f"The result is invalid: {problem}", True)
