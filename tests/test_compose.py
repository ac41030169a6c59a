"""docker-compose.yml with no Docker engine: Compose reads it, and its commands run as processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest

from stepwell import Client
from tests.support.fleet import REPOSITORY
from tests.support.redis_server import free_port
from tests.support.waiting import PATIENCE, wait_for

BARE = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}


def compose_config(env_file):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]) or subprocess.call([*program, "version"]):
        pytest.skip("Docker Compose is not installed")
    command = [*program, "--env-file", env_file, "config", "--format", "json"]
    return subprocess.run(command, cwd=REPOSITORY, env=BARE, capture_output=True, text=True)


def read_services(folder, more_of_env=""):
    subprocess.run(["make", "-f", REPOSITORY / "Makefile", ".env"], cwd=folder, check=True)
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    with (folder / ".env").open("a") as env:
        env.write(more_of_env)
    read = compose_config(folder / ".env")
    assert read.returncode == 0, read.stderr
    return json.loads(read.stdout)["services"]


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return read_services(tmp_path_factory.mktemp("secrets"))


def test_there_is_no_default_password(tmp_path):
    (empty := tmp_path / ".env").touch()
    assert "run make .env" in compose_config(empty).stderr


def test_nothing_is_published_beyond_loopback_and_redis_not_at_all(services):
    published = {
        name: [port["host_ip"] for port in service["ports"]]
        for name, service in services.items()
        if "ports" in service
    }
    assert published == {"flower": ["127.0.0.1"], "server": ["127.0.0.1"]}


def test_workers_can_be_scaled_and_are_not_root(services):
    assert {"container_name", "user"}.isdisjoint(services["worker"])
    dockerfile = (REPOSITORY / services["worker"]["build"]["dockerfile"]).read_text()
    assert re.findall(r"^USER (\S+)", dockerfile, re.M)[-1] not in ("0", "root")


def test_redis_keeps_its_data_in_a_volume(services):
    mounts = {mount["target"]: mount["type"] for mount in services["redis"]["volumes"]}
    assert mounts["/data"] == "volume"


class Host:
    """Runs a service's own command and environment, with loopback ports in place of a network."""

    def __init__(self, services, folder, running, history_url):
        self._history_url = history_url
        self.ports = {port: str(free_port()) for port in ("6379", "5555", "8000")}
        self._services, self._folder, self._running = services, folder, running

    def here(self, text):
        text = text.replace("@redis:", "@127.0.0.1:").replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"\b(6379|5555|8000)\b", lambda port: self.ports[port[0]], text)

    def environment(self, name):
        env = {key: self.here(text) for key, text in self._services[name]["environment"].items()}
        return env | ({"STEPWELL_HISTORY_URL": self._history_url} if name != "redis" else {})

    def start(self, name, command=None, *more):
        service = self._services[name]
        mounts = {mount["target"]: mount["source"] for mount in service["volumes"]}
        program, *arguments = (
            mounts.get(word) or self.here(word) for word in command or service["command"]
        )
        path = f"{Path(sys.executable).parent}:{BARE['PATH']}"
        process = subprocess.Popen(
            [program, *(more if command else ()), *arguments, *(() if command else more)],
            cwd=mounts.get("/project", self._folder),
            env={"PATH": path} | self.environment(name),
        )
        self._running.enter_context(process)
        self._running.callback(process.kill)
        return process

    def is_healthy(self, name, *options):
        return (
            self.start(name, self._services[name]["healthcheck"]["test"][1:], *options).wait() == 0
        )


def test_its_commands_together_serve_a_run_and_stop_cleanly(services, tmp_path, postgres_server):
    with ExitStack() as running:
        host = Host(services, tmp_path, running, postgres_server.new_database("compose"))
        web = running.enter_context(httpx2.Client(trust_env=False, timeout=PATIENCE))
        host.start("redis", None, "--bind", "127.0.0.1", "--port", host.ports["6379"])
        wait_for(lambda: host.is_healthy("redis", "-p", host.ports["6379"]), "Redis's health")
        assert host.start("migrate").wait() == 0
        started = [host.start(name) for name in ("dispatcher", "worker", "flower", "server")]
        wait_for(lambda: host.is_healthy("server"), "the server's health")

        url = host.environment("worker")["STEPWELL_REDIS_URL"]
        client = running.enter_context(Client(url))
        token = {"Authorization": f"Bearer {host.environment('server')['STEPWELL_SERVER__TOKEN']}"}
        order = {"agent": "support", "input": "My lamp broke."}
        made = web.post(host.here("http://127.0.0.1:8000/v1/runs"), json=order, headers=token)
        assert "Shall I refund it?" in client.run(made.json()["id"]).result(PATIENCE).output

        def flower_says(**login):
            with suppress(httpx2.ConnectError):
                return web.get(host.here("http://127.0.0.1:5555/tasks"), **login).status_code

        login = tuple(host.environment("flower")["FLOWER_BASIC_AUTH"].split(":"))
        assert (wait_for(flower_says, "Flower"), flower_says(auth=login)) == (401, 200)
        refused = web.post(host.here("http://127.0.0.1:5555/api/task/revoke/none"), auth=login)
        assert (refused.status_code, "read" in refused.text.lower()) == (403, True)

        assert host.start("worker", ["stepwell", "doctor"]).wait() == 0
        for process in started:
            process.terminate()
        assert [process.wait(PATIENCE) for process in started] == [0, 0, 0, 0]


def test_the_replicated_profile_as_the_docs_switch_it_on_fails_over(tmp_path):
    page = (REPOSITORY / "docs/operations/failover.md").read_text()
    services = read_services(tmp_path, re.search(r"^```ini\n(.*?)^```", page, re.S | re.M)[1])
    names = ["redis", "replica-1", "replica-2", "sentinel-1", "sentinel-2", "sentinel-3"]
    assert not [name for name in names if "ports" in services[name]]
    ports = {name: free_port() for name in names}

    def here(text, name=None):
        text = text.replace("/etc/redis", str(REPOSITORY / "broker"))
        text = text.replace("redis 6379", f"localhost {ports['redis']}")
        text = re.sub(r"port 2?6379", f"port {ports.get(name)}\nbind 127.0.0.1", text)
        text = re.sub(r"sentinel-\d", lambda found: f"127.0.0.1:{ports[found[0]]}", text)
        return "localhost" if text in ports else text.replace("stepwell 3000\n", "stepwell 500\n")

    def start(name, *more):
        (folder := tmp_path / name).mkdir()
        env = {key: here(text, name) for key, text in services[name]["environment"].items()}
        command = [here(word).replace("$$", "$") for word in services[name]["command"]]
        process = subprocess.Popen([*command, *more], cwd=folder, env=BARE | env)
        running.enter_context(process)
        running.callback(process.kill)
        return process

    def ask(name, *command):
        env = BARE | {"REDISCLI_AUTH": services["redis"]["environment"]["REDISCLI_AUTH"]}
        command = ["redis-cli", "-p", str(ports[name]), *command]
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    def knows_all(name):
        return "slaves=2,sentinels=3" in ask(name, "info", "sentinel")

    with ExitStack() as running:
        master = start("redis", "--bind", "127.0.0.1", "--port", str(ports["redis"]))
        wait_for(lambda: "PONG" in ask("redis", "ping"), "the master")
        for name in names[1:3]:
            start(name)
        wait_for(lambda: ask("redis", "info").count("state=online") == 2, "the replicas")
        for name in names[3:]:
            start(name)
        wait_for(lambda: all(map(knows_all, names[3:])), "the Sentinels")
        url = here(services["worker"]["environment"]["STEPWELL_REDIS_URL"])
        client = running.enter_context(Client(url))
        run = client.submit("support", "My lamp broke.")

        master.kill()

        assert run.cancel()
        assert run.result(PATIENCE).status == "cancelled"
