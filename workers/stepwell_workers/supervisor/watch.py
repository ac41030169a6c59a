"""One worker process, as its supervisor sees it."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from stepwell_broker.leases.claims import Renewal, expire_leases, renew_leases
from stepwell_broker.redis.store import Store
from stepwell_broker.registry import fleet
from stepwell_shared.errors import StepwellError
from stepwell_workers.supervisor.heartbeats import INTERVAL
from stepwell_workers.supervisor.scoreboard import Kind, Row, Scoreboard, State
from stepwell_workers.supervisor.stacks import StackFile, how_it_ended
from stepwell_workers.supervisor.stalls import GRACE, Sample, Stall, find_stall, held_up

log = logging.getLogger(__name__)

_MOST_NAMED = 10
# For exit handlers, such as those that send the last traces.
_SECONDS_TO_EXIT = 10.0
_SLOW_START = 120.0
_FROZEN = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class Watch:
    def __init__(self, store: Store, pid: int, board: Scoreboard, stacks: StackFile) -> None:
        self.pid, self.board = pid, board
        self.started_at = time.monotonic()
        # Whether it was told to make way for a successor.
        self.is_replaced = False
        self.is_held_back = False
        self._store, self._stacks = store, stacks
        self._process = psutil.Process(pid)
        self._samples: deque[Sample] = deque()
        self._time_lost: dict[Row, float] = {}
        self._renewed_at, self._needed_at = 0.0, self.started_at
        self._was_slow_to_start = False
        self._redis_is_away = False

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def exit_status(self) -> int | None:
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None

    def look(self) -> Stall | None:
        """Keep its leases for it while it is busy, and say if it is stuck."""
        board, now = self.board, time.monotonic()
        if board.state.get() == State.STARTING:
            if now - self.started_at > _SLOW_START and not self._was_slow_to_start:
                self._was_slow_to_start = True
                log.warning("After %g s the worker is still loading its project.", _SLOW_START)
            return None
        heartbeat = board.heartbeat.get()
        is_late = now - heartbeat > 2 * INTERVAL
        loop_is_late = 0 < board.loop_heartbeat.get() < now - 2 * INTERVAL
        has_overdue_calls = board.has_overdue_calls(now)
        # Frozen, it may never come back, and its steps are better off elsewhere.
        if not (is_late or loop_is_late or has_overdue_calls) or self._process.status() in _FROZEN:
            self._samples.clear()
            return None
        rows, samples = board.rows(), self._samples
        # After a pause of the whole machine, the worker has not had its chance yet.
        if samples and now - samples[-1].at > GRACE:
            samples.clear()
        cpu = self._cpu_by_thread()
        samples.append(
            Sample(now, heartbeat, board.loop_heartbeat.get(), board.on_loop.get(), rows, cpu)
        )
        while len(samples) > 1 and now - samples[1].at >= GRACE:
            samples.popleft()
        if is_late and now - self._renewed_at > self._store.settings.timing.lease / 10:
            self._renewed_at = now
            self._tell_redis(lambda: self._renew(rows))
        return find_stall(samples[0], self._with_time_given_back())

    def _with_time_given_back(self) -> Sample:
        """Return the last sample, with each deadline put off by the time that its call lost."""
        last = self._samples[-1]
        lost = self._time_lost = {row: self._time_lost.get(row, 0.0) for row in last.rows}
        if len(self._samples) > 1:
            for row in held_up(self._samples[-2], last):
                lost[row] += last.at - self._samples[-2].at
        rows = [row._replace(deadline=row.deadline + lost[row]) for row in last.rows]
        return last._replace(rows=rows)

    def has_nothing_left_to_do(self) -> bool:
        """Whether it has long finished its steps. Python waits at exit for threads that hang."""
        now, board = time.monotonic(), self.board
        if board.state.get() != State.STOPPING or _leases_in(board.rows()):
            self._needed_at = now
        return now - self._needed_at > _SECONDS_TO_EXIT

    def report(self, stall: Stall, what_follows: str) -> None:
        calls = [
            f"step {row.step_id}" if row.kind == Kind.STEP else f"{row.label} in step {row.step_id}"
            for row in stall.suspects
        ]
        blame = "No step is to blame." if not calls else f"The cause is {_listed(calls)}."
        if len(calls) > 1:
            blame = f"The cause is one of {_listed(calls)}."
        if any(row.label.startswith("tool ") for row in stall.suspects):
            blame += ' Give a tool that does this isolation="process".'
        stacks = self._ask(stall) if stall.can_drain else self._stacks.force(self.pid, stall.thread)
        log.error(
            "The worker is %s, because %s. %s\n%s", what_follows, stall.symptom, blame, stacks
        )

    def _ask(self, stall: Stall) -> str:
        wanted, give_up_at = self.board.stacks_wanted, time.monotonic() + 1
        wanted.set(stall.thread or -1)
        while wanted.get() and time.monotonic() < give_up_at:
            time.sleep(0.02)
        return self._stacks.take()

    def report_death(self, status: int) -> None:
        calls = [f"{row.label} in step {row.step_id}" for row in self.board.rows() if row.deadline]
        under_way = f" Under way: {_listed(calls)}." if calls else ""
        trace = f"\n{self._stacks.take()}".rstrip()
        log.error("The worker died (%s).%s%s", how_it_ended(status), under_way, trace)

    def clear_up(self) -> None:
        """It is known to be dead, so nobody need wait for its leases to run out."""
        self._stacks.close()
        self._redis_is_away = False
        if leases := _leases_in(self.board.rows()):
            self._tell_redis(lambda: expire_leases(self._store, leases))
        if self.board.state.get() == State.SERVING and not self._redis_is_away:
            self._tell_redis(lambda: fleet.deregister(self._store, self.board.worker_id))

    def _renew(self, rows: Sequence[Row]) -> None:
        renew_leases(self._store, _leases_in(rows))
        if self.board.state.get() == State.SERVING:
            fleet.extend_listing(self._store, self.board.worker_id)

    def _tell_redis(self, send: Callable[[], object]) -> None:
        began = time.monotonic()
        try:
            send()
            self._redis_is_away = False
        except StepwellError as error:
            if not self._redis_is_away:
                log.warning(
                    "The supervisor can't look after its worker's leases: %s", error.message
                )
            self._redis_is_away = True
            # A Redis that doesn't answer must leave time to watch the worker.
            self._renewed_at = time.monotonic() + 2 * min(time.monotonic() - began, GRACE)

    def _cpu_by_thread(self) -> dict[int, float]:
        # Elsewhere, psutil's numbers for threads are not the system's.
        if sys.platform == "linux":
            with suppress(psutil.Error):
                return {one.id: one.user_time + one.system_time for one in self._process.threads()}
        return {}


def _leases_in(rows: Sequence[Row]) -> list[Renewal]:
    return [Renewal(row.step_id, row.label) for row in rows if row.kind == Kind.STEP]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
