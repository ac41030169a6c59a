"""Connections without a token, at a server that may open few files."""

import socket
from contextlib import ExitStack, suppress

import pytest

from tests.server.deployment import TOKENS, Api
from tests.support.waiting import PATIENCE, wait_for

FILES, MOST = 128, 40
CRAMPED = f"""
import resource
from stepwell.server import connections
resource.setrlimit(resource.RLIMIT_NOFILE, ({FILES}, {FILES}))
connections.ANONYMOUS_TIMEOUT = {{timeout}}
from stepwell.server import serve
from stepwell_workers.telemetry.logs import configure_logging
configure_logging()
serve("127.0.0.1", 0)
"""
IDLE = {
    "silent": b"",
    "slow head": b"GET /v1/runs HTTP/1.1\r\nHost: a\r\nX-Slow: ",
    "slow body": b"POST /v1/runs HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n{",
    "after a 401": b"GET /v1/runs HTTP/1.1\r\nHost: a\r\n\r\nGET /",
    "after a probe": b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nGET /",
}
WRONG = [
    b"nonsense\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(new_fleet, stack):
    def start(timeout):
        fleet = new_fleet(module=None, settings=TOKENS)
        fleet.write("cramped.py", CRAMPED.format(timeout=timeout))
        return stack.enter_context(Api(fleet, command=["cramped"]))

    return start


def connect(api, stack, sent):
    address = (api.base_url.host, api.base_url.port)
    connection = stack.enter_context(socket.create_connection(address, PATIENCE))
    connection.sendall(sent)
    return connection


def follow(api, stack, run):
    follower = stack.enter_context(api.raw_request(f"GET /v1/runs/{run.id}/events"))
    assert follower.recv(4096).startswith(b"HTTP/1.1 200")
    return follower


def hears_the_end(follower):
    return any(b"run.completed" in line for line in follower.makefile("rb"))


def is_closed_though_it_drips(connection):
    connection.settimeout(0.01)
    with suppress(TimeoutError):
        try:
            connection.sendall(b"a")
            return not connection.recv(65536)
        except ConnectionError:
            return True
    return False


def test_idle_connections_give_way_to_a_token_and_leave_little_in_the_log(start, stack):
    api = start(timeout=3600)
    run = api.submit("early")
    follower = follow(api, stack, run)
    for sent in [*IDLE.values(), *WRONG] * (FILES // 4):
        connect(api, stack, sent)
    with api.raw_request(f"POST /v1/runs/{run.id}/cancel") as latecomer:
        assert latecomer.recv(4096).startswith(b"HTTP/1.1 20")
    assert hears_the_end(follower)
    log = api.process.log
    assert log.count("Invalid HTTP request") == 1 and len(log.splitlines()) < 15, log


def test_a_broken_body_without_a_token_leaves_no_traceback_each_time(start, stack):
    api = start(timeout=3600)
    broken = b" /v1/runs HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"
    for before in [b"POST", b"HEAD", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nPOST"] * 5:
        with suppress(ConnectionError):
            connect(api, stack, before + broken).makefile("rb").read()
    api.submit("early")
    assert "Traceback" not in api.process.log


def test_a_connection_without_a_token_runs_out_of_time_and_a_follower_does_not(start, stack):
    api = start(timeout=0.5)
    run = api.submit("early")
    follower = follow(api, stack, run)
    idle = {name: connect(api, stack, sent) for name, sent in IDLE.items()}
    assert idle.pop("silent").recv(1) == b""
    for name, connection in idle.items():
        wait_for(lambda one=connection: is_closed_though_it_drips(one), f"the end of {name!r}")
    run.cancel()
    assert hears_the_end(follower)


def test_when_tokens_hold_every_connection_the_next_waits_and_none_is_cut(start, stack):
    api = start(timeout=3600)
    run = api.fleet.submit("early")
    first, *others = [follow(api, stack, run) for _ in range(MOST)]
    waiting = stack.enter_context(api.raw_request("GET /v1/me"))
    wait_for(lambda: f"All {MOST} connections are in use" in api.process.log, "the warning")
    first.close()
    assert waiting.recv(4096).startswith(b"HTTP/1.1 200")
    run.cancel()
    assert all(map(hears_the_end, others))
    assert "Too many open files" not in api.process.log
