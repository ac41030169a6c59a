"""The Redis that a project gets when none is configured.

It is shared by every process that calls `start()`, and three file locks, which the kernel frees
however their holder ends, say who is there:

- `users.lock` is held, shared, by each user. A keeper process waits to hold it alone, and then
  stops the server.
- `server.lock` is held by the keeper and the server for as long as either lives.
- `door.lock` lets one user arrive or leave at a time.
"""

import fcntl
import hashlib
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from stepwell_shared.errors import StepwellError

DATA_FOLDER = ".stepwell"
SHIPPED_SETTINGS = Path(__file__).with_name("redis.conf")
KEEPER = Path(__file__).with_name("keeper.py")
OLDEST_VERSION = (7, 0)
START_SECONDS = 120
# macOS allows 103 bytes, Linux 107. Characters that a URL would have to escape are kept out too.
PLAIN_SOCKET_PATH = re.compile(r"[A-Za-z0-9_./-]{1,100}")
HOW_TO_INSTALL = (
    "Install it with `sudo apt-get install redis-server`, `brew install redis` or "
    "`conda install -c conda-forge redis-server`, or set STEPWELL_REDIS_URL to a Redis of your own."
)


def make_data_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    if not (ignore := folder / ".gitignore").exists():
        ignore.write_text("*\n")


class PrivateRedis:
    """One user's hold on the project's Redis. It runs until the last user stops or dies."""

    def __init__(self, root: Path) -> None:
        self._folder = root.resolve() / DATA_FOLDER
        self._socket = _socket_path(self._folder)
        self._hold: int | None = None

    @property
    def url(self) -> str:
        return f"unix://{self._socket}"

    def start(self) -> None:
        """Join the server, starting it if need be. Returns when it answers."""
        try:
            self._make_folders()
            with self._locked("door.lock"):
                if self._hold is None:
                    self._hold = self._open("users.lock")
                    fcntl.flock(self._hold, fcntl.LOCK_SH)
                self._bring_up()
        except OSError as error:
            self._let_go()
            raise _unavailable(f"{error}. Mend that, or set STEPWELL_REDIS_URL.") from None
        except BaseException:
            self._let_go()
            raise

    def stop(self) -> None:
        """Leave the server. For its last user, this returns when the server has gone."""
        if self._hold is None:
            return
        try:
            with self._locked("door.lock"):
                self._let_go()
                if not self._has_users():
                    # The keeper would see to it, unless somebody has killed the keeper.
                    while not self._is_free("server.lock"):
                        self._ask(b"SHUTDOWN")
                        time.sleep(0.01)
        except FileNotFoundError:
            pass  # The project was deleted. The keeper still has its lock open, and will notice.
        finally:
            self._let_go()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _make_folders(self) -> None:
        make_data_folder(self._folder)
        self._socket.parent.mkdir(mode=0o700, exist_ok=True)
        # Under /tmp, somebody else could have made the folder first.
        if self._socket.parent != self._folder:
            found = self._socket.parent.lstat()
            if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
                raise _unavailable(f"{self._socket.parent} is not a folder of yours. Remove it.")
            self._socket.parent.chmod(0o700)

    def _bring_up(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        launched = False
        while self._ask(b"PING") != b"+PONG\r\n":
            if self._is_free("server.lock"):
                if launched:
                    raise _unavailable(f"it stopped as it started. {self._last_words()}")
                self._launch()
                launched = True
            elif time.monotonic() > deadline:
                raise _unavailable(f"no answer in {START_SECONDS} s. {self._last_words()}")
            time.sleep(0.01)

    def _launch(self) -> None:
        server = [find_server(), str(SHIPPED_SETTINGS), "--port", "0"]
        server += ["--unixsocket", str(self._socket), "--unixsocketperm", "600"]
        with (self._folder / "redis.log").open("wb") as log:
            subprocess.run(
                [sys.executable, "-I", "-S", str(KEEPER), "server.lock", "users.lock", *server],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Out of reach of the terminal's Ctrl-C: users need Redis while they wind down.
                start_new_session=True,
            )

    def _ask(self, command: bytes) -> bytes:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(2)
                connection.connect(str(self._socket))
                connection.sendall(command + b"\r\n")
                return connection.recv(256)
        except OSError:
            return b""

    def _last_words(self) -> str:
        log = self._folder / "redis.log"
        lines = log.read_text(errors="replace").strip().splitlines()
        return f"{log} ends: {' '.join(lines[-2:])}"

    def _has_users(self) -> bool:
        # Only users hold the lock shared. The keeper holds it alone, once they have all gone.
        return not self._is_free("users.lock") and self._is_free("users.lock", fcntl.LOCK_SH)

    def _is_free(self, name: str, mode: int = fcntl.LOCK_EX) -> bool:
        try:
            with self._locked(name, mode | fcntl.LOCK_NB):
                return True
        except BlockingIOError:
            return False

    @contextmanager
    def _locked(self, name: str, mode: int = fcntl.LOCK_EX) -> Iterator[int]:
        lock = self._open(name)
        try:
            fcntl.flock(lock, mode)
            yield lock
        finally:
            # Closing would not unlock it if the process has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)

    def _open(self, name: str) -> int:
        return os.open(self._folder / name, os.O_RDWR | os.O_CREAT, 0o600)

    def _let_go(self) -> None:
        hold, self._hold = self._hold, None
        if hold is not None:
            os.close(hold)


def find_server() -> str:
    """Return the path of a Redis or Valkey server that is new enough."""
    problem = "neither redis-server nor valkey-server is on PATH."
    for name in ("redis-server", "valkey-server"):
        if path := shutil.which(name):
            said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
            version = re.search(r"v=(\d+)\.(\d+)", said)
            if version and (int(version[1]), int(version[2])) >= OLDEST_VERSION:
                return os.path.abspath(path)
            found = f"version {version[1]}.{version[2]}" if version else "of no known version"
            problem = f"{path} is {found}, and Stepwell needs 7.0 or later."
    raise _unavailable(f"{problem} {HOW_TO_INSTALL}")


def _socket_path(folder: Path) -> Path:
    beside_the_data = folder / "redis.sock"
    if PLAIN_SOCKET_PATH.fullmatch(str(beside_the_data)):
        return beside_the_data
    # Not TMPDIR: every process of the project must arrive at the same path.
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
    return Path(f"/tmp/stepwell-{os.getuid()}/{digest}.sock")


def _unavailable(problem: str) -> StepwellError:
    return StepwellError("UNAVAILABLE", f"the private Redis can't start: {problem}")
