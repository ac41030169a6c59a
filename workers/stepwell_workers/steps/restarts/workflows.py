"""What a workflow's resume or fork begins with. Its code then asks for what is left to do."""

import secrets
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from stepwell_broker.runs.lineage import fork_index
from stepwell_broker.runs.records import decode_entry
from stepwell_shared import ids
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.history import Entry, Restart
from stepwell_shared.machine.state import Run, Workflow
from stepwell_workers.steps.work import Work
from stepwell_workers.steps.workflow.step import explained
from stepwell_workers.workflows import running
from stepwell_workers.workflows.earlier import results_to_void
from stepwell_workers.workflows.runtime import flow_context


def restart(
    work: Work, source: Run, stored: Sequence[bytes], at: str | None, fact: f.TakenOver
) -> tuple[list[bytes], list[f.Fact]]:
    history, flow = [*map(decode_entry, stored)], source.workflow or Workflow()
    if at is None:
        fed, branches, seed = flow.fed, flow.branches, ""
        restart = Restart(results_to_void(history, fed))
    else:
        history = history[: fork_index(source, history, at)]
        issues = [entry.issue for entry in history if entry.issue]
        numbers = (ids.place_of_call(step)[1] for issue in issues for step in issue.steps)
        fed, branches = max((issue.fed for issue in issues), default=0), max(numbers, default=0)
        seed, restart = secrets.token_hex(16), Restart(is_fork=True)
        fact = replace(fact, tool_calls=branches)
    with explained():
        for length in _earlier_ends(history):
            earlier, _ = running.check_history(
                work.agent, flow_context(work.spec), history[:length], fed
            )
            running.discard(work.agent, earlier)
        replay, _ = running.check_history(work.agent, flow_context(work.spec), history, fed)
    restart = replace(restart, unchanged=replay.unchanged, timeouts=replay.timeouts)
    running.discard(work.agent, replay)
    marker = Entry("assistant", at=work.store.now(), seed=seed, restart=restart)
    copied = [*stored[: len(history)], msgspec.json.encode(marker)]
    return copied, [replace(fact, read=len(copied), fed=fed, branches=branches)]


def _earlier_ends(history: Sequence[Entry]) -> set[int]:
    """A replay checks only the calls since the last restart. Return where to check others up to.

    That is the end of the first run and of the last that made calls, however long the line is.
    """
    ends, has_calls = [], False
    for index, entry in enumerate(history):
        if entry.restart and has_calls:
            ends.append(index)
        has_calls = not entry.restart and (has_calls or bool(entry.calls))
    return {*ends[:1], *ends[-1:]}
