"""A real Redis on a loopback port, which a test may kill and start again."""

import shutil
import signal
import socket
import subprocess

import redis

from tests.support.waiting import wait_for


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class RedisServer:
    """`options` are redis.conf's, and go after the defaults: ("--appendfsync", "always").

    `config` is the text of a file of settings, which the server may rewrite.
    """

    def __init__(self, folder, *options, program=None, password=None, config=None):
        self.port = free_port()
        if config is not None:
            (folder / "redis.conf").write_text(config)
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.raw = redis.Redis.from_url(self.url, protocol=2, retry=None)
        self._command = [
            program or shutil.which("redis-server") or "valkey-server",
            *(() if config is None else (str(folder / "redis.conf"),)),
            *("--port", str(self.port), "--bind", "127.0.0.1", "--dir", str(folder)),
            *("--save", "", "--appendonly", "yes", "--logfile", "redis.log"),
            *(("--requirepass", password) if password else ()),
            *options,
        ]
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self._command)
        wait_for(self._answers, "Redis to start")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def restart(self):
        self.kill()
        self.start()

    def _answers(self):
        assert self.process.poll() is None, "Redis exited"
        try:
            return self.raw.ping()
        except redis.ConnectionError:
            return False

    __enter__ = start

    def __exit__(self, *exception):
        self.raw.close()
        self.kill()
