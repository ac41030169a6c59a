"""Stores one of every kind of record that came with format 2, in Redis and in SQL.

`python -m tests.formats.features.freezing` freezes them, with what a client reads of them.
"""

import json
import os
import sys
import tempfile
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from stepwell import Limits, StepwellError
from stepwell_broker.batches.unfinished import FileSubmit, begin_submit
from stepwell_broker.dispatcher.retention.release_files import release_files
from stepwell_broker.files.allowances import use_allowance
from stepwell_broker.history.expiry.trees import Expiry
from stepwell_broker.history.sql.tables import REVISION
from stepwell_broker.redis.formats import FORMAT
from tests.formats import records
from tests.formats.agents import FOR_EVER, FREEZING
from tests.formats.features import agents, tables
from tests.formats.features.reading import read_everything
from tests.formats.records import SUM
from tests.support.agents import call, plan
from tests.support.fleet import Fleet
from tests.support.history import History, at_point
from tests.support.postgres_server import PostgresServer
from tests.support.provider_server import Failure, ProviderServer, Raw
from tests.support.redis_server import RedisServer
from tests.support.sample_files import photo
from tests.support.waiting import PATIENCE, awaited_by, wait_for

FOLDER = Path(__file__).parent
# Stands for the project's folder, in the address of a file store.
PROJECT = "$PROJECT"
SETTINGS = """
retention = {retention}

[providers.local]
api = "openai-chat"
base_url = "{url}"
free = true
max_concurrency = 1
requests_per_minute = 1000
tokens_per_minute = 1_000_000
"""
ACME = {"tenant": "acme", "user_id": "ana", "tags": {"plan": "gold"}, "priority": "high"}
STAMP = plan(call("stamp"))
TOO_LITTLE = Limits(max_cost_micros=50)


def open_fleet(folder, redis, provider):
    settings = SETTINGS.format(retention=FOR_EVER, url=provider.url)
    return Fleet(folder, redis, agents.__name__, settings, namespace=records.NAMESPACE)


class Scene:
    def __init__(self, fleet, history):
        self.fleet, self.history, self.client, self.runs = fleet, history, history.client, {}
        self._cutoffs = []

    def submit(self, name, input, agent="desk", **options):
        self.runs[name] = self.client.submit(agent, input, **options)
        return self.runs[name]

    def finish(self, name, input, **options):
        (run := self.submit(name, input, **options)).result(PATIENCE)
        return run

    def move_runs_to_sql(self):
        client = self.client
        client.budgets.set("acme", 100_000)
        client.tenants.set("acme", weight=3, max_queued=100, budgets=["acme"])
        for _ in range(2):
            (expiring := client.submit("desk", STAMP, **ACME)).result(PATIENCE)
            self.history.move(expiring)
            self._cutoffs.append(self.fleet.store.read_clock())
            wait_for(lambda: self.fleet.store.read_clock() > self._cutoffs[-1] + 500)
        tree = plan(call("agent_desk", prompt=STAMP), call("pay", amount=7))
        moved = self.submit("moved", tree, files=[photo()], batch="may", **ACME)
        for actor in ("bo", "cy"):
            id = self.fleet.approvals(moved)[0].id
            client.approvals.approve(id, actor=actor, groups=["finance"])
        moved.result(PATIENCE)
        blocked = self.finish("moved and blocked", STAMP, limits=TOO_LITTLE, idempotency_key="k1")
        self.finish("erased", SUM, user_id="gone")
        self.history.move(moved, blocked, self.runs.pop("erased"))
        client.erase_user("gone", actor="privacy")
        self.finish("copied", SUM, batch="may", **ACME)
        self.history.copy()
        # Only a process with `history_url` takes acts to SQL.
        dispatcher = self.fleet.spawn(
            "stepwell", "dispatcher", env={"STEPWELL_HISTORY_URL": self.history.url}
        )
        store = self.fleet.store
        wait_for(lambda: not store.call("EXISTS", store.keys.acts), "the acts to be copied")
        dispatcher.stop()

    def finish_runs(self):
        client = self.client
        for turn in range(4):
            self.finish("summarized", f"Turn {turn}.", agent="forgetful", session_id="long", **ACME)
        self.finish("with files", STAMP, files=[photo("blue")], session_id="album", **ACME)
        said = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
        client.sessions.add("desk", "imported", said)
        self.finish("at a breaker", "Hello.", agent="unlucky")
        self.finish("resumed", STAMP, limits=TOO_LITTLE, session_id="again")

        client.schedules.set("often", "desk", SUM, every=0.1, budgets=["acme"], **ACME)
        wait_for(lambda: client.schedules.get("often", tenant="acme").last_runs, "a tick")
        client.schedules.pause("often", tenant="acme")
        client.schedules.set("seldom", "desk", SUM, every=FOR_EVER, overlap="queue")
        self.fleet.wait_until_at_rest()

    def leave_runs_waiting(self):
        fleet, client = self.fleet, self.client
        fleet.approvals(self.submit("asking", plan(call("ask_user", question="Red or blue?"))))
        for name in ("notifiable", "notified"):
            awaited_by(self.submit(name, plan(call("export", job=name)), **ACME), "notification")
        client.notify("early", {"url": "kept"}, "event-1", FOR_EVER, tenant="acme")
        awaited_by(self.submit("asleep", plan(call("nap"))), "sleep")
        self.submit("put off", SUM, start_at=datetime.now(UTC) + timedelta(seconds=FOR_EVER // 2))
        [payment] = fleet.approvals(self.submit("voted on", plan(call("pay", amount=9)), **ACME))
        client.approvals.approve(payment.id, actor="bo", groups=["finance"], reason="Fine.")
        client.budgets.set("spent", 50, when_spent="wait")
        awaited_by(self.submit("paused", STAMP, budgets=["spent"]), "budget")
        client.budgets.set("raised", 50, when_spent="wait")
        awaited_by(self.submit("woken", STAMP, budgets=["raised"]), "budget")
        self.submit("to be retried", "Hello.", "patient")
        wait_for(lambda: fleet.store.call("EXISTS", fleet.store.keys.delayed), "a delayed step")
        fleet.approvals(handed := self.submit("handed over", "Hi.", "triage", session_id="desk"))
        handed.steer("By email, please.")
        self.runs["fork"] = self.runs["with files"].fork(at="m1")
        fleet.approvals(self.runs["fork"])

    def leave_runs_under_way(self, provider):
        fleet, client = self.fleet, self.client
        fleet.wait_for_entries("ship", workflow := self.submit("workflow", {}, "orders"))
        fleet.approvals(workflow)
        awaited_by(workflow, "notification")
        fleet.wait_for_entries("geocode", self.submit("with a permit", plan(call("geocode"))))
        unpermitted = self.submit("without a permit", plan(call("geocode")))
        wait_for(lambda: unpermitted.status() == "waiting", "a wait for the permit")
        self.submit("with its own key", "Hello.", "own_key")
        provider.wait_for("slow")
        self.submit("behind its own key", "Hello.", "own_key")
        client.budgets.set("small", 1000)
        client.tenants.set("small", max_running=1, budgets=["small"])
        fleet.wait_for_entries("ship", self.submit("seated", plan(call("ship")), tenant="small"))
        self.submit("unseated", SUM, tenant="small")
        fleet.wait_for_entries("ship", self.submit("doomed", plan(call("ship")), user_id="leaving"))
        keys = fleet.keys
        wait_for(lambda: [key for key in keys() if "@" in key and "waiting" in key], "a waiter")

    def leave_work_queued(self):
        client, store = self.client, self.fleet.store
        client.notify("notified", {"url": "taken"}, "event-2", tenant="acme")
        self.runs["resume"] = self.runs["resumed"].resume(limits=Limits(max_cost_micros=500))
        for number, run in enumerate(client.submit_many("desk", [SUM] * 2, priority="low")):
            self.runs[f"in bulk {number}"] = run
        self.submit("in a batch", SUM, batch="may", idempotency_key="k2", **ACME)
        with suppress(StepwellError):
            client.erase_user("leaving", actor="privacy", timeout=0)
        client.budgets.set("raised", 1000)
        begin_submit(store, "digest", FileSubmit("may", "number"))
        use_allowance(store, "ana", 100, 1000, "acme")

    def leave_deletions_half_done(self):
        store = self.history.store

        def expire(cutoff):
            Expiry(store, (store.read_clock() - cutoff - 1) / 1000)()

        def die():
            raise InterruptedError

        expire(self._cutoffs[0])
        release_files(store)
        with at_point("history deleted", die), suppress(InterruptedError):
            expire(self._cutoffs[1])


def _freeze(folder, redis, provider):
    provider.script("slow", Raw([threading.Event()]))
    provider.script("down", Failure(503))
    with open_fleet(folder, redis, provider) as fleet:
        # Not left again, since that would wait for the runs to be deleted.
        history = History(fleet, f"sqlite:///{folder}/history.db").__enter__()
        # Tools' files go to a folder, and the client's to Redis.
        worker = fleet.start_worker(env={FREEZING: "1", "STEPWELL_FILES__URL": "objects"})
        scene = Scene(fleet, history)
        scene.move_runs_to_sql()
        scene.finish_runs()
        scene.leave_runs_waiting()
        scene.leave_runs_under_way(provider)
        worker.kill()
        scene.leave_work_queued()
        scene.leave_deletions_half_done()
        objects = sorted(folder.glob("objects/*/*"))
        frozen = {
            "runs": {name: run.id for name, run in scene.runs.items()},
            "revision": REVISION,
            "keys": records.dump(fleet.store),
            "rows": tables.dump_rows(history.url),
            "read": read_everything(history.client),
            "objects": {str(one.relative_to(folder)): one.read_text() for one in objects},
        }
    return json.loads(json.dumps(frozen).replace(str(folder), PROJECT))


def main():
    file = FOLDER / f"format_{FORMAT}.json"
    if file.exists():
        sys.exit(f"{file.name} exists. If that format was never released, delete the file first.")
    os.environ["LOGNAME"] = "operator"  # The audit log's actor.
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as redis,
        ProviderServer() as provider,
        PostgresServer() as postgres,
    ):
        records.write(file, _freeze(Path(folder), redis, provider))
        for url in (f"sqlite:///{folder}/empty.db", postgres.new_database("empty")):
            if not (schema := tables.schema_file(url, REVISION)).exists():
                schema.write_text(tables.schema_of_a_new(url))


if __name__ == "__main__":
    main()
