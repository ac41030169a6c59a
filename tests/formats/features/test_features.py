"""Every kind of record that came with format 2 must open whole, and its runs must go on."""

import ast
import inspect
import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import pytest

from stepwell import Client, Limits
from stepwell_broker.history.sql.tables import REVISION, metadata
from stepwell_broker.history.state import database_for
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.redis.keys import Keys
from stepwell_shared.machine.state import Run
from stepwell_shared.values import to_json
from tests.formats.agents import FOR_EVER
from tests.formats.features import tables
from tests.formats.features.freezing import ACME, FOLDER, PROJECT, STAMP, open_fleet
from tests.formats.features.reading import as_far_as, read_everything
from tests.formats.records import NAMESPACE, restore
from tests.support.agents import call, plan
from tests.support.provider_server import Reply
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for

each_format = pytest.mark.parametrize("format", range(2, FORMAT + 1))
each_database = pytest.mark.parametrize("database", ["sqlite", "postgresql"])


def frozen_in(format):
    return json.loads((FOLDER / f"format_{format}.json").read_text())


@pytest.fixture
def new_database(request, tmp_path):
    def make(kind):
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/history.db"
        return request.getfixturevalue("postgres_server").new_database(tmp_path.name.lower())

    return make


@contextmanager
def thawed(format, url, folder, provider):
    frozen = json.loads(json.dumps(frozen_in(format)).replace(PROJECT, str(folder)))
    for name, text in frozen["objects"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    tables.restore(url, frozen["revision"], frozen["rows"])
    with (
        RedisServer(folder) as redis,
        open_fleet(folder, redis, provider) as fleet,
        Client(redis.url, namespace=NAMESPACE, history_url=url) as client,
    ):
        restore(fleet.store, frozen["keys"])
        database_for(client._store.settings).migrate()
        runs = {name: client.run(id) for name, id in frozen["runs"].items()}
        yield SimpleNamespace(fleet=fleet, client=client, runs=runs, read=frozen["read"])


@each_database
def test_a_new_database_has_the_schema_that_is_frozen_for_its_revision(new_database, database):
    url = new_database(database)
    assert tables.schema_of_a_new(url) == tables.schema_file(url, REVISION).read_text()


@each_format
@each_database
def test_a_client_reads_all_that_it_did(format, database, new_database, tmp_path, provider):
    with thawed(format, new_database(database), tmp_path, provider) as thaw:
        assert as_far_as(thaw.read, read_everything(thaw.client)) == thaw.read


@each_format
def test_no_state_loses_a_field_when_it_is_written_again(format):
    hashes = [value for kind, value in frozen_in(format)["keys"].values() if kind == "hash"]
    fields = [pair for flat in hashes for pair in zip(flat[::2], flat[1::2], strict=True)]
    states = [text for name, text in fields if name.partition(":")[0] == "state"]
    assert len(states) > 30
    for text in states:
        assert json.loads(to_json(msgspec.json.decode(text, type=Run))) == json.loads(text)


@each_format
def test_the_runs_go_on(format, new_database, tmp_path, provider):
    provider.script("slow", Reply("ok"))
    with thawed(format, url := new_database("sqlite"), tmp_path, provider) as thaw:
        fleet, client, runs = thaw.fleet, thaw.client, thaw.runs
        doomed = runs.pop("doomed")
        fleet.start_worker(
            env={"STEPWELL_HISTORY_URL": url, "STEPWELL_HISTORY_RETENTION": str(FOR_EVER)}
        )
        settle_what_waits(fleet, client, runs)
        outcomes = {name: run.result(PATIENCE) for name, run in runs.items()}

        assert {name: one.status for name, one in outcomes.items() if one.error} == {
            "asleep": "cancelled",
            "put off": "cancelled",
            "to be retried": "cancelled",
            "at a breaker": "failed",
            "moved and blocked": "blocked",
            "resumed": "blocked",
            "seated": "outcome_unknown",
        }
        said = {
            "asking": "Blue.",
            "notifiable": "late",
            "notified": "taken",
            "takes the kept": "kept",
            "voted on": "paid 9",
            "handed over": "By email, please.",
            "without a permit": "found",
            "behind its own key": "ok",
            "next turn": "Shorter still.",
        }
        assert [name for name in said if said[name] not in outcomes[name].output] == []
        assert outcomes["workflow"].output == ["shipped", "refund of 5 done for None", "delivered"]

        def makers_of(write):
            ids = [entry["run_id"] for entry in fleet.ledger(write)]
            return sorted(name for name, run in runs.items() for id in ids if id == run.id)

        assert (fleet.ledger("ship"), makers_of("export")) == ([], ["takes the kept"])
        assert makers_of("stamp") == ["fork", "paused", "resume", "resume from SQL", "woken"]
        assert {one.reserved_micros for one in client.budgets.list()} == {0}
        assert client.batches.get("may", tenant="acme").counts["succeeded"] == 3
        owed = {"acts", "erasures", "leaving-history", "uncopied", "unowned-blobs"}
        wait_for(lambda: not owed & fleet.keys(), "all that is owed to be done")
        assert doomed.id not in [one.id for one in client.runs.list()]
        assert "Traceback" not in fleet.logs


def settle_what_waits(fleet, client, runs):
    approvals = client.approvals

    def pending(name, kind):
        return wait_for(lambda: list(approvals.list(runs[name].id, kind=kind)), kind)[0].id

    approvals.answer(pending("asking", "question"), actor="ana", answer="Blue.")
    approvals.answer(pending("handed over", "question"), actor="ana", answer="March.")
    approvals.approve(pending("voted on", "approval"), actor="cy", groups=["finance"])
    approvals.approve(pending("fork", "approval"), actor="ana")
    approvals.approve(pending("workflow", "approval"), actor="ana")
    approvals.resolve(pending("workflow", "doubt"), actor="ana", action="result", result="shipped")
    client.notify("orders", "delivered")
    client.notify("notifiable", {"url": "late"}, tenant="acme")
    assert client.notify("early", {"url": "kept"}, "event-1", tenant="acme").duplicate
    runs["takes the kept"] = client.submit("desk", plan(call("export", job="early")), **ACME)
    runs["next turn"] = client.submit("forgetful", "And now?", session_id="long", **ACME)
    client.budgets.set("spent", 1000)
    assert all(runs[name].cancel() for name in ("asleep", "put off", "to be retried"))
    blocked = runs["moved and blocked"]
    assert client.submit("desk", STAMP, idempotency_key="k1").id == blocked.id
    runs["resume from SQL"] = blocked.resume(limits=Limits(max_cost_micros=500))


# Prefixes and a channel, and what only live processes tell each other.
NOT_FROZEN = {"celery", "replication", "inbox", "resend_marks", "shortfall"}
NOT_FROZEN |= {"session_import", "unsaved_turn", "watchers", "worker", "workers"}


def kinds_of_keys():
    """Yield the name of each member of `Keys` that spells a key, and the parts of its f-string."""
    [definition] = ast.parse(inspect.getsource(Keys)).body
    for method in (one for one in definition.body if isinstance(one, ast.FunctionDef)):
        for statement in method.body:
            match statement:
                case ast.Assign([ast.Attribute(attr=name)], ast.JoinedStr(parts)):
                    yield name, parts
                case ast.Return(ast.JoinedStr(parts) | ast.BinOp(ast.JoinedStr(parts))):
                    yield method.name, parts


def test_the_newest_sample_has_every_table_and_every_kind_of_key():
    frozen = frozen_in(FORMAT)
    assert set(metadata.tables) <= {name.split()[0] for name in frozen["rows"]}
    older_kinds = json.loads((FOLDER.parent / f"format_{FORMAT}.json").read_text())["keys"]
    keys, missing = [*frozen["keys"], *older_kinds], set()
    for name, parts in kinds_of_keys():
        texts = (re.escape(one.value) if isinstance(one, ast.Constant) else ".*" for one in parts)
        if not any(map(re.compile("".join(texts)).fullmatch, keys)):
            missing.add(name)
    assert missing - NOT_FROZEN == set()
