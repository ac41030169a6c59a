"""The processes of a benchmark: starting, waiting for, weighing and stopping them."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.workload import BenchmarkError

REPOSITORY = Path(__file__).resolve().parent.parent
TOOLS = REPOSITORY / ".tools"
PATIENCE = 300
"""Seconds after which a process or a batch of runs is taken to be stuck."""


@dataclass(frozen=True)
class Process:
    name: str
    child: subprocess.Popen[bytes]
    log: Path

    def _family(self) -> list[psutil.Process]:
        if self.child.poll() is not None:
            raise self.failure("exited")
        parent = psutil.Process(self.child.pid)
        return [parent, *parent.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """Return user and system time, with that of its children, living or ended."""
        total = 0.0
        for member in self._family():
            with suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:4])
        return total

    @contextmanager
    def watching_memory(self) -> Iterator[list[int]]:
        """Yield a list that gains the resident bytes of the process ten times a second.

        A page that a supervisor still shares with the worker that it forked counts once.
        """
        (*parents, worker), done = self._family(), threading.Event()
        samples: list[int] = []

        def sample() -> None:
            unshared = sum(parent.memory_full_info().uss for parent in parents)
            samples.append(worker.memory_info().rss + unshared)

        def watch() -> None:
            with suppress(psutil.NoSuchProcess):
                while not done.wait(0.1):
                    sample()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield samples
            sample()
        finally:
            done.set()

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"did not {what}")
            time.sleep(0.05)

    def failure(self, what: str) -> BenchmarkError:
        ending = self.log.read_text(errors="replace")[-3000:]
        return BenchmarkError(f"{self.name} {what}. Its output ends:\n{ending}")


@contextmanager
def started(
    name: str,
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    stop: signal.Signals = signal.SIGTERM,
    **options: Any,
) -> Iterator[Process]:
    """Run `command` for the length of the block."""
    environment = {**os.environ, "no_proxy": "127.0.0.1", **(env or {})}
    with tempfile.NamedTemporaryFile(prefix="stepwell-bench-", suffix=".log") as log:
        usual: dict[str, Any] = {
            "cwd": REPOSITORY,
            "stdin": subprocess.DEVNULL,
            "stdout": log,
            "stderr": log,
        }
        # In its own session, so that Ctrl-C stops things in order and not all at once.
        with subprocess.Popen(
            command, env=environment, start_new_session=True, **(usual | options)
        ) as child:
            try:
                yield Process(name, child, Path(log.name))
            finally:
                child.send_signal(stop)
                try:
                    child.wait(20)
                except subprocess.TimeoutExpired:
                    os.killpg(child.pid, signal.SIGKILL)


def run_to_end(command: Sequence[str | Path], **options: Any) -> str:
    """Return what `command` printed, or raise with it."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        words = " ".join(map(str, command))
        raise BenchmarkError(f"`{words}` failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return str(done.stdout)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
