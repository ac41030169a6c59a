"""What a model is told of a call: validated, bounded and guarded."""

import logging
from typing import Any

from stepwell_shared.definitions.tools import Tool
from stepwell_shared.files.file import noting_files
from stepwell_shared.values import BadValue, Shape, as_text, to_json
from stepwell_workers.steps.files import with_files_kept
from stepwell_workers.steps.screening import guard, unquoted
from stepwell_workers.steps.work import Work
from stepwell_workers.telemetry.secrets import scrub, scrub_value
from stepwell_workers.user_code.tool_calls import Raised, bounded

log = logging.getLogger(__name__)

WITHHELD = "This call is over, but a guard withheld its result."
ANYTHING: Shape[Any] = Shape(Any)
_MAX_ERROR = 8000


def content_of(work: Work, shape: Shape[Any], value: Any) -> str:
    """Return a validated result as text. Raise BadValue, or Halted if a guard objects."""
    most = work.bounds.max_output_bytes
    with noting_files() as noted:
        stored = bounded(shape.dump(value), most)
        if guards := work.agent.output_guards:
            stored = bounded(shape.dump(guard(work, guards, value, shape, "output")), most)
    content = to_json(scrub_value(stored)) if work.rules.is_workflow else scrub(as_text(stored))
    return with_files_kept(work, content, noted) if noted else content


def fault_in(work: Work, shape: Shape[Any], problem: BadValue) -> str:
    """Return why a result is invalid, without what a guard might have removed from it."""
    return unquoted(problem, shape) if work.agent.output_guards else scrub(str(problem))


def edit_notice(work: Work) -> str:
    """Return what goes before an edited call's result, lest the model think its own input ran."""
    if work.rules.is_workflow or not work.lease.run.calls[work.name].edited:
        return ""
    return f"[An approver changed the input to {to_json(work.lease.input())}]\n"


def words_of(work: Work, raised: Raised) -> str:
    """Return an error's message. Guards see it too, since it may quote what they look for."""
    return guarded(work, raised.words or "The call failed.")


def guarded(work: Work, words: str) -> str:
    words = scrub(words)[:_MAX_ERROR]
    return as_text(guard(work, work.agent.output_guards, words, ANYTHING, "output"))


def trace_of(work: Work, tool: Tool[..., Any], raised: Raised) -> str:
    trace = scrub(raised.frames if work.agent.output_guards else raised.trace)[-4 * _MAX_ERROR :]
    log.error("Tool %s raised:\n%s", tool.name, trace)
    return trace
