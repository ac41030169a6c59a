"""Asking the functions that settle, for one run, its instructions, its model and its tools."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from stepwell_broker.runs.records import read_kept
from stepwell_shared.definitions.agents import beside, check_adapter
from stepwell_shared.definitions.context import ByRun
from stepwell_shared.definitions.guards import GUARD_TIMEOUT
from stepwell_shared.definitions.models import AgentModel, Model, ModelChoice, key_of
from stepwell_shared.definitions.tools import Tool
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.machine.facts import Instructed
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.values import printable, size_of
from stepwell_workers.models.backends import Backend
from stepwell_workers.project.loading import LoadedAgent
from stepwell_workers.project.offers import Ready
from stepwell_workers.steps.screening import MAX_REASON
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.telemetry.secrets import hide_key, scrub
from stepwell_workers.user_code import threads
from stepwell_workers.user_code.tool_calls import trace_without_message

log = logging.getLogger(__name__)


class _Failed(Exception):
    """Its text says why, and holds nothing of an exception's message, which may quote a key."""


def _call(work: Work, what: str, function: Callable[[], Any]) -> Any:
    try:
        return threads.call_briefly(function, what)
    except threads.Overdue as overdue:
        if isinstance(overdue, threads.NeverStarted) and not work.has_begun:
            raise StepwellError("UNAVAILABLE", f"a blocked event loop held up {what}.") from None
        raise _Failed(f"{what} took over {GUARD_TIMEOUT:g} s. Speed it up.") from None
    except Exception as error:
        if isinstance(error, StepwellError) and error.code == "INVALID_CONFIG":
            why = printable(scrub(error.message))[:MAX_REASON]
            raise _Failed(f"{what} failed: {why}") from None
        log.error("An exception ended %s:\n%s", what, trace_without_message(error))
        raise _Failed(f"{what} raised {type(error).__name__}. See the worker's log.") from None


def _ask(work: Work, what: str, function: ByRun[Any]) -> Any:
    return _call(work, what, partial(function, work.context(work.lease.interrupted)))


def instructions_of(work: Work) -> str:
    """Return the agent's instructions. What a function writes goes with the step's next commit."""
    name, function = work.agent.name, work.agent.instructions
    if not callable(function):
        return work.loaded.instructions
    kept = work.lease.run.has_input and read_kept(work.store, work.spec.id, "instructions", name)
    if kept:
        return str(kept)
    what = f"the instructions function of agent {name!r}"
    try:
        written = _ask(work, what, function)
    except _Failed as failed:
        raise Halted("INVALID_CONFIG", str(failed)) from None
    if not issubclass(type(written), str) or not str.strip(written):
        kind = "empty text" if issubclass(type(written), str) else f"a {type(written).__name__}"
        raise Halted("INVALID_CONFIG", f"{what} returned {kind}. Return the instructions, as text.")
    text = scrub(str.encode(written, errors="backslashreplace").decode())
    if size_of(text) > (most := work.bounds.max_input_bytes):
        cure = "Write less, or raise Limits.max_input_bytes."
        raise Halted("LIMIT_EXCEEDED", f"{what} wrote over {most:,} bytes. {cure}")
    work.note(Instructed(name, text))
    return text


def model_of(work: Work, index: int) -> Ready:
    """Return the agent's model, or one of its fallbacks."""
    loaded = work.loaded
    return _ready(work, loaded, loaded.agent.models[index], loaded.backends[index], False)


def summarizer_of(work: Work) -> Backend:
    owner, loaded = work.submitted, work.loaded
    if owner.agent.summarizer:
        return _ready(work, owner, owner.agent.summarizer, owner.summarizer, True).backend
    return _ready(work, loaded, loaded.agent.models[0], loaded.backends[0], True).backend


def _ready(
    work: Work, owner: LoadedAgent, model: AgentModel, fixed: Backend | None, is_for_a_summary: bool
) -> Ready:
    if not isinstance(model, ModelChoice):
        assert fixed
        _hide_key_of(work, model)
        return Ready(fixed, owner.offered)
    what = f"the model function of agent {owner.agent.name!r}"
    try:
        chosen = _ask(work, what, model.function)
        _hide_key_of(work, chosen)
        opening = partial(_open, owner, model, chosen, is_for_a_summary)
        # To look at anything else is to run users' code.
        is_plain = type(chosen) in (Model, str)
        ready: Ready = opening() if is_plain else _call(work, what, opening)
    except _Failed as failed:
        raise Halted("INVALID_CONFIG", str(failed)) from None
    except StepwellError as error:
        if error.code != "INVALID_CONFIG":
            raise
        problem = work.store.settings.reword(printable(error.message)[:MAX_REASON])
        raise Halted(error.code, f"{what} chose a model that can't be used: {problem}") from None
    return ready


def _hide_key_of(work: Work, model: object) -> None:
    if issubclass(type(model), Model) and (key := key_of(model)):
        hide_key(key, work.lease.headers)


def _open(owner: LoadedAgent, choice: ModelChoice, chosen: Any, is_for_a_summary: bool) -> Ready:
    if isinstance(chosen, str):
        if choice.auth is None:
            raise invalid_config("an id needs a provider", "return Model(id, auth=...).")
        chosen = Model(str.__str__(chosen), auth=choice.auth)
    elif not isinstance(chosen, Model):
        check_adapter(f"it returned a {type(chosen).__name__}", chosen)
    if choice.other_id:
        chosen = beside(chosen, choice.other_id)
    return owner.ready(chosen, is_for_a_summary)


def unavailable(work: Work, tool: Tool[..., Any]) -> RunError | None:
    """Say why this run may not use a tool. A step asks each predicate once, for all its tools."""
    if (predicate := tool.available) is None:
        return None
    if id(predicate) not in work.verdicts:
        work.verdicts[id(predicate)] = _verdict(work, tool.name, predicate)
    if (verdict := work.verdicts[id(predicate)]) is True:
        return None
    why = f": {verdict}" if verdict else "."
    return RunError("PERMISSION_DENIED", f"Tool {tool.name!r} is not available in this run{why}")


def _verdict(work: Work, tool: str, predicate: ByRun[bool]) -> bool | str:
    what = f"the available predicate of tool {tool!r}"
    try:
        verdict = _ask(work, what, predicate)
        return verdict if type(verdict) is bool else bool(_call(work, what, partial(bool, verdict)))
    except _Failed as failed:
        log.warning("Tool %s is not available in this run: %s", tool, failed)
        return str(failed)


def hidden_tools(work: Work) -> frozenset[str]:
    tools = work.loaded.tools.values()
    return frozenset(tool.name for tool in tools if unavailable(work, tool))
