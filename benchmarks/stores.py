"""A private Redis and a private PostgreSQL: on loopback, behind a password, gone afterwards."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.processes import TOOLS, Process, free_port, run_to_end, started
from benchmarks.workload import BenchmarkError


@dataclass(frozen=True)
class Store:
    url: str
    process: Process


def _data_folder() -> tempfile.TemporaryDirectory[str]:
    # /tmp is often held in memory, where a sync to disk would cost nothing.
    return tempfile.TemporaryDirectory(prefix="stepwell-bench-", dir="/var/tmp")


def redis_program() -> str:
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return found
    raise BenchmarkError("redis-server is not on PATH. `make bench` installs it.")


@contextmanager
def private_redis(appendfsync: str) -> Iterator[Store]:
    port, password = free_port(), secrets.token_hex(16)
    with _data_folder() as folder:
        config = Path(folder, "redis.conf")
        config.write_text(
            f"bind 127.0.0.1\nport {port}\nrequirepass {password}\n"
            f'save ""\nappendonly yes\nappendfsync {appendfsync}\nmaxmemory-policy noeviction\n'
        )
        with started("Redis", [redis_program(), config], cwd=folder) as process:
            process.wait_until(lambda: "Ready to accept" in process.log.read_text(), "start")
            yield Store(f"redis://:{password}@127.0.0.1:{port}/0", process)


def _find_postgres() -> Path | None:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    places = [*map(str, debian), os.environ["PATH"], str(TOOLS / "postgres/bin")]
    found = shutil.which("postgres", path=os.pathsep.join(places))
    return Path(found).resolve().parent if found else None


def postgres_programs() -> Path:
    """Return the folder of PostgreSQL's programs, after installing them if need be."""
    if found := _find_postgres():
        return found
    if os.geteuid() == 0 and shutil.which("apt-get"):
        print("Installing PostgreSQL with apt-get.", file=sys.stderr)
        run_to_end(["apt-get", "update"])
        run_to_end(["apt-get", "install", "-y", "postgresql"], stdin=subprocess.DEVNULL)
    elif conda := shutil.which("micromamba") or shutil.which("conda"):
        print("Installing PostgreSQL from conda-forge into .tools/postgres.", file=sys.stderr)
        channel = ["--override-channels", "-c", "conda-forge"]
        run_to_end([conda, "create", "-y", "-p", TOOLS / "postgres", *channel, "postgresql"])
    if found := _find_postgres():
        return found
    raise BenchmarkError(
        "The peers need PostgreSQL. Install it with `sudo apt-get install postgresql` or "
        "`brew install postgresql`, and put its programs on PATH."
    )


def _unprivileged(folder: str) -> dict[str, Any]:
    """Return the options that start a process in `folder`, as nobody if we are root."""
    if os.geteuid() != 0:
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def private_postgres() -> Iterator[Store]:
    programs, port, password = postgres_programs(), free_port(), secrets.token_hex(16)
    with _data_folder() as folder:
        options = _unprivileged(folder)  # PostgreSQL refuses to run as root.
        Path(folder, "password").write_text(password)
        Path(folder, "password").chmod(0o644)
        login = ["--username=bench", "--pwfile=password", "--auth=password"]
        cluster = ["--pgdata=data", "--encoding=UTF8", "--no-locale", "--no-sync"]
        run_to_end([programs / "initdb", *login, *cluster], **options)
        settings = [
            f"--port={port}",
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--shared_buffers=256MB",
        ]
        command: list[str | Path] = [programs / "postgres", "-D", "data", *settings]
        with started("PostgreSQL", command, stop=signal.SIGINT, **options) as process:
            process.wait_until(lambda: "ready to accept" in process.log.read_text(), "start")
            yield Store(f"postgresql://bench:{password}@127.0.0.1:{port}/postgres", process)
