"""A `stepwell` command run as a child process, which can't outlive the one that started it."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stepwell.cli import main


class Child:
    """`on_line` is called, from another thread, with each line that the command prints."""

    def __init__(self, root: Path, arguments: list[str], on_line: Callable[[str], None]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", __name__, *arguments],
            cwd=root,
            env=os.environ | {"STEPWELL_PROJECT": str(root), "NO_COLOR": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            # Ctrl-C reaches only the parent, which stops its children in its own order.
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._reader = threading.Thread(target=self._read, args=[on_line], daemon=True)
        self._reader.start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask_to_stop(self) -> None:
        """The child takes the end of its input for SIGTERM. Asking twice is harmless."""
        assert self._process.stdin
        self._process.stdin.close()

    def wait(self, seconds: float | None = None) -> bool:
        """Return whether it has ended, and all that it printed has been passed on."""
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        # Bounded, because a process that a tool started may still hold the pipe.
        self._reader.join(1)
        return True

    def kill(self) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.ask_to_stop()
        self.wait()

    def _read(self, on_line: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                # With the terminal gone, the pipe must still be emptied.
                with suppress(OSError, SystemExit):
                    on_line(line.rstrip("\n"))


def _stop_with_the_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    # The kernel closes the parent's end of the pipe however the parent ends, `kill -9` included.
    threading.Thread(target=_stop_with_the_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main(prog_name="stepwell")
