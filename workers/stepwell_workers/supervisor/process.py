"""Forking a worker, passing signals on to it, and forking another when it dies or is stuck.

The supervisor runs none of users' code and starts no thread. So nothing can stall it, and it is
safe to fork again and again.
"""

import atexit
import gc
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from celery.platforms import create_pidlock, set_pdeathsig

from stepwell_broker.redis.store import Store
from stepwell_workers.supervisor import scoreboard
from stepwell_workers.supervisor.heartbeats import INTERVAL
from stepwell_workers.supervisor.scoreboard import Kind, Scoreboard, State
from stepwell_workers.supervisor.stacks import StackFile
from stepwell_workers.supervisor.stalls import Stall
from stepwell_workers.supervisor.watch import Watch

log = logging.getLogger(__name__)

_STOPS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_SIGNALS = (*_STOPS, signal.SIGCHLD, signal.SIGHUP, signal.SIGUSR1)
# Replaced workers that may be finishing their steps at one time.
_MOST_DRAINING = 2
# After each worker that lives less long, the pause before the next doubles.
_SHORT_LIFE, _LONGEST_PAUSE = 5.0, 10.0


def supervise(store: Store, pidfile: str | None = None) -> None:
    """Return in a new child process, which is to be the worker. This one exits when it is done."""
    lock = create_pidlock(pidfile) if pidfile else None
    status = _Supervisor(Store(store.settings, store.url, retry_for=0)).run()
    if status is not None:
        sys.exit(status)
    if lock:
        atexit.unregister(lock.release)


class _Supervisor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches: list[Watch] = []
        self._killed: set[Watch] = set()
        self._finished: set[Watch] = set()
        self._signals: SimpleQueue[int] = SimpleQueue()
        self._usual_handlers = {
            number: signal.signal(number, lambda number, frame: self._signals.put(number))
            for number in _SIGNALS
        }
        self._has_a_terminal = any(map(os.isatty, range(3)))
        self._blamed: set[str] = set()
        self._stopped_by: int | None = None
        # Set once no more workers are wanted.
        self._status: int | None = None
        self._has_served = False
        self._pause = self._fork_at = 0.0

    def run(self) -> int | None:
        """Return None in a worker, and in the supervisor its exit status."""
        while self._status is None or self._watches:
            is_due = self._status is None and time.monotonic() >= self._fork_at
            if is_due and all(one.is_replaced for one in self._watches) and self._fork():
                return None
            with suppress(Empty):
                self._pass_on(self._signals.get(timeout=INTERVAL))
            for watch in self._watches.copy():
                self._has_served |= watch.board.state.get() != State.STARTING
                if (status := watch.exit_status()) is not None:
                    self._bury(watch, status)
                elif watch in self._killed:
                    pass
                elif watch.has_nothing_left_to_do():
                    log.warning("The worker is killed: its steps are done, but it does not exit.")
                    self._kill(watch)
                    self._finished.add(watch)
                elif stall := watch.look():
                    self._end(watch, stall)
        return self._status

    def _fork(self) -> bool:
        """Return whether this is the child."""
        board, stacks = Scoreboard(os.getpid(), frozenset(self._blamed)), StackFile()
        sys.stdout.flush()
        sys.stderr.flush()
        # The collector would touch what was imported, and the child would need a copy of it.
        gc.freeze()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            if pid := os.fork():
                self._watches.append(Watch(self._store, pid, board, stacks))
                return False
            set_pdeathsig("SIGKILL")
            for number, handler in self._usual_handlers.items():
                signal.signal(number, handler)
            scoreboard.current = board
            stacks.write_here()
            return True
        except OSError as error:
            log.error("No worker could be started: %s.", error.strerror)
            self._fork_at = time.monotonic() + _LONGEST_PAUSE
            return False
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _pass_on(self, number: int) -> None:
        if number == signal.SIGCHLD or (
            number == signal.SIGHUP and self._usual_handlers[signal.SIGHUP] == signal.SIG_IGN
        ):
            return
        if number == signal.SIGHUP and not self._has_a_terminal:
            log.info("The worker is replaced, on SIGHUP.")
            for watch in self._watches:
                self._replace(watch)
            return
        passed = signal.SIGTERM if number == signal.SIGHUP else number
        if number == signal.SIGINT:
            # A terminal sends Ctrl-C to the worker too, and Celery would take two for an abort.
            passed = signal.SIGKILL if self._stopped_by else signal.SIGTERM
        if number != signal.SIGUSR1:
            self._stopped_by, self._status = number, self._status or 0
        if passed == signal.SIGKILL:
            self._killed.update(self._watches)
            self._status = 128 + number
        for watch in self._watches:
            watch.signal(passed)

    def _end(self, watch: Watch, stall: Stall) -> None:
        if len(stall.suspects) == 1 and stall.suspects[0].kind != Kind.STEP:
            self._blamed.add(stall.suspects[0].label)
        if not stall.can_drain:
            watch.report(stall, "killed")
            self._kill(watch)
        elif watch.is_replaced or watch.board.state.get() == State.STOPPING:
            pass
        elif sum(one.is_replaced for one in self._watches) < _MOST_DRAINING:
            watch.report(stall, "replaced")
            self._replace(watch)
        elif not watch.is_held_back:
            watch.is_held_back = True
            watch.report(stall, "to be replaced once an earlier one has finished its steps")

    def _kill(self, watch: Watch) -> None:
        watch.signal(signal.SIGKILL)
        self._killed.add(watch)

    def _replace(self, watch: Watch) -> None:
        watch.signal(signal.SIGTERM)
        watch.is_replaced = True

    def _bury(self, watch: Watch, status: int) -> None:
        state = watch.board.state.get()
        self._has_served |= state != State.STARTING
        if watch in self._finished:
            self._finished.remove(watch)
            status = 0
        was_asked_to_stop = state == State.STOPPING and status == 0
        was_stopped_early = (self._stopped_by or watch.is_replaced) and state == State.STARTING
        # One that can't start has said why.
        has_explained = state == State.STARTING and status >= 0
        if not (was_asked_to_stop or was_stopped_early or has_explained or watch in self._killed):
            watch.report_death(status)
        watch.clear_up()
        self._watches.remove(watch)
        self._killed.discard(watch)
        if watch.is_replaced:
            return
        if self._stopped_by and was_stopped_early:
            self._status = self._status or (0 if self._has_served else 128 + self._stopped_by)
        elif self._stopped_by or was_asked_to_stop or not self._has_served:
            self._status = self._status or (status if status >= 0 else 128 - status)
        else:
            was_short = time.monotonic() - watch.started_at < _SHORT_LIFE
            self._fork_at = time.monotonic() + (self._pause if was_short else 0)
            self._pause = min(2 * self._pause + 0.25, _LONGEST_PAUSE) if was_short else 0
