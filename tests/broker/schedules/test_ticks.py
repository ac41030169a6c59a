"""One run for each tick, and runs that start later. Only these tests fire the ticks."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from stepwell import Limits, StepwellError
from stepwell_broker.dispatcher.fire_schedules import fire_schedules
from stepwell_broker.registry.catalogue import Catalogue, publish_agents
from stepwell_broker.runs.records import read_run
from stepwell_broker.schedules import changes
from tests.support.agents import agent
from tests.support.keyspace import Keyspace
from tests.support.waiting import PATIENCE, wait_for

HOUR = 3_600_000

clerk = agent("clerk")


@pytest.fixture
def idle(new_fleet):
    """No worker serves it, so its runs stay live."""
    return new_fleet(settings="max_queued_runs = 5")


def set_back(fleet, name, hours):
    """As if so many hours had passed."""
    key, raw = fleet.store.keys.schedule(name), fleet.redis.raw
    due = raw.hincrby(key, "next", -hours * HOUR)
    raw.zadd(fleet.store.keys.due_schedules, {key: due}, xx=True)


def tick(fleet, name="report", hours=1):
    set_back(fleet, name, hours)
    fire_schedules(fleet.store)


def queued_steps(fleet):
    ready = Keyspace(fleet.store, fleet.redis.raw).ready()
    return {one.removesuffix(":m1") for one in ready if one.endswith(":m1")}


def test_dispatchers_that_race_start_one_run_for_all_the_ticks_of_an_outage(idle):
    first = idle.client.schedules.set("report", "clerk", "go", every=3600, overlap="allow")
    set_back(idle, "report", 30)
    key, now = idle.store.keys.schedule("report"), idle.store.read_clock()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: changes.fire_tick(idle.store, key, now), range(8)))

    [run] = idle.client.runs.list()
    schedule = idle.client.schedules.get("report")
    [last] = schedule.last_runs
    assert (last.id, last.status, run.schedule) == (run.id, "queued", "report")
    assert last.at == first.next_times[0] - timedelta(hours=30)
    assert schedule.next_times == first.next_times


@pytest.mark.parametrize(
    ("overlap", "runs", "ready", "skipped"),
    [("skip", 1, 1, 2), ("queue", 3, 1, 0), ("allow", 3, 3, 0)],
)
def test_a_tick_under_a_live_run_follows_overlap(idle, overlap, runs, ready, skipped):
    idle.client.schedules.set("report", "clerk", "go", every=3600, overlap=overlap)

    for _ in range(3):
        tick(idle)

    schedule = idle.client.schedules.get("report")
    assert (len(schedule.last_runs), len(queued_steps(idle)), schedule.skipped) == (
        runs,
        ready,
        skipped,
    )


def test_queued_runs_go_in_order_and_a_line_has_an_end(idle, monkeypatch):
    monkeypatch.setattr(changes, "MOST_IN_LINE", 3)
    idle.client.schedules.set("report", "clerk", "go", every=3600, overlap="queue")
    for _ in range(4):
        tick(idle)
    third, second, first = (one.id for one in idle.client.schedules.get("report").last_runs)

    idle.client.run(second).cancel()
    assert queued_steps(idle) == {first}
    assert idle.client.schedules.delete("report")
    idle.client.run(first).cancel()

    assert queued_steps(idle) == {third}
    idle.client.run(third).cancel()
    assert "schedule" not in " ".join(idle.keys())


def test_setting_it_again_keeps_its_tick_and_its_pause(idle):
    schedules = idle.client.schedules
    first = schedules.set("report", "clerk", "go", every=3600)
    assert schedules.set("report", "clerk", "new", every=3600.0).next_times == first.next_times
    assert schedules.set("report", "clerk", "new", every=60).next_times[0] < first.next_times[0]

    assert schedules.pause("report").next_times == []
    assert schedules.set("report", "clerk", "newer", every=3600).paused
    tick(idle, hours=5)
    resumed = schedules.resume("report")
    fire_schedules(idle.store)

    assert not list(idle.client.runs.list()) and resumed.next_times[0] > datetime.now(UTC)
    assert schedules.resume("report") == resumed == next(schedules.list())


def test_a_tick_that_finds_no_room_stays_due_and_holds_up_no_other_job(idle, caplog):
    idle.client.schedules.set("report", "clerk", "go", every=3600)
    backlog = idle.client.submit_many("clerk", ["go"] * 5)

    tick(idle)

    overdue = idle.client.schedules.get("report")
    assert not overdue.last_runs and overdue.next_times[0] <= datetime.now(UTC)
    assert "max_queued_runs" in caplog.text
    backlog[0].cancel()
    wait_for(lambda: fire_schedules(idle.store) or idle.client.schedules.get("report").last_runs)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"headers": {"a": "b"}}, "headers: a schedule would keep them"),
        ({"idempotency_key": "k"}, "idempotency_key: every tick"),
        ({"start_at": datetime.now(UTC)}, "start_at: a schedule's runs"),
        ({"overlap": "never"}, "overlap: give"),
        ({"time_zone": "UTC"}, "Did you mean 'timezone'"),
        ({"budgets": ["none"]}, "NOT_FOUND: budget 'none'"),
    ],
)
def test_a_bad_schedule_is_refused_and_nothing_is_stored(idle, options, words):
    with pytest.raises(StepwellError, match=words):
        idle.client.schedules.set("report", "clerk", "go", every=60, **options)

    with pytest.raises(StepwellError, match="there is no schedule 'report'"):
        idle.client.schedules.pause("report")
    assert not idle.keys()


def test_workers_fire_each_tick_once_with_the_schedules_options(fleet):
    options = {"session_id": "daily", "user_id": "ana", "limits": Limits(max_iterations=3)}
    fleet.client.schedules.set("often", clerk, "go", every=0.1, overlap="queue", **options)

    wait_for(lambda: len(list(fleet.client.runs.list(user_id="ana"))) >= 12)
    schedule = fleet.client.schedules.pause("often")

    times = [one.at for one in schedule.last_runs]
    assert times == sorted(set(times), reverse=True) and len(times) == 10
    runs = list(fleet.client.runs.list(user_id="ana"))
    assert {fleet.client.run(one.id).result(PATIENCE).status for one in runs} == {"succeeded"}
    assert len(list(fleet.client.sessions.messages("clerk", "daily", "ana"))) == 2 * len(runs)


def test_a_run_that_starts_later_holds_up_no_turn_and_no_queue(fleet):
    start_at = datetime.now(UTC).replace(microsecond=0) + timedelta(days=3)
    later = fleet.submit("clerk", "later", session_id="chat", start_at=start_at)
    never = fleet.submit("clerk", "never", session_id="chat", start_at=start_at)
    [awaited] = later.inspect().waiting_for
    assert (later.status(), awaited.kind, awaited.until) == ("waiting", "start", start_at)
    past = start_at - timedelta(days=4)
    assert fleet.run("clerk", "now", session_id="chat", start_at=past).status == "succeeded"

    never.cancel()
    fleet.redis.raw.zadd(fleet.store.keys.timers, {f"{later.id}:start": 0}, xx=True)

    assert [run.result(PATIENCE).status for run in (later, never)] == ["succeeded", "cancelled"]
    said = [
        one.content for one in fleet.client.sessions.messages("clerk", "chat") if one.role == "user"
    ]
    assert said == ["now", "later"]


def test_runs_start_no_sooner_than_their_time(fleet):
    start_at = datetime.now(UTC) + timedelta(seconds=0.3)

    runs = fleet.client.submit_many("clerk", ["go"] * 60, start_at=start_at)

    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}
    assert min(run.inspect().steps[0].started_at for run in runs) >= start_at - timedelta(
        milliseconds=50
    )


@pytest.mark.parametrize(
    "start_at", [datetime(2030, 1, 1), 60, "2030-01-01", datetime.max.replace(tzinfo=UTC)]
)
def test_a_start_that_is_no_time_with_a_zone_is_refused(idle, start_at):
    with pytest.raises(StepwellError, match="INVALID_INPUT: start_at: give"):
        idle.submit("clerk", start_at=start_at)


def test_a_tick_takes_the_sessions_scope_from_todays_agent(new_fleet):
    fleet = new_fleet()
    fleet.start_worker().kill()
    fleet.client.schedules.set("report", "clerk", "go", every=3600, session_id="s", user_id="ana")
    [deployed] = Catalogue(fleet.store).all()
    publish_agents(fleet.store, [replace(deployed, session_scope="user")])

    tick(fleet)

    [run] = fleet.client.runs.list()
    assert read_run(fleet.store, run.id).spec.session.owner == "ana"
