"""Three ways to type a command: in this process, as a process, and on a terminal."""

import json
import os
import pty
import re
import select
import subprocess
import sys
from contextlib import chdir, suppress

import psutil
from click.testing import CliRunner

from stepwell.cli import main
from tests.support.waiting import wait_for

STYLES = re.compile(r"\x1b\[[\d;]*m")


def stepwell(folder, *arguments, input=None, env=None, status=0):
    """Run a command in this process, which saves a second of imports."""
    with chdir(folder):
        result = CliRunner().invoke(main, arguments, input, env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(folder, *arguments, **options):
    return json.loads(stepwell(folder, *arguments, "--json", **options).stdout)


def refusal(folder, *arguments, **options):
    result = stepwell(folder, *arguments, status=1, **options)
    assert result.stdout == ""
    return result.stderr


def processes_in(folder):
    """Every process that a command starts works in the project's folder, or under it."""
    found = psutil.process_iter(["cwd", "status"])
    return [
        process
        for process in found
        if f"{process.info['cwd']}/".startswith(f"{folder}/") and process.info["status"] != "zombie"
    ]


class Terminal:
    """A command whose three streams are a terminal. It and all that it started end with this."""

    def __init__(self, folder, *arguments, env=None):
        self._keyboard, device = pty.openpty()
        self._screen, self._read_up_to, self._started = b"", 0, set()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "stepwell", *arguments],
            cwd=folder,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "200"} | (env or {}),
            stdin=device,
            stdout=device,
            stderr=device,
        )
        os.close(device)

    @property
    def screen(self):
        with suppress(OSError):
            while select.select([self._keyboard], [], [], 0)[0]:
                if not (more := os.read(self._keyboard, 65536)):
                    break
                self._screen += more
        return STYLES.sub("", self._screen.decode(errors="replace"))

    def expect(self, text):
        """Wait for text that comes after what was last expected."""

        def has_come():
            has_ended = self.process.poll() is not None
            is_there = text in self.screen[self._read_up_to :]
            assert is_there or not has_ended, self.screen
            return is_there

        wait_for(has_come, repr(text))
        self._read_up_to = self.screen.index(text, self._read_up_to) + len(text)
        with suppress(psutil.NoSuchProcess):
            self._started.update(psutil.Process(self.process.pid).children(recursive=True))

    def answer(self, question, line):
        self.expect(question)
        os.write(self._keyboard, f"{line}\n".encode())

    def exit_status(self):
        wait_for(lambda: self.screen is not None and self.process.poll() is not None, "its exit")
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.close(self._keyboard)
