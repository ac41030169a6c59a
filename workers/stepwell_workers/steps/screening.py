"""Guards, blocking hooks, `needs_approval` and `approvers`. All fail closed."""

import copy
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from pydantic import PydanticUserError

from stepwell_shared.definitions.guards import GUARD_TIMEOUT, Allow, Block, Guard, Rewrite
from stepwell_shared.definitions.tools import Tool
from stepwell_shared.definitions.waits import Approvers
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.approvals import ApprovalRule
from stepwell_shared.values import BadValue, Shape, plain, printable, to_json
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.telemetry.secrets import scrub, scrub_value
from stepwell_workers.user_code import threads
from stepwell_workers.user_code.tool_calls import trace_without_message

log = logging.getLogger(__name__)

MAX_REASON = 2000


def guard(
    work: Work,
    guards: Sequence[Guard],
    value: Any,
    shape: Shape[Any],
    side: Literal["input", "output"],
) -> Any:
    """Return `value` as the guards leave it."""
    for one in guards:
        name = f"{side} guard {name_of(one)!r}"
        match consult(work, name, one, value, f"{side}_guards"):
            case Allow():
                pass
            case Rewrite(rewritten):
                try:
                    if shape.alias_fault:
                        raise BadValue(shape.alias_fault)
                    stored = threads.run_validators(partial(plain, rewritten))
                    value = shape.load(scrub_value(stored))
                except BadValue as problem:
                    message = f"what {name} wrote doesn't fit the type: {unquoted(problem, shape)}"
                    if side == "input":
                        raise Halted("INVALID_INPUT", message) from None
                    raise Halted("INVALID_OUTPUT", message) from None
            case _:
                cure = "Return Allow(), Block(reason) or Rewrite(value)."
                raise Halted("GUARD_UNAVAILABLE", f"{name} gave no verdict. {cure}")
    return value


def run_hook(work: Work, type: str, **fields: Any) -> None:
    if (hook := getattr(work.agent.hooks, type)) is None:
        return

    def on_a_copy(event: object, ctx: object) -> object:
        # Or the hook could change a call after it was validated and approved.
        return hook(copy.deepcopy(event), ctx)

    verdict = consult(work, f"hook {type}", on_a_copy, work.event(type, **fields), "hooks")
    if isinstance(verdict, Rewrite) or verdict is Block:
        cure = "Return Block(reason) or None. Only a guard can rewrite."
        raise Halted("GUARD_UNAVAILABLE", f"hook {type} gave a verdict that it can't give. {cure}")


def consult(
    work: Work,
    name: str,
    function: Callable[[Any, Any], object],
    value: Any,
    setting: str = "Stream.guards",
) -> object:
    """Return a guard's or hook's verdict, unless it blocks or fails."""
    ctx = work.context(work.lease.interrupted)
    try:
        verdict = threads.call_briefly(lambda: function(value, ctx), name)
    except threads.Overdue as overdue:
        if isinstance(overdue, threads.NeverStarted) and not work.has_begun:
            raise StepwellError(
                "UNAVAILABLE", f"a blocked event loop held up the {name}."
            ) from None
        problem = f"{name} took over {GUARD_TIMEOUT:g} s. Speed it up, or take it out of {setting}."
        raise Halted("GUARD_UNAVAILABLE", problem) from None
    except Exception as error:
        log.error("The %s raised:\n%s", name, trace_without_message(error))
        problem = f"{name} raised {type(error).__name__}. See the worker's log."
        raise Halted("GUARD_UNAVAILABLE", problem) from None
    if isinstance(verdict, Block):
        reason = printable(scrub(str(verdict.reason)))[:MAX_REASON].rstrip(".")
        raise Halted("GUARD_BLOCKED", f"blocked by {name}: {reason}.")
    return verdict


def needs_approval(tool: Tool[..., Any], value: Any) -> bool:
    predicate = tool.needs_approval
    if isinstance(predicate, bool):
        return predicate
    try:
        what = f"needs_approval of tool {tool.name!r}"
        verdict = threads.call_briefly(lambda: predicate(value), what)
        if type(verdict) is not bool:
            verdict = threads.call_briefly(partial(bool, verdict), what)
        return bool(verdict)
    except Exception:
        log.exception("needs_approval of tool %s failed, so the call needs approval", tool.name)
        return True


class NoRule(Exception):
    """A tool's `approvers` function failed, so nobody knows who may let the call run."""


def approval_rule(tool: Tool[..., Any], value: Any) -> ApprovalRule | None:
    if (option := tool.approvers) is None:
        return None
    if isinstance(option, Approvers):
        return ApprovalRule(**vars(option))
    what = f"approvers of tool {tool.name!r}"
    try:
        if isinstance(found := threads.call_briefly(lambda: option(value), what), Approvers):
            return ApprovalRule(**vars(found), depends_on_input=True)
        log.error("The function %s returned a %s, not Approvers(...)", what, type(found).__name__)
    except Exception:
        log.exception("The function %s failed, so the call does not run", what)
    raise NoRule("The call did not run: the rule for who approves it failed on this input.")


def unquoted(problem: BadValue, shape: Shape[Any]) -> str:
    """Say why a value is invalid in words that hold none of it: no guard has passed it."""
    try:
        declared = to_json(shape.schema)
    except PydanticUserError:
        declared = ""
    faults = []
    for place, kind in problem.faults:
        parts = (
            str(one) if isinstance(one, int) or f'"{one}":' in declared else "*" for one in place
        )
        faults.append(f"{'.'.join(parts)}: {kind}".removeprefix(": "))
    return f"{'; '.join(faults)}." if faults else str(problem)


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
