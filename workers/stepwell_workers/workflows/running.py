"""Giving a replay its history within a time limit, and telling how its code stands afterwards."""

from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any, NamedTuple

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.context import Context
from stepwell_shared.definitions.workflows.flow import CallFailed
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.history import Entry
from stepwell_workers.user_code import threads
from stepwell_workers.user_code.spare_threads import on_a_thread
from stepwell_workers.user_code.tool_calls import Raised, describe
from stepwell_workers.workflows.files import StoreAway
from stepwell_workers.workflows.replay import Diverged, Replay
from stepwell_workers.workflows.runtime import new_replay

# In seconds. A long history is read in slices, so that the time limit is for one entry.
_SLICE = 0.25
_OWN_MODULES = ("stepwell_workers.", "stepwell_shared.")


class Failure(NamedTuple):
    """`uncaught` are the steps whose `CallFailed` it is, or holds. `words` may be shown."""

    raised: Raised
    uncaught: tuple[str, ...]
    words: str


def feed(
    workflow: Agent[Any, Any], replay: Replay, entries: Sequence[Entry], fed_before: int
) -> Failure | None:
    """Return what the code raised, if it did. Raise `Diverged`, or TIMEOUT if it doesn't yield."""
    assert workflow.workflow
    limit = workflow.workflow.yield_timeout
    replay.add(entries, fed_before)

    def read() -> tuple[bool, Failure | None]:
        try:
            is_read = replay.read(_SLICE)
        except Diverged as diverged:
            if failure := _failure(workflow, replay):
                raise type(diverged)(f"{diverged} It raised {failure.words}") from None
            raise
        return is_read, _failure(workflow, replay) if is_read else None

    while True:
        try:
            is_read, failure = threads.call(read, limit + _SLICE, Cancellation(), _what(workflow))
        except threads.Overdue:
            replay.interrupt()
            problem = f"the workflow's code ran for {limit:g} s without waiting for anything."
            cure = "Move that work into a tool, or raise yield_timeout."
            raise StepwellError("TIMEOUT", f"{problem} {cure}") from None
        if is_read:
            found: Failure | None = failure
            return found


def check_history(
    workflow: Agent[Any, Any], context: Context, history: Sequence[Entry], fed_before: int
) -> tuple[Replay, Failure | None]:
    """Replay a whole history, only to see that the code agrees with it."""
    replay = new_replay(workflow, context)
    try:
        return replay, feed(workflow, replay, history, fed_before)
    except BaseException:
        discard(workflow, replay)
        raise


def discard(workflow: Agent[Any, Any], replay: Replay) -> None:
    def close() -> None:
        try:
            threads.call_briefly(replay.close, _what(workflow))
        except threads.Overdue:
            replay.interrupt()

    if any(not task.done() for task in replay.loop.tasks):
        on_a_thread(close)


def _what(workflow: Agent[Any, Any]) -> str:
    return f"workflow {workflow.name!r}"


def _failure(workflow: Agent[Any, Any], replay: Replay) -> Failure | None:
    error = replay.loop.failure
    if error is None and replay.main and replay.main.done():
        try:
            replay.main.result()
        except BaseException as own:
            error = own
    if isinstance(error, Diverged | StoreAway):
        raise error
    if error is None:
        return None
    leaves = list(_leaves(error))
    for one in (error, *leaves):
        one.__traceback__ = _users_frames(one.__traceback__) or one.__traceback__
    raised = describe(error)
    if leaves != [error]:
        raised = Raised(describe(leaves[0]).words, False, raised.trace, raised.frames)
    uncaught = tuple(one.step for one in leaves if isinstance(one, CallFailed))
    # Its words may quote the input or a result, in a form that no output guard has passed.
    may_be_quoted = not workflow.output_guards or isinstance(leaves[0], CallFailed)
    words = raised.words if may_be_quoted else raised.words.partition(":")[0]
    return Failure(raised, uncaught, words)


def _users_frames(trace: TracebackType | None) -> TracebackType | None:
    """Leave out Stepwell's own frames, which are the same in every failure."""
    frames, kept = [], None
    while trace:
        if not trace.tb_frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
            frames.append(trace)
        trace = trace.tb_next
    for one in reversed(frames):
        kept = TracebackType(kept, one.tb_frame, one.tb_lasti, one.tb_lineno)
    return kept


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
