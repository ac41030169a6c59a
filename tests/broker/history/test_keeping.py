"""Workers that copy by themselves, and what an operator does and sees."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from stepwell import Client, File, StepwellError
from stepwell_broker.history.state import read_backlog
from stepwell_shared.settings import load_settings
from tests.cli.shell import as_json, refusal, stepwell
from tests.formats.records import FOLDER, open_fleet, restore
from tests.support.agents import agent
from tests.support.history import History
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for

clerk = agent("clerk")


def has_left(fleet, run):
    return not fleet.store.call("EXISTS", fleet.store.keys.run(run.id))


def test_a_database_that_is_away_stops_no_run_and_loses_nothing(new_fleet, postgres_server):
    url = postgres_server.new_database("away").replace("test@", "test:hunter2-secret@")
    fleet = new_fleet(settings=f'history_url = "{url}"\nhot_retention = 0\nretention = 0.1')
    fleet.start_workers()

    def error():
        return ((backlog := read_backlog(fleet.store)) and backlog.error) or ""

    def finished():
        run = client.submit("clerk", "go")
        assert run.result(PATIENCE).status == "succeeded"
        return run

    with Client(fleet.redis.url, namespace=fleet.namespace, history_url=url) as client:
        first = finished()
        wait_for(lambda: "stepwell history migrate" in error(), "a word of the missing tables")
        assert as_json(fleet.folder, "history", "migrate")["changed"]
        assert "up to date" in stepwell(fleet.folder, "history", "migrate").output
        wait_for(lambda: has_left(fleet, first), "a move")

        with postgres_server.away():
            second = finished()
            wait_for(lambda: "can't use the history database" in error(), "a word of the outage")
            report = stepwell(fleet.folder, "doctor", status=1).output
            assert "1 finished tree to copy" in " ".join(report.split())
            assert (second.status(), [*client.runs.list(status="queued")]) == ("succeeded", [])
            with pytest.raises(StepwellError, match="UNAVAILABLE") as raised:
                first.status()

        wait_for(lambda: has_left(fleet, second) and not error(), "the backlog to go")
        assert [one.id for one in client.runs.list()] == [second.id, first.id]
    assert "hunter2" not in f"{report} {raised.value} {fleet.logs}"


def test_a_database_that_is_full_loses_nothing(new_fleet, postgres_server):
    fleet = new_fleet()
    fleet.start_workers()
    with History(fleet, postgres_server.new_database("full_up")) as history:
        with history.database.writing() as connection:
            # At the last table that a copy writes, so that all before it must be taken back.
            connection.exec_driver_sql(
                "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$"
                "BEGIN RAISE disk_full; END $$; CREATE TRIGGER no_room BEFORE INSERT "
                "ON stepwell_daily_costs EXECUTE FUNCTION no_room()"
            )
        history.retired(run := history.run("clerk"))
        history.make_due(run)
        with pytest.raises(StepwellError, match=r"UNAVAILABLE.*disk_full"):
            history.copy_now()
        assert history.query("SELECT id FROM stepwell_runs") == [] and not has_left(fleet, run)
        with history.database.writing() as connection:
            connection.exec_driver_sql("DROP FUNCTION no_room CASCADE")
        history.move(run)
        assert (run.status(), history.client.costs.report()[0].runs) == ("succeeded", 1)


def test_a_file_in_an_object_store_stays_until_its_run_leaves_the_history(new_fleet, tmp_path):
    url, files = f"sqlite:///{tmp_path}/history.db", tmp_path / "files"
    files.mkdir()
    settings = f'history_url = "{url}"\nhot_retention = 0\n[files]\nurl = "{files}"'
    fleet = new_fleet(settings=settings)
    fleet.start_workers()
    note, env = File(b"Keep me.", "note.txt"), {"STEPWELL_PROJECT": str(fleet.folder)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*env.popitem())
        client = Client()
    with client:
        run = client.submit("clerk", "go", files=[note])
        wait_for(lambda: f"files:{run.id}" not in set(fleet.keys()), "a move")
        assert run.file(note.id).data == b"Keep me."

        fleet.start_workers(env={"STEPWELL_HISTORY_RETENTION": "0.1"})
        wait_for(lambda: not any(one.is_file() for one in files.rglob("*")), "the file to go")
        assert [*client.runs.list()] == []


def test_the_first_release_s_runs_are_copied_and_outlive_redis_s_data(tmp_path):
    frozen = json.loads((FOLDER / "format_1.json").read_text())
    with RedisServer(tmp_path) as redis, open_fleet(tmp_path, redis) as fleet:
        restore(fleet.store, frozen["keys"])
        history = History(fleet, f"sqlite:///{tmp_path}/history.db")
        with closing(history.client) as client:
            run = client.run(frozen["runs"]["finished"])
            before = run.inspect(), [*run.events()]
            history.copy_now()
            redis.raw.flushall()

            assert (run.inspect(), [*run.events()]) == before
            assert history.query("SELECT sum(cost_micros) FROM stepwell_costs") == [(20,)]
            history.copy_now()
            later = client.submit("clerk", "go")
            assert [one.id for one in client.runs.list()] == [later.id, run.id]


def test_history_is_switched_and_stopped_only_on_purpose(new_fleet):
    fleet, env = new_fleet(), {"STEPWELL_HISTORY_URL": "sqlite:///.stepwell/history.db"}
    assert "Add history_url" in refusal(fleet.folder, "history", "migrate")
    stepwell(fleet.folder, "history", "switch", env=env)
    assert (fleet.folder / ".stepwell/.gitignore").exists() and read_backlog(fleet.store)
    assert "still set" in refusal(fleet.folder, "history", "stop", env=env)
    fleet.store.call("ZADD", fleet.store.keys.acts, 1, "an act")
    assert as_json(fleet.folder, "history", "stop") == {"uncopied": 0, "uncopied_acts": 1}
    assert read_backlog(fleet.store) is None


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@h/d", "postgresql://u:hunter2@x@h/d", "sqlite:///:memory:", "h.db"]
)
def test_an_address_that_won_t_do_is_refused_and_not_quoted(url, tmp_path):
    (tmp_path / "stepwell.toml").write_text(f'history_url = "{url}"')
    with pytest.raises(StepwellError, match="history_url: write it as") as raised:
        load_settings(tmp_path)
    assert "hunter2" not in str(raised.value)


def test_neither_a_producer_nor_a_worker_imports_sqlalchemy_unasked():
    imports = "import sys, stepwell.client.awaiting.client, stepwell_workers.runtime.engine"
    subprocess.run(
        [sys.executable, "-c", f"{imports}; assert 'sqlalchemy' not in sys.modules"], check=True
    )
