"""A real PostgreSQL on a loopback port, which a test may restart."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.redis_server import free_port
from tests.support.waiting import wait_for


def _programs():
    # Debian keeps them off PATH.
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return Path(found).resolve().parent


class PostgresServer:
    """`options` are settings, such as max_connections=20. `env` has libpq's variables for it."""

    def __init__(self, **options):
        self.port = free_port()
        self.env = {"PGHOST": "127.0.0.1", "PGPORT": str(self.port)}
        self.env |= {"PGUSER": "test", "PGDATABASE": "postgres"}
        place = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        settings = place | {"fsync": "off"} | options
        self._options = [f"--{name}={value}" for name, value in settings.items()]

    def __enter__(self):
        # Not under pytest's folder: PostgreSQL won't run as root, and nobody else may enter it.
        self._folder = tempfile.mkdtemp(prefix="stepwell-postgres-")
        self._as = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        options = ["--auth=trust", "--username=test", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([_programs() / "initdb", *options, "data"], check=True, **self._as)
        self.start()
        return self

    def __exit__(self, *exception):
        self._stop()
        shutil.rmtree(self._folder)

    def restart(self):
        self._stop()
        self.start()

    @contextmanager
    def away(self):
        self._stop()
        try:
            yield
        finally:
            self.start()

    def new_database(self, name):
        """Return its URL."""
        server = f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def query(self, sql):
        with psycopg.connect(f"postgresql://test@127.0.0.1:{self.port}/postgres") as connection:
            return connection.execute(sql).fetchall()

    def start(self):
        command = [_programs() / "postgres", "-D", "data", *self._options]
        self._process = subprocess.Popen(command, **self._as)
        wait_for(self._answers, "PostgreSQL to start")

    def kill(self):
        """End all of its processes at once, whatever they are in the middle of."""
        self._process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self._process.pid).children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.kill()
        self._process.wait()

    def _stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL exited"
        try:
            return self.query("SELECT 1")
        except psycopg.OperationalError:
            return False
