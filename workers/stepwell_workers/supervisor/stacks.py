"""The stacks of a process that is stuck or has crashed."""

import faulthandler
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress

# Two that neither Celery nor Python uses.
_ALL_THREADS, _ONE_THREAD = signal.SIGVTALRM, signal.SIGPROF
_SECONDS_TO_WRITE = 0.2
_FRAMES_OF_A_BYSTANDER = 4


class StackFile:
    """A file that a child process writes stacks to, and its parent reads."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._read_up_to = 0

    def fileno(self) -> int:
        return self._file.fileno()

    def write_here(self) -> None:
        """In the child: write on a crash, and when the parent asks."""
        global _own_file
        _own_file = self
        faulthandler.enable(self._file, all_threads=False)
        faulthandler.register(_ALL_THREADS, self._file, all_threads=True)
        faulthandler.register(_ONE_THREAD, self._file, all_threads=False)

    def take(self) -> str:
        """Return what was written since the last time."""
        size = os.fstat(self.fileno()).st_size
        written = os.pread(self.fileno(), size - self._read_up_to, self._read_up_to)
        self._read_up_to = size
        return written.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def force(self, pid: int, thread: int | None) -> str:
        """Return the stacks of a process without its GIL. That may crash one that is running."""
        # Linux gives a signal that is sent to a thread's id to that thread.
        own = self._dump(thread, _ONE_THREAD) if thread and sys.platform == "linux" else ""
        blocks = self._dump(pid, _ALL_THREADS).split("\n\n")
        return _summary(own, [block.splitlines()[1:] for block in blocks])

    def _dump(self, target: int, number: int) -> str:
        with suppress(ProcessLookupError):
            os.kill(target, number)
            time.sleep(_SECONDS_TO_WRITE)
        return self.take()

    def close(self) -> None:
        self._file.close()


_own_file: StackFile | None = None


def write_stacks(first: int) -> None:
    """In a child that can take its GIL: write the stacks, from the thread whose id is `first`."""
    frames = sys._current_frames()
    stacks = {
        thread.native_id: [
            f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}'
            for frame, line in traceback.walk_stack(frames[thread.ident])
        ]
        for thread in threading.enumerate()
        if thread.ident in frames
    }
    own = ["Stack (most recent call first):", *stacks[first]] if first in stacks else []
    if _own_file:
        text = _summary("\n".join(own), list(stacks.values()))
        os.write(_own_file.fileno(), text.encode(errors="replace"))


def _summary(own: str, stacks: list[list[str]]) -> str:
    cut = _FRAMES_OF_A_BYSTANDER if own else None
    alike = Counter("\n".join(frames[:cut]) for frames in stacks if frames)
    grouped = [f"{count} of all its threads:\n{frames}" for frames, count in alike.items()]
    return "\n".join([own, *grouped]).strip()


def how_it_ended(status: int) -> str:
    """Put a process's exit status in words."""
    if status >= 0:
        return f"exit status {status}"
    return f"signal {-status}, {signal.strsignal(-status)}"
