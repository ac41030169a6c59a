"""Checking that today's code for a workflow can still go on with its earlier runs."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from stepwell.client.run import Run
from stepwell_broker.redis.formats import FORMAT, check_format
from stepwell_broker.runs.records import decode_entry, read_run, read_transcript
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.context import Context
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.machine.history import Entry
from stepwell_workers.workflows import running
from stepwell_workers.workflows.replay import Diverged
from stepwell_workers.workflows.requests import in_words


class _History(Struct):
    format: int
    user_id: str | None
    succeeded: bool
    fed: int
    entries: Sequence[Entry]
    tenant: str | None = None
    tags: dict[str, str] = {}


def save_history(run: Run[Any], file: str | PathLike[str]) -> None:
    """Write a workflow's run to a JSON file for `replay`. It has every argument and result."""
    Path(file).write_bytes(msgspec.json.format(msgspec.json.encode(_history_of(run))) + b"\n")


def replay(workflow: Agent[Any, Any], run: Run[Any] | str | PathLike[str]) -> None:
    """Run a workflow's code against a stored run, making no call.

    Raise DEFINITION_CHANGED if it asks for other calls, or doesn't return where the run did.

    Args:
        run: The run itself, ended or not, or a file that `save_history` wrote.
    """
    if not isinstance(workflow, Agent) or workflow.workflow is None:
        raise invalid_input("workflow", "give what define_workflow returned.")
    history = _history_of(run) if isinstance(run, Run) else _read(Path(run))
    context = Context(user_id=history.user_id, tenant=history.tenant, tags=history.tags)
    try:
        code, failure = running.check_history(workflow, context, history.entries, history.fed)
    except Diverged as diverged:
        raise StepwellError("DEFINITION_CHANGED", str(diverged)) from None
    has_returned, extra = code.is_over and not failure, next(iter(code.unissued), None)
    running.discard(workflow, code)
    if history.succeeded and not has_returned:
        instead = f"asks for {in_words(extra.name, extra.arguments)}" if extra else "waits"
        instead = f"raises {failure.raised.words}" if failure else instead
        raise StepwellError("DEFINITION_CHANGED", f"where the run returned, the code {instead}.")


def _history_of(run: Run[Any]) -> _History:
    state = read_run(run._store, run.id)
    if not (state.workflow and state.has_input):
        raise invalid_input("run", f"{run.id} is not a workflow that has started.")
    entries = [*map(decode_entry, read_transcript(run._store, run.id))]
    succeeded = state.status == "succeeded"
    spec, fed = state.spec, state.workflow.fed
    return _History(FORMAT, spec.user_id, succeeded, fed, entries, spec.tenant, spec.tags)


def _read(file: Path) -> _History:
    try:
        history = msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=_History)
    except OSError as error:
        raise invalid_input(str(file), f"{error.strerror}. Write it with save_history.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid_input(str(file), f"it is not what save_history writes ({error}).") from None
    check_format(history.format, str(file))
    return history
