"""Starting and stopping `stepwell serve`, its settings, and Redis going away under it."""

import asyncio
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from redis import ConnectionError, Redis

from stepwell import StepwellError
from stepwell.server import serve
from stepwell.server.access.tokens import Keyring
from stepwell_broker.redis.private.server import PrivateRedis
from stepwell_shared.settings import load_settings
from tests.server.deployment import TOKENS, Api, refusal
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for

SECRET = "a-secret-that-is-long-enough"
FROM_A_VARIABLE = '[server.tokens.ops]\nroles = ["read"]\nsecret_env = "OPS_TOKEN"\n'


def test_with_nothing_configured_it_is_private_makes_a_token_and_stops_cleanly(new_fleet):
    fleet = new_fleet(module=None)
    fleet.write("stepwell.toml", "")
    with Api(fleet) as api, ThreadPoolExecutor(1) as pool:
        server = psutil.Process(api.process.pid)
        private_redis = Redis.from_url(PrivateRedis(fleet.folder).url, retry=None)
        assert private_redis.ping()
        listening = [one for one in server.net_connections() if one.status == "LISTEN"]
        assert [one.laddr.ip for one in listening] == ["127.0.0.1"]
        token = re.search(r"Token: +(\S+)", api.process.log)[1]
        assert f"{api.url}/#token={token}" in api.process.log
        assert api.get("/v1/runs").status_code == 401

        api.headers["Authorization"] = f"Bearer {token}"
        assert api.read("/v1/me")["name"] == "admin"
        assert "Start one with" in refusal(api.get("/v1/agents/early"))[2]
        run = api.post("/v1/runs", json={"agent": "early", "input": "hi"}).headers["location"]
        with (
            api.raw_request(f"GET {run}/wait?timeout=300") as waiting,
            api.stream("GET", f"{run}/events") as following,
        ):
            wait_for(lambda: private_redis.info()["blocked_clients"] == 2, "both to block")
            stopped = pool.submit(api.process.stop)
            assert b'"outcome":null' in waiting.makefile("rb").read()
            assert following.read() == b""
        assert stopped.result() == 0
    assert not re.search("Traceback|ERROR", api.process.log), api.process.log
    with pytest.raises(ConnectionError):
        private_redis.ping()


def test_a_full_queue_and_an_outage_are_told_apart_and_both_pass(new_fleet, tmp_path):
    with RedisServer(tmp_path, "--appendfsync", "always", password="redis-password") as redis:
        fleet = new_fleet(redis=redis, module=None, settings=f"max_queued_runs = 1\n{TOKENS}")
        with Api(fleet, env={"STEPWELL_SERVER__TOKEN": SECRET}) as api:
            api.headers["Authorization"] = f"Bearer {SECRET}"
            run = api.submit("early")
            full = api.post("/v1/runs", json={"agent": "early", "input": "hi"})
            assert refusal(full)[:2] == (429, "LIMIT_EXCEEDED") and full.headers["retry-after"]

            with api.stream("GET", f"/v1/runs/{run.id}/events") as following:
                redis.kill()
                for path in ("/healthz", "/metrics", "/v1/fleet"):
                    status, code, message = refusal(api.get(path))
                    assert (status, code) == (503, "UNAVAILABLE")
                    assert "redis-password" not in message
                assert str(redis.port) not in api.get("/healthz").text
                redis.start()
                assert api.get("/healthz").status_code == 200
                api.post(f"/v1/runs/{run.id}/cancel")
                assert b"event: run.completed" in following.read()
            api.submit("early")
            assert not re.search(f"{SECRET}|redis-password|Token: ", api.process.log)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_PROJECT", str(tmp_path))
    return tmp_path / "stepwell.toml"


@pytest.mark.parametrize(
    ("written", "variables", "words"),
    [
        (FROM_A_VARIABLE, {}, "server.tokens.ops: OPS_TOKEN is not set"),
        (FROM_A_VARIABLE, {"OPS_TOKEN": "brief"}, "16 or more"),
        ("", {"STEPWELL_SERVER__TOKEN": "sixteen letters and spaces"}, "STEPWELL_SERVER__TOKEN"),
        (FROM_A_VARIABLE, {"OPS_TOKEN": SECRET, "STEPWELL_SERVER__TOKEN": SECRET}, "same secret"),
        (
            FROM_A_VARIABLE.replace("ops", "admin"),
            {"OPS_TOKEN": SECRET, "STEPWELL_SERVER__TOKEN": SECRET + "2"},
            "has this name",
        ),
        (FROM_A_VARIABLE.replace("read", "write"), {}, "'read', 'submit', 'approve', 'notify' or"),
        (FROM_A_VARIABLE.replace("secret_env", "secret"), {}, "Did you mean 'secret_env'?"),
        ("[server.tokens.ops]\nroles = []", {}, "exactly one of secret_env and sha256"),
        (f'[server.tokens.ops]\nroles = []\nsha256 = "{SECRET}"', {}, "server.tokens.ops.sha256"),
    ],
    ids=range(9),
)
def test_a_bad_token_stops_the_server_without_showing_its_secret(
    project, monkeypatch, written, variables, words
):
    project.write_text(written)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StepwellError, match="INVALID_CONFIG") as caught:
        serve("127.0.0.1", 0)
    assert words in caught.value.message
    assert not any(secret in caught.value.message for secret in (SECRET, *variables.values()))


def test_a_secret_is_read_from_its_variable_without_its_files_newline(project, monkeypatch):
    project.write_text(FROM_A_VARIABLE)
    monkeypatch.setenv("OPS_TOKEN", f"{SECRET}\r\n")
    caller = asyncio.run(Keyring(load_settings().server).identify(f"bearer {SECRET}"))
    assert (caller.name, caller.roles) == ("ops", ("read",))


def test_what_keeps_it_from_starting_is_named(project):
    project.write_text(f'redis_url = "redis://127.0.0.1:{free_port()}"')
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(StepwellError, match=r"already in use\. Choose another --port"),
    ):
        serve("127.0.0.1", taken.getsockname()[1])
    with pytest.raises(StepwellError, match="can't reach Redis"):
        serve("127.0.0.1", 0)
    with pytest.raises(StepwellError, match="Flower's URL"):
        serve("127.0.0.1", 0, "javascript:alert(1)")
