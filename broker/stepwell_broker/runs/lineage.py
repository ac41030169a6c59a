"""Finding, in earlier runs, what a resume or a fork goes on from."""

from collections.abc import Sequence

from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_fields, read_run, read_snapshot
from stepwell_shared import ids
from stepwell_shared.errors import invalid_input
from stepwell_shared.machine.history import Entry
from stepwell_shared.machine.state import Predecessor, Run


def predecessor_for(run: Run) -> Predecessor:
    origin = run.spec.resumes.origin if run.spec.resumes else run.spec.id
    return Predecessor(run.spec.id, origin, run.spending)


def run_with_the_history(store: Store, run: Run) -> Run | None:
    """Return the run itself or, if it ended before it took over, the last of its line that did."""
    while not run.has_input:
        if run.spec.resumes is None:
            return None
        run = read_run(store, run.spec.resumes.run_id)
    return run


def successor_of(store: Store, run_id: str) -> str | None:
    """Return the run that resumes this one. That is deleted first, and then there is none."""
    [(_, successor)] = read_fields(store, [(run_id, ["resumed_as"])])
    is_kept = successor and read_fields(store, [(successor.decode(), [])])[0][0]
    return successor.decode() if is_kept else None


def count_descendants(store: Store, run_id: str) -> int:
    return int(read_snapshot(store, run_id, "descendants")[1] or 0)


def replies_in(history: Sequence[Entry]) -> list[int]:
    """Return where an agent's own model replies are. A fork's history begins with earlier turns."""
    start = max(index for index, entry in enumerate(history) if entry.opens_turn)
    return [
        index
        for index, entry in enumerate(history[start:], start)
        if entry.role == "assistant" and not entry.at
    ]


def fork_index(run: Run, history: Sequence[Entry], step: str) -> int:
    """Return the index of the entry that a step wrote, or that asked for it."""
    places: dict[str, int] = {}
    if run.rules and run.rules.is_workflow:
        for index, entry in reversed([*enumerate(history)]):
            places |= dict.fromkeys(entry.issue.steps if entry.issue else (), index)
    else:
        replies = replies_in(history)
        for number, index in enumerate(replies, 1):
            positions = range(1, len(history[index].calls) + 1)
            places |= {ids.call_step(number, position): index for position in positions}
            places |= dict.fromkeys(_steps_of_reply(number), index)
        if run.status not in ("succeeded", "stopped") and _all_answered(history):
            # The step that failed, or that is under way.
            end = len(history) - bool(history[-1].at)
            places |= dict.fromkeys(_steps_of_reply(len(replies) + 1), end)
    if step not in places:
        cure = "Give the id of one that inspect() lists."
        raise invalid_input("at", f"run {run.spec.id} has no step {step!r:.80}. {cure}")
    return places[step]


def _steps_of_reply(number: int) -> tuple[str, str]:
    """A summary is stored with the reply that follows it."""
    return ids.summary_step(number), ids.model_step(number)


def _all_answered(history: Sequence[Entry]) -> bool:
    return sum(len(entry.calls) for entry in history) == sum(bool(one.call_id) for one in history)
