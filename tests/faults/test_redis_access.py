"""The ways to log in to Redis, the rights that it takes, and the replies that refuse a worker."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from stepwell import AsyncClient, Client, Context, Memory, StepwellError, define_tool
from stepwell_broker.queue.celery_app import make_app
from stepwell_broker.redis.health.rights import USES, lacking, missing_rights, require_rights
from stepwell_broker.redis.store import Store
from stepwell_shared.settings import Settings
from tests.cli.project.test_doctor import findings, says
from tests.faults.test_redis import certificate
from tests.support.agents import agent, call, plan
from tests.support.desk import Desk, answer
from tests.support.fleet import QUICK, REPOSITORY
from tests.support.ledger import hold, record
from tests.support.lua import BROKER, FILES
from tests.support.redis_server import RedisServer, free_port
from tests.support.replicated_redis import Sentinel
from tests.support.waiting import PATIENCE, wait_for

PASSWORD = "correct-horse-7"


@define_tool(effects="write", needs_approval=True, max_call_cost_micros=5, timeout=120)
def refund(ctx: Context) -> str:
    """Refund, and return when the test says so."""
    record("refund", ctx)
    hold(ctx.run_id)
    return "refunded"


clerk = agent("clerk", tools=[refund])
manager = agent("manager", agents=["clerk"], stream=True, memory=Memory(max_session_messages=20))


def least_rights(server):
    """Make the user that the docs give, and return its URL."""
    page = (REPOSITORY / "docs/operations/deploying.md").read_text()
    rule = re.search(r"^ACL SETUSER[^`]+", page, re.MULTILINE)[0]
    server.raw.execute_command(*rule.replace("PASSWORD", PASSWORD).split())
    return f"redis://stepwell:{PASSWORD}@127.0.0.1:{server.port}/0"


def start_a_refund(fleet, agent="clerk", input=None, **options):
    fleet.client.budgets.set("acme", 1000)
    run = fleet.submit(agent, input or plan(call("refund")), budgets=["acme"], **options)
    [approval] = fleet.approvals(run)
    fleet.client.approvals.approve(approval.id, actor="ana")
    fleet.wait_for_entries("refund", approval.run_id)
    return run, approval.run_id


def test_real_work_is_denied_nothing_under_the_rule_in_the_docs(new_fleet, own_redis):
    own_redis.url = least_rights(own_redis)
    fleet = new_fleet(redis=own_redis, namespace="stepwell", settings="retention = 3")
    worker, client = fleet.start_worker(), fleet.client
    order = plan(call("agent_clerk", prompt=plan(call("refund"))))
    run, child = start_a_refund(fleet, "manager", order, session_id="s", idempotency_key="k")
    assert run.inspect().children and list(client.runs.list()) and list(client.budgets.list())
    assert list(client.approvals.list(run.id, "clerk")) == []
    with make_app(own_redis.url, fleet.store.settings) as app:
        wait_for(lambda: app.control.ping(limit=1), "the worker to answer remote control")
        with app.connection() as connection:
            app.events.Receiver(connection, {}).capture(limit=1, timeout=PATIENCE)
    fleet.release(child)

    assert run.result(PATIENCE).status == "succeeded"
    assert list(client.sessions.list("manager")) and list(client.sessions.messages("manager", "s"))
    assert client.sessions.delete("manager", "s")
    wait_for(lambda: not list(client.runs.list()), "the runs to be purged")
    assert worker.stop() == 0
    # redis-py offers its version as it connects, and doesn't mind a refusal.
    assert {entry["object"] for entry in own_redis.raw.acl_log(100)} <= {"client|setinfo"}


def test_each_command_in_the_source_is_one_that_start_up_checks(redis_server):
    sources = [*FILES.values(), *(file.read_text() for file in BROKER.rglob("*.py"))]
    words = {word.lower() for text in sources for word in re.findall(r"['\"]([A-Z]+)['\"]", text)}
    commands = {name.decode() for name in redis_server.raw.execute_command("COMMAND LIST")}
    # Only doctor sends CONFIG, and does without. SHUTDOWN is for the private Redis.
    assert words & commands - USES.keys() == {"config", "shutdown"}


@pytest.mark.parametrize(
    ("change", "missing"),
    [
        ("-xadd -info", ["+info", "+xadd"]),
        ("resetkeys ~other:*", ["~stepwell:*"]),
        ("resetchannels &stepwell:*", ["&stepwell:celery:/0.celeryev/*"]),
    ],
)
def test_a_missing_right_is_named(redis_server, change, missing):
    url = least_rights(redis_server)
    try:
        with closing(Store(Settings(replicas=1), url)) as store:
            assert missing_rights(store) == []
            redis_server.raw.execute_command("ACL", "SETUSER", "stepwell", *change.split())
            assert set(missing) <= set(missing_rights(store))
            assert len(missing_rights(store)) <= 5
            # The cure is pasted into a shell.
            assert not re.search(r" [~&]", lacking(store, missing_rights(store))[1])
    finally:
        redis_server.raw.acl_deluser("stepwell")


def test_without_info_no_worker_starts_and_no_submit_passes_the_memory_limit(new_fleet, own_redis):
    own_redis.url = least_rights(own_redis)
    own_redis.raw.execute_command("ACL", "SETUSER", "stepwell", "-info")
    fleet = new_fleet(redis=own_redis, namespace="stepwell")
    worker = fleet.fork()

    with pytest.raises(StepwellError, match=r"\+info"):
        fleet.submit("clerk")
    assert says(findings(fleet.folder, "problem", status=1), "ACL SETUSER stepwell +info")
    assert worker.process.wait() == 1 and "ACL SETUSER stepwell +info" in worker.log


def test_no_refusal_ends_a_worker_or_loses_a_write_s_result(new_fleet, tmp_path):
    with RedisServer(tmp_path) as server:
        server.url, raw = least_rights(server), server.raw
        # Refusals in a row may leave no moment to renew a lease, whose loss is another test's.
        fleet = new_fleet(redis=server, namespace="stepwell", timing=QUICK | {"lease": 30})
        worker = fleet.start_worker()
        nowhere, master = f"REPLICAOF 127.0.0.1 {free_port()}", "REPLICAOF NO ONE"
        refusals = {
            "READONLY": (nowhere, master),
            "MASTERDOWN": (f"CONFIG SET replica-serve-stale-data no; {nowhere}", master),
            "NOREPLICAS": [f"CONFIG SET min-replicas-to-write {count}" for count in (1, 0)],
            "NOPERM": [f"ACL SETUSER stepwell {s}evalsha {s}blmpop {s}publish" for s in "-+"],
            "WRONGPASS": [f"ACL SETUSER stepwell {state}" for state in ("off", "on")],
        }

        def reasons():
            return re.findall(r"(?:The dispatcher is waiting|No steps can be taken).*", worker.log)

        runs = [start_a_refund(fleet)[0] for _ in refusals]
        for run, (code, (harm, heal)) in zip(runs, refusals.items(), strict=True):
            for command in harm.split(";"):
                raw.execute_command(*command.split())
            raw.client_kill_filter(user="stepwell")
            fleet.release(run.id)

            def refused(code=code):
                return raw.info("errorstats").get(f"errorstat_{code}", {"count": 0})["count"]

            enough = refused() + 15
            wait_for(lambda enough=enough, refused=refused: refused() > enough, code)
            words = {"WRONGPASS": "refused the password"}.get(code, code)
            wait_for(lambda words=words: any(words in one for one in reasons()), words)
            raw.execute_command(*heal.split())
            wait_for(lambda: "blmpop" in [one["cmd"] for one in raw.client_list()], "the worker")

        assert {run.result(PATIENCE).output for run in runs} == {'["refunded"]'}
        assert len(fleet.ledger("refund")) == len(runs)
        assert "Traceback" not in worker.log
        assert len(reasons()) == len(set(reasons()))


def test_a_commit_outlasts_a_denial_inside_its_script(new_fleet, own_redis):
    own_redis.url, raw = least_rights(own_redis), own_redis.raw
    desk = Desk(new_fleet(redis=own_redis, namespace="stepwell", module=None))
    require_rights(desk.store)
    [run], lease = desk.submit(), desk.claim()
    raw.execute_command("ACL", "SETUSER", "stepwell", "resetkeys")
    with ThreadPoolExecutor(1) as threads:
        finished = threads.submit(answer, lease)
        wait_for(lambda: any(one["context"] == "lua" for one in raw.acl_log()), "a denial")
        raw.execute_command("ACL", "SETUSER", "stepwell", "~stepwell:*")
        finished.result()
    assert run.result(PATIENCE).output == "ok"


def reaches_redis_in_every_way(url):
    async def read(run):
        async with AsyncClient(url) as client:
            return await client.run(run.id).result(PATIENCE)

    with Client(url) as client, make_app(url, Settings()) as app:
        run = client.submit("clerk", "go")
        run.cancel()
        assert run.result(PATIENCE) == asyncio.run(read(run))
        app.send_task("stepwell.submit", ("clerk", "go"))
        with app.connection() as connection:
            assert connection.default_channel._size("stepwell") >= 2
            assert PASSWORD not in f"{dict(app.conf)} {connection.info()}"


@pytest.fixture
def tls(tmp_path):
    ours, key = certificate(tmp_path, "a")
    files = f"tls-cert-file {ours}\ntls-key-file {key}\ntls-ca-cert-file {ours}\n"
    return f"{files}tls-auth-clients no\ntls-replication yes\n", f"ssl_ca_certs={ours}"


def test_celery_takes_whatever_url_redis_py_does(tmp_path, tls):
    (config, trust), port = tls, free_port()
    config += f"tls-port {port}\nuser app on >{PASSWORD} ~* &* +@all\n"
    with RedisServer(tmp_path, password=PASSWORD, config=config) as server:
        for url in (
            f"redis://127.0.0.1:{server.port}?password={PASSWORD}&db=2&protocol=3",
            f"redis://app:{PASSWORD}@127.0.0.1:{server.port}/3?decode_responses=true&socket_timeout=1",
            f"rediss://:{PASSWORD}@localhost:{port}/4?{trust}&ssl_check_hostname=false",
        ):
            reaches_redis_in_every_way(url)


def test_sentinels_are_reached_over_tls_and_with_a_password_of_their_own(tmp_path, tls):
    (config, trust), (master, replica, sentinel) = tls, (free_port() for _ in range(3))
    with ExitStack() as running:
        for port, role in ((master, ""), (replica, f"replicaof 127.0.0.1 {master}\n")):
            (folder := tmp_path / str(port)).mkdir()
            own = f"tls-port {port}\nmasterauth {PASSWORD}\nrepl-diskless-sync-delay 0\n{role}"
            node = RedisServer(folder, password=PASSWORD, config=config + own)
            running.enter_context(node)
        wait_for(lambda: node.raw.info("replication")["master_link_status"] == "up", "the replica")
        config += f"bind 127.0.0.1\ntls-port {sentinel}\n"
        config += f"sentinel monitor main 127.0.0.1 {master} 1\n"
        config += f"sentinel auth-pass main {PASSWORD}\n"
        running.enter_context(Sentinel(tmp_path / "sentinel", config, password="their-own"))
        dead_and_live = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel}"
        url = f"rediss+sentinel://:{PASSWORD}@{dead_and_live}/main/1?{trust}"

        with (
            Client(url) as client,
            pytest.raises(StepwellError, match="sentinel_password") as error,
        ):
            client.submit("clerk", "go")
        assert PASSWORD not in str(error.value)
        reaches_redis_in_every_way(f"{url}&sentinel_password=their-own")


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("redis+sentinel://:hunter2@one:26379", "host:port,host:port/service"),
        ("redis+sentinel://:hunter2@one:x,two/main", "host:port,host:port/service"),
        ("redis+sentinel://:hunter2@one/main/zero", "host:port,host:port/service"),
        ("redis://:hunter2@one?pasword=hunter2", "no option 'pasword'"),
    ],
)
def test_a_broken_url_gets_its_cure_and_is_not_quoted(url, cure):
    with pytest.raises(StepwellError, match=cure) as error:
        Client(url)
    assert "hunter2" not in str(error.value)
