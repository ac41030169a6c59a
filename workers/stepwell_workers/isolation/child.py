"""The child's program: import the project, then make one call at a time on the main thread.

It imports the project afresh. A fork of the worker would share its connections and its locks.
"""

import asyncio
import faulthandler
import fcntl
import inspect
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.context import StepContext
from stepwell_shared.definitions.tools import Tool
from stepwell_shared.errors import StepwellError, ToolError
from stepwell_shared.files.file import has_bytes, noting_files, restored
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.values import BadValue, printable
from stepwell_workers.isolation import protocol as p
from stepwell_workers.project.discovery import discover
from stepwell_workers.telemetry.logs import configure_logging
from stepwell_workers.telemetry.secrets import hide_headers
from stepwell_workers.user_code.django import closing_async_connections, closing_connections
from stepwell_workers.user_code.tool_calls import bounded, describe, invoke, with_any_text


@dataclass(kw_only=True)
class _ChildContext(StepContext):
    channel: p.Channel

    def report_cost(self, micros: int) -> None:
        super().report_cost(micros)
        # At once, since the call may be killed.
        self.channel.send(p.Cost(self.call_id, self.reported or 0))


class _ToTheWorker(logging.Handler):
    """The worker knows where its log goes, which step this is, and what to keep secret."""

    def __init__(self, channel: p.Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):
            self._channel.send(p.Log(record.name, record.levelno, printable(self.format(record))))


class _Child:
    def __init__(self, channel: p.Channel, stacks: int) -> None:
        self._channel, self._stacks = channel, stacks
        self._requests: SimpleQueue[tuple[Any, Cancellation]] = SimpleQueue()
        self._tools: dict[tuple[str, str], Tool[..., Any]] = {}
        # They keep headers out of the log, should a thread that a call started outlive it.
        self._recent_contexts: deque[object] = deque(maxlen=100)
        self._loop = asyncio.new_event_loop()

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        pid = os.getpid()
        self._channel.send(self._load(self._requests.get()[0]))
        while True:
            request, cancellation = self._requests.get()
            if (left := request.deadline - time.monotonic()) <= 0 or (
                time.monotonic() > request.start_by
            ):
                self._channel.send(p.TooLate())
                continue
            # A timer that needs no GIL and no worker, and that says where the call was.
            faulthandler.dump_traceback_later(left, exit=True, file=self._stacks)
            ending = closing_connections(partial(self._call, request, cancellation))
            if os.getpid() != pid:
                os._exit(0)
            faulthandler.cancel_dump_traceback_later()
            self._channel.send(ending)

    def _listen(self) -> None:
        cancellation = Cancellation()
        with suppress(OSError):
            while True:
                if isinstance(request := self._channel.receive(), p.Cancel):
                    cancellation.cancel()
                else:
                    self._requests.put((request, cancellation := Cancellation()))
        # The worker has gone. So must whatever a tool has started.
        os.killpg(0, signal.SIGKILL)

    def _load(self, request: p.Load) -> p.Loaded:
        sys.path[:] = request.path
        configure_logging(request.log_level)
        logging.getLogger().handlers = [_ToTheWorker(self._channel)]
        try:
            agents = discover(Path(request.root)).agents
        except StepwellError as error:
            return p.Loaded(frozenset(), printable(error.message))
        for agent in agents:
            self._tools |= {
                (agent.name, one.name): one for one in agent.tools if isinstance(one, Tool)
            }
        return p.Loaded(
            frozenset(
                f"{agent} {name} {tool.version}" for (agent, name), tool in self._tools.items()
            )
        )

    def _call(self, request: p.Invoke, cancellation: Cancellation) -> p.Ending:
        tool = self._tools[request.agent, request.tool]
        ctx = _ChildContext(**request.context, cancellation=cancellation, channel=self._channel)
        hide_headers(ctx.headers)
        self._recent_contexts.append(copy_context())
        try:
            with noting_files() as given:
                given |= {info.id: restored(info, data) for info, data in request.files}
                value = tool.parameters.input.load(request.input)
        except BadValue as problem:
            return describe(ToolError(f"Invalid arguments: {problem}"))
        try:
            result = invoke(tool, value, ctx, request.most_bytes)
            if inspect.isawaitable(result):
                result = self._loop.run_until_complete(closing_async_connections(result))
        except BaseException as error:
            return describe(error)
        if isinstance(result, WaitRequest):
            return p.Waits(result)
        try:
            with noting_files() as noted:
                shape = tool.output
                stored = with_any_text(lambda one: shape.dump(shape.validate(one)), result)
            files = [(file.info, file.data) for file in noted.values() if has_bytes(file)]
            return p.Returned(bounded(stored, request.most_bytes), files)
        except BadValue as problem:
            return p.Invalid(printable(str(problem)), list(problem.faults))


def _end_with(lifeline: int) -> None:
    """Have Linux kill this process group when the worker goes, even if a call has the GIL."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main(connection: int, stacks: int, lifeline: int) -> None:
    for descriptor in (connection, stacks, lifeline):
        os.set_inheritable(descriptor, False)
    _end_with(lifeline)
    # A tool's fork must neither answer for this process nor hide its death.
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, connection, inheritable=False))
    faulthandler.enable(stacks, all_threads=False)
    _Child(p.Channel(socket.socket(fileno=connection), p.Request), stacks).serve()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
