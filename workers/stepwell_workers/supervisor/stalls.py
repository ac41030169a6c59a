"""Telling a worker that is stuck from one that is busy, and naming the code that is to blame.

A stall is allowed for as long as any code that could be causing it is within its time limit.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepwell_workers.supervisor.heartbeats import STALL
from stepwell_workers.supervisor.scoreboard import NO_ROW, Kind, Row

# How long a symptom is watched before it counts, and how far past its limit a call may stall.
GRACE = 2.0
# For code that has no limit of its own, such as a thread that a project starts.
LONGEST_STALL = 30.0
# How long a call that has timed out may go on computing.
LONGEST_SPIN = 5.0
# The share of a core above which threads are computing, and not polling or asking for the GIL.
_BUSY = 0.1


class Sample(NamedTuple):
    """A scoreboard at one moment, with each thread's CPU seconds where the system tells them."""

    at: float
    heartbeat: float
    loop_heartbeat: float
    on_loop: int
    rows: Sequence[Row]
    cpu: Mapping[int, float]


class Stall(NamedTuple):
    """A worker whose interpreter still runs `can_drain`: its other steps can finish."""

    symptom: str
    suspects: Sequence[Row]
    thread: int | None
    can_drain: bool


def find_stall(first: Sample, last: Sample) -> Stall | None:
    """Judge a worker by two samples, between which it was watched and was not frozen."""
    if last.at - first.at < GRACE:
        return None
    shares = _shares(first, last)
    if first.heartbeat == last.heartbeat:
        return _holding_the_gil(last, shares)
    if first.loop_heartbeat == last.loop_heartbeat != 0 and (stall := _blocking_the_loop(last)):
        return stall
    return _spinning(last, shares)


def held_up(before: Sample, after: Sample) -> list[Row]:
    """Return the calls that other code may have kept from running between two samples."""
    calls = [row for row in after.rows if row.deadline]
    if after.at - after.heartbeat > STALL:
        if busy := _busy(_shares(before, after)):
            running = _on_threads(after, busy)
            return [row for row in calls if row not in running]
        in_time = _in_time_at(after.at, calls)
        return [row for row in calls if in_time and in_time != [row]]
    if after.at - after.loop_heartbeat > STALL and after.on_loop != NO_ROW:
        return [one for one in calls if one.kind == Kind.ASYNC_CALL and one.number != after.on_loop]
    return []


def _shares(first: Sample, last: Sample) -> dict[int, float]:
    span = max(last.at - first.at, 0.01)
    return {one: (used - first.cpu.get(one, used)) / span for one, used in last.cpu.items()}


def _busy(shares: Mapping[int, float]) -> set[int]:
    least = max(_BUSY, max(shares.values(), default=0) / 2)
    return {thread for thread, share in shares.items() if share >= least}


def _on_threads(sample: Sample, threads: set[int]) -> list[Row]:
    rows = [row for row in sample.rows if row.thread in threads]
    return [row for row in rows if row.number == sample.on_loop] or rows


def _holding_the_gil(sample: Sample, shares: Mapping[int, float]) -> Stall | None:
    busy = _busy(shares)
    suspects = _on_threads(sample, busy) if busy else _in_time_at(sample.heartbeat, sample.rows)
    if not _are_all_overdue(suspects, sample.heartbeat, sample.at):
        return None
    threads = busy or {row.thread for row in suspects}
    symptom = f"its interpreter has been stuck for {sample.at - sample.heartbeat:.0f} s"
    return Stall(symptom, suspects, threads.pop() if len(threads) == 1 else None, False)


def _blocking_the_loop(sample: Sample) -> Stall | None:
    since = sample.loop_heartbeat
    calls = [row for row in sample.rows if row.kind == Kind.ASYNC_CALL]
    # A task that a call has started is not marked, so it may belong to any of them.
    suspects = [row for row in calls if row.number == sample.on_loop] or _in_time_at(since, calls)
    if not _are_all_overdue(suspects, since, sample.at):
        return None
    symptom = f"its event loop has been blocked for {sample.at - since:.0f} s"
    return Stall(symptom, suspects, calls[0].thread if calls else None, True)


def _spinning(sample: Sample, shares: Mapping[int, float]) -> Stall | None:
    left_behind = [
        row
        for row in sample.rows
        if row.kind == Kind.SYNC_CALL and row.deadline + LONGEST_SPIN < sample.at
    ]
    if sum(shares.get(row.thread, 0) for row in left_behind) < _BUSY:
        return None
    worst = max(left_behind, key=lambda row: shares.get(row.thread, 0))
    symptom = f"a call is still computing {sample.at - worst.deadline:.0f} s after its time limit"
    return Stall(symptom, [worst], worst.thread, True)


def _in_time_at(moment: float, rows: Sequence[Row]) -> list[Row]:
    """Leave out steps, and the calls that were hanging harmlessly before the stall began."""
    return [row for row in rows if row.deadline > moment]


def _are_all_overdue(suspects: Sequence[Row], since: float, now: float) -> bool:
    limits = [row.deadline + GRACE if row.deadline else since + LONGEST_STALL for row in suspects]
    return now > max(limits, default=since + LONGEST_STALL)
