import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stepwell_broker.redis.private.server import PrivateRedis
from stepwell_shared.errors import StepwellError

USER = """
import pathlib, signal, sys
from stepwell_broker.redis.private.server import PrivateRedis
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
PrivateRedis(pathlib.Path(sys.argv[1])).start()
print("started", flush=True)
sys.stdin.read()
"""


def ask(private, *command):
    with redis.Redis.from_url(private.url, retry=Retry(NoBackoff(), 0)) as connection:
        return connection.execute_command(*command)


def server_pid(private):
    try:
        return ask(private, "INFO")["process_id"]
    except redis.ConnectionError:
        return None


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def another_process(root):
    with subprocess.Popen(
        [sys.executable, "-c", USER, str(root)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as user:
        assert user.stdout.readline() == "started\n"
        yield user


def test_it_is_durable_and_reachable_by_its_owner_only(tmp_path):
    with PrivateRedis(tmp_path) as private:
        with redis.Redis.from_url(private.url, decode_responses=True) as connection:
            config = connection.config_get("appendonly", "appendfsync", "maxmemory-policy", "port")
        socket = Path(private.url.removeprefix("unix://"))
        assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    assert config == {
        "appendonly": "yes",
        "appendfsync": "always",
        "maxmemory-policy": "noeviction",
        "port": "0",
    }
    assert stat.S_IMODE((tmp_path / ".stepwell").stat().st_mode) == 0o700


def test_data_outlives_the_server_and_stays_out_of_git(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    with PrivateRedis(tmp_path) as private:
        ask(private, "SET", "kept", "yes")
    assert server_pid(private) is None
    with private:
        assert ask(private, "GET", "kept") == b"yes"
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""


def test_the_server_outlives_the_user_that_started_it(tmp_path):
    first, second = PrivateRedis(tmp_path), PrivateRedis(tmp_path)
    first.start()
    pid = server_pid(first)
    with second:
        first.stop()
        first.stop()
        assert server_pid(second) == pid
    assert server_pid(second) is None


def test_users_that_come_and_go_at_once_always_find_a_server(tmp_path):
    def visit(_):
        with PrivateRedis(tmp_path) as private:
            return ask(private, "INCR", "visits")

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(visit, range(24))) == list(range(1, 25))
    assert server_pid(PrivateRedis(tmp_path)) is None


def test_a_server_that_is_slow_to_start_and_to_go_is_waited_for(tmp_path, monkeypatch):
    slow, real = tmp_path / "redis-server", shutil.which("redis-server")
    slow.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec {real} "$1"\n'
        f'trap "" TERM; sleep 0.5; {real} "$@"; sleep 0.5; touch gone\n'
    )
    slow.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with PrivateRedis(tmp_path) as private:
        assert ask(private, "PING")
    assert (tmp_path / ".stepwell" / "gone").exists()


def test_ctrl_c_leaves_the_server_and_a_killed_last_user_does_not(tmp_path):
    private = PrivateRedis(tmp_path)
    with another_process(tmp_path) as user:
        pid = server_pid(private)
        assert os.getpgid(pid) != user.pid
        os.killpg(user.pid, signal.SIGINT)
        assert user.stdout.readline() == "interrupted\n"
        assert server_pid(private) == pid
        user.kill()
    until(lambda: server_pid(private) is None)


def test_a_killed_server_comes_back_for_its_users(tmp_path):
    with PrivateRedis(tmp_path) as private:
        ask(private, "SET", "kept", "yes")
        pid = server_pid(private)
        os.kill(pid, signal.SIGKILL)
        until(lambda: server_pid(private) not in (None, pid))
        private.start()
        assert ask(private, "GET", "kept") == b"yes"


def test_the_last_user_stops_a_server_whose_keeper_was_killed(tmp_path):
    with PrivateRedis(tmp_path) as private:
        keeper = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(server_pid(private))])
        os.kill(int(keeper), signal.SIGKILL)
    assert server_pid(private) is None


@pytest.mark.parametrize("folder", ["deep/" * 40, "my project #1 (100%)?é"])
def test_a_folder_that_cannot_hold_a_socket_path_still_works(tmp_path, folder):
    root = tmp_path / folder
    root.mkdir(parents=True)
    with PrivateRedis(root) as private:
        assert ask(private, "PING")
        assert private.url != PrivateRedis(root.parent).url
    assert (root / ".stepwell" / "appendonlydir").is_dir()


def test_a_deleted_project_does_not_leave_its_server_running(tmp_path):
    root = tmp_path / ("deep" * 30)  # so that the socket is elsewhere, and survives
    root.mkdir()
    with PrivateRedis(root) as private:
        shutil.rmtree(root)
    until(lambda: server_pid(private) is None)


def test_a_missing_or_old_server_is_refused_with_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StepwellError, match=r"neither redis-server.*apt-get install redis-server"):
        PrivateRedis(tmp_path).start()
    old = tmp_path / "redis-server"
    old.write_text("#!/bin/sh\necho Redis server v=6.2.14 sha=0\n")
    old.chmod(0o700)
    with pytest.raises(StepwellError, match=r"version 6\.2, and Stepwell needs 7\.0.*brew install"):
        PrivateRedis(tmp_path).start()


def test_damaged_data_is_reported_and_left_alone(tmp_path):
    with PrivateRedis(tmp_path) as private:
        ask(private, "SET", "kept", "yes")
    [journal] = (tmp_path / ".stepwell" / "appendonlydir").glob("*.incr.aof")
    journal.write_bytes(b"damaged\r\n")
    with pytest.raises(StepwellError, match=r"redis\.log ends: .*append only file"):
        private.start()
    assert journal.read_bytes() == b"damaged\r\n"
