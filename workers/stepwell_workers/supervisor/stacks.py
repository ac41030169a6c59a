"""The stacks of a process that is stuck or has crashed. Writing them needs no GIL."""

import faulthandler
import os
import signal
import sys
import tempfile
import time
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
        faulthandler.enable(self._file, all_threads=False)
        faulthandler.register(_ALL_THREADS, self._file, all_threads=True)
        faulthandler.register(_ONE_THREAD, self._file, all_threads=False)

    def take(self) -> str:
        """Return what was written since the last time."""
        size = os.fstat(self.fileno()).st_size
        written = os.pread(self.fileno(), size - self._read_up_to, self._read_up_to)
        self._read_up_to = size
        return written.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def ask(self, pid: int, thread: int | None) -> str:
        """Return the stack of `thread`, if the system can single one out, and then the others'."""
        # Linux gives a signal that is sent to a thread's id to that thread.
        own = self._dump(thread, _ONE_THREAD) if thread and sys.platform == "linux" else ""
        blocks = [block.splitlines()[1:] for block in self._dump(pid, _ALL_THREADS).split("\n\n")]
        cut = _FRAMES_OF_A_BYSTANDER if own else None
        alike = Counter("\n".join(frames[:cut]) for frames in blocks if frames)
        grouped = [f"{count} of all its threads:\n{frames}" for frames, count in alike.items()]
        return "\n".join([own, *grouped]).strip()

    def _dump(self, target: int, number: int) -> str:
        with suppress(ProcessLookupError):
            os.kill(target, number)
            time.sleep(_SECONDS_TO_WRITE)
        return self.take()

    def close(self) -> None:
        self._file.close()


def how_it_ended(status: int) -> str:
    """Put a process's exit status in words."""
    if status >= 0:
        return f"exit status {status}"
    return f"signal {-status}, {signal.strsignal(-status)}"
