"""One child process, as its worker sees it."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stepwell_workers.isolation import protocol as p
from stepwell_workers.supervisor.stacks import StackFile, how_it_ended

# For a project's imports.
LONGEST_LOAD = 120.0
# The child ends itself at a call's deadline. This much later, its worker sees to it.
_KILL_AFTER = 1.0


class Ended(NamedTuple):
    """The process is gone, with no word on its call."""

    how: str
    stacks: str
    was_overdue: bool


class ToolProcess:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel, self._stacks = p.Channel(ours, p.Reply), StackFile()
        # Never written to: the child ends when this end closes, however the worker ends.
        self._lifeline, far_end = socket.socketpair()
        descriptors = (theirs.fileno(), self._stacks.fileno(), far_end.fileno())
        with theirs, far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__package__}.child", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                # So that one signal ends all that a tool has started, and Ctrl-C none of it.
                start_new_session=True,
            )
        self.tools: frozenset[str] = frozenset()
        self._was_killed = False

    @property
    def is_alive(self) -> bool:
        return not self._was_killed and self._process.poll() is None

    def load(self, root: Path) -> str:
        """Have it import the project. Return what kept it from that, if anything did."""
        path = [entry for entry in sys.path if isinstance(entry, str)]
        request = p.Load(str(root), path, logging.getLogger().level)
        # The worker has logged what the imports have to say.
        match self._exchange(request, time.monotonic() + LONGEST_LOAD, lambda note: None):
            case p.Loaded(tools, problem):
                self.tools = tools
                return problem
            case Ended(was_overdue=True):
                return f"importing the project took over {LONGEST_LOAD:g} s."
            case ended:
                assert isinstance(ended, Ended)
                return f"the process ended as it imported the project ({ended.how})."

    def call(
        self, request: p.Invoke, on_cost: Callable[[int], object], on_sent: Callable[[], object]
    ) -> p.Ending | Ended:
        def take(note: p.Cost | p.Log) -> None:
            if isinstance(note, p.Log):
                logging.getLogger(note.logger).log(note.level, "%s", note.text)
            elif note.call_id == request.context["call_id"]:
                on_cost(note.micros)

        ending = self._exchange(request, request.deadline, take, on_sent)
        assert not isinstance(ending, p.Loaded)
        return ending

    def cancel(self) -> None:
        """Make the call's `ctx.cancelled` true."""
        with suppress(OSError):
            self._channel.send(p.Cancel())

    def kill(self) -> None:
        if not self._was_killed:
            self._was_killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        # The id of a process that has been waited for may be somebody else's by now.
        if self._process.returncode is None:
            self.kill()
        self._process.wait()
        self._channel.close()
        self._lifeline.close()
        self._stacks.close()

    def _exchange(
        self,
        request: p.Request,
        deadline: float,
        take: Callable[[p.Cost | p.Log], None],
        on_sent: Callable[[], object] = lambda: None,
    ) -> p.Loaded | p.Ending | Ended:
        channel = self._channel
        with suppress(OSError):
            channel.socket.settimeout(max(0, deadline - time.monotonic()) + _KILL_AFTER)
            channel.send(request)
            on_sent()
            while True:
                # Some time is always given, since a worker that stalled has a reply waiting.
                channel.socket.settimeout(max(0, deadline - time.monotonic()) + _KILL_AFTER)
                reply: p.Reply = channel.receive()
                if not isinstance(reply, p.Cost | p.Log):
                    return reply
                take(reply)
                if time.monotonic() > deadline + _KILL_AFTER:
                    self.kill()
        was_overdue = time.monotonic() >= deadline
        self.kill()
        how = how_it_ended(self._process.wait())
        # At a timeout each thread is listed, and the call's is the last.
        stacks = self._stacks.take()
        return Ended(how, stacks.rpartition("\n\n")[2] if was_overdue else stacks, was_overdue)
