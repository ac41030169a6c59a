"""A run is the same wherever it is. The workers here have no `history_url`, and need none."""

import asyncio
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stepwell import (
    AsyncClient,
    File,
    Flow,
    StepwellError,
    define_tool,
    define_workflow,
)
from stepwell.testing import scripted_model
from stepwell_broker.commit.commits import commit
from stepwell_broker.dispatcher.retention.purge_runs import purge_runs
from stepwell_broker.history import records
from stepwell_broker.history.copying import trees
from stepwell_broker.history.copying.trees import Tree, copy_owed, copy_trees
from stepwell_broker.history.expiry.trees import delete_trees
from stepwell_broker.history.moved import require_moved_runs
from stepwell_broker.history.sql.tables import from_column, metadata
from stepwell_broker.history.state import read_backlog
from stepwell_broker.runs.following.news import read_news
from stepwell_broker.runs.lists.short_ids import find_runs
from stepwell_broker.waits.progress import read_progress
from stepwell_shared.machine.facts import LateResult
from tests.cli.shell import as_json, stepwell
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import REPOSITORY, results_in
from tests.support.history import History, at_point
from tests.support.sample_files import noise
from tests.support.waiting import PATIENCE, wait_for

SETTINGS = "[limits]\nmax_cost_micros = 100_000"
ODD = "nul\0 \N{SYMBOL FOR NULL}0 'quote' \\u0000 %s :name \N{GRINNING FACE}"


@define_tool(effects="write", max_call_cost_micros=100)
def pay() -> str:
    """Pay."""
    return "paid"


@define_tool(effects="write", needs_approval=True)
def refund(amount: int) -> str:
    """Refund."""
    return "refunded"


@define_tool(effects="read")
def say(times: int) -> str:
    """Say something at length."""
    return ODD * times


def priced(name, cost):
    return scripted_model([obey] * 30, id=name, cost_micros=cost)


junior = agent("junior", model=priced("small", 3), tools=[pay, refund])
clerk = agent("clerk", model=priced("large", 10), tools=[pay, refund, say], agents=["junior"])


@define_workflow(description="Fans out.", agents=["junior"], tools=[pay])
async def fan(width: int, flow: Flow) -> int:
    await flow.call(pay)
    return len(await asyncio.gather(*(flow.delegate("junior", "go") for _ in range(width))))


def delegate(*batches):
    return call("agent_junior", prompt=plan(*batches))


def keys_of(history):
    return history.fleet.keys()


def name():
    return secrets.token_hex(4)


def cancelled_in_its_child(history, **options):
    run = history.client.submit(
        "clerk", plan(delegate(call("pay"), call("refund", amount=1))), **options
    )
    history.fleet.approvals(run)
    run.cancel()
    run.result(PATIENCE)
    return run


def approve(history, run):
    [approval] = history.fleet.approvals(run)
    history.client.approvals.approve(approval.id, actor="ana")
    run.result(PATIENCE)
    return approval


def refusal(act):
    with pytest.raises(StepwellError) as raised:
        act()
    return raised.value


def spent(history, user):
    sql = "SELECT model, tool, sum(cost_micros) FROM stepwell_costs WHERE user_id = :user"
    return set(history.query(f"{sql} GROUP BY model, tool", user=user))


def test_a_moved_tree_reads_as_it_did_and_leaves_nothing_in_redis(history, monkeypatch):
    monkeypatch.setattr(records, "PART_BYTES", 50_000)
    client, store, user = history.client, history.store, ODD + name()
    tenant = user.replace("\0", "")
    work = plan(delegate(call("pay")), *[call("say", times=2000)] * 3, call("refund", amount=8))
    run = client.submit("clerk", work, user_id=user, tags={ODD: ODD}, tenant=tenant)
    approval = approve(history, run)
    child = client.run(run.inspect().children[0].id)

    async def awaited():
        handle = AsyncClient.from_client(client).run(run.id)
        return await asyncio.gather(*(handle.result(PATIENCE) for _ in range(8)))

    def seen():
        env = {"STEPWELL_HISTORY_URL": history.url}
        return [
            *(
                run.result(0),
                run.status(),
                run.inspect(),
                run.inspect(children=False),
                run.cancel(),
            ),
            *([*run.events()], [*run.events(after=3)], child.inspect(), asyncio.run(awaited())),
            *(
                [*client.runs.list(user_id=user)],
                [*client.runs.list(tenant=tenant, agent="junior")],
            ),
            *(
                str(refusal(lambda: client.approvals.get(approval.id))),
                read_progress(store, approval.id),
            ),
            *(find_runs(store, run.id[:12]), read_news(store, run.id, 2, 3)),
            str(refusal(lambda: run.steer("More."))),
            str(refusal(lambda: client.approvals.reject(approval.id, actor="bo"))),
            as_json(history.fleet.folder, "runs", "show", run.id, env=env),
            stepwell(history.fleet.folder, "runs", "watch", run.id, env=env).output,
        ]

    history.retired(run)
    before = seen()
    history.move(run)

    assert seen() == before
    assert [key for key in keys_of(history) if run.id in key or child.id in key] == []
    [stored] = history.query("SELECT name, value FROM stepwell_tags WHERE run_id = :id", id=run.id)
    assert [*map(from_column, stored)] == [ODD, ODD]
    assert len(history.query("SELECT 1 FROM stepwell_records WHERE run_id = :id", id=run.id)) > 2

    unaware = refusal(history.fleet.client.run(run.id).status)
    assert "moved to the history" in unaware.message and "history_url" in unaware.message
    assert "no run" in refusal(client.run(f"run_{'0' * 20}").result).message


def test_a_list_has_no_gap_or_double_while_its_runs_move(history):
    user = name()
    runs = history.client.submit_many("junior", ["go"] * 7, user_id=user)
    assert all(run.result(PATIENCE) for run in runs)
    listing, found, cursor = history.client.runs.list(user_id=user), [], None
    for leaving in (runs[5], runs[4], runs[0], runs[1]):
        history.move(leaving)
        page = listing.page(cursor, 2)
        found, cursor = found + [one.id for one in page.items], page.next
    assert (found, cursor) == ([run.id for run in reversed(runs)], None)


def test_a_moved_turn_is_resumed_and_forked_and_no_cost_counts_twice(history):
    user = name()
    first = cancelled_in_its_child(history, user_id=user, session_id=user)
    history.move(first)

    second = first.resume()
    history.fleet.approvals(second)
    second.cancel()
    second.result(PATIENCE)
    history.move(second, first)
    assert first.inspect().resumed_as == first.resume().id == second.id

    third = second.resume()
    approve(history, third)
    assert "refunded" in results_in(third)[0]
    history.move(third, second, first)
    paid = {("large", "", 20), ("small", "", 9), ("", "pay", 100)}
    # The second made no call, and has a row to be counted by.
    assert spent(history, user) == {*paid, ("", "", 0)}
    assert third.result().cost_micros == 129

    fork = third.fork("m2")
    assert fork.result(PATIENCE).output == third.result().output
    history.move(fork, third, second, first)
    assert ("large", "", 30) in spent(history, user)
    sums = "SELECT sum(cost_micros), sum(runs), sum(runs_by_model) FROM stepwell_{}"
    assert history.query(sums.format("costs")) == history.query(sums.format("daily_costs"))


def test_a_wide_tree_is_copied_in_slices_by_several_copiers_once(history, monkeypatch):
    monkeypatch.setattr(trees, "RUNS_AT_ONCE", 4)
    run = history.run("fan", {"width": 10}, user_id=(user := name()))
    history.fleet.wait_until_at_rest()
    with ThreadPoolExecutor() as pool:
        copies = [
            pool.submit(copy_trees, history.store, [Tree(run.id, 0, 10, 0)]) for _ in range(3)
        ]
    assert [copy.result() for copy in copies] == [[], [], []]
    before = run.inspect()
    history.move(run)

    assert run.inspect() == before
    assert spent(history, user) == {("small", "", 30), ("", "pay", 100)}
    counted = "SELECT sum(runs) FROM stepwell_costs WHERE user_id = :user"
    assert history.query(counted, user=user) == [(11,)]


def test_a_change_during_a_copy_is_copied_too(history):
    history.copy()
    history.retired(run := history.run("junior", plan(call("pay"))))
    with at_point(
        "history read", lambda: commit(history.store, run.id, LateResult("t1_1", "late"))
    ):
        copy_owed(history.store)
    assert read_backlog(history.store).trees == 1
    history.move(run)
    assert [step.late_result for step in run.inspect().steps] == [None, "late", None]


def test_what_is_owed_outlasts_its_retention_in_a_process_with_no_history_url(history):
    history.retired(run := history.run("junior"))
    history.make_due(run)
    purge_runs(history.fleet.store)
    assert history.fleet.client.run(run.id).status() == "succeeded"
    assert read_backlog(history.fleet.store).trees > 0


def test_another_database_takes_nothing_away(history, tmp_path):
    history.retired(history.run("junior"))
    with closing(History(history.fleet, f"sqlite:///{tmp_path}/other.db").client) as other:
        assert "history switch" in refusal(lambda: copy_owed(other._store)).message
    assert read_backlog(history.store).trees > 0


def test_a_master_that_knows_of_no_moves_is_not_taken_for_another_database(history, monkeypatch):
    history.move(history.run("junior"))
    store, call = history.store, history.store.call

    def fail_over_after(*command):
        reply = call(*command)
        call("HDEL", store.keys.history, "moved")
        return reply

    monkeypatch.setattr(store, "call", fail_over_after)
    assert require_moved_runs(store, "a list") is not None


def test_a_list_from_the_wrong_database_is_refused_and_not_cut_short(history, tmp_path):
    history.move(history.run("junior"))
    wrong = History(history.fleet, f"sqlite:///{tmp_path}/wrong.db")
    with closing(wrong.client) as other:
        assert "another database" in refusal(other.runs.list().page).message
        wrong.database.migrate()
        assert "another database" in refusal(other.runs.list().page).message
        assert [*other.runs.list(status="queued")] == []


def test_a_copy_in_flight_can_t_undo_a_deletion(history):
    history.copy()
    history.retired(run := history.run("junior"))
    entered = threading.Event()

    def delete():
        with history.database.writing(alone=True) as connection:
            entered.set()
            delete_trees(history.store, connection, [run.id])

    deleter = threading.Thread(target=delete)

    def begin_to_delete():
        deleter.start()
        assert not entered.wait(0.2)

    with at_point("history read", begin_to_delete):
        copy_owed(history.store)
    deleter.join()
    assert history.query("SELECT 1 FROM stepwell_runs WHERE id = :id", id=run.id) == []


def test_words_are_found_by_the_database_s_own_search(history):
    run = history.run("junior", f"My LAMP\ncame {(word := name())}; Größe")
    history.copy()
    where = f"words @@ 'lamp & came & grösse & {word}'::tsquery"
    if history.database.file:
        where = f"number IN (SELECT rowid FROM stepwell_search('lamp came grösse {word}'))"
    assert history.query(f"SELECT id FROM stepwell_runs WHERE {where}") == [(run.id,)]


def test_a_word_keeps_its_marks(history):
    run = history.run("junior", "किताब İZMİR كِتَاب 7\ufe0f\u20e3", user_id=(user := name()))
    history.copy()

    def finds(text):
        return [one.id for one in history.client.runs.list(text=text, user_id=user)] == [run.id]

    assert all(map(finds, ["किताब", "izmir", "İzmir", "كِتَاب", "7"]))
    # These have the same consonants.
    assert not any(map(finds, ["कुतुब", "क", "كُتُب"]))


def test_keys_totals_and_files_outlast_the_move_and_go_with_the_history(history):
    client, tenant, data = history.client, name(), noise(400)
    options = {"batch": "b", "tenant": tenant, "files": [file := File(data, "noise.png")]}
    done = history.run("junior", idempotency_key="k", **options)
    stopped = cancelled_in_its_child(history, **options)
    history.fleet.wait_until_at_rest()
    totals = client.batches.get("b", tenant=tenant), client.tenants.get(tenant)
    history.move(done, stopped)
    wait_for(lambda: not any(key.startswith("blob:") for key in keys_of(history)), "its bytes")

    assert (client.batches.get("b", tenant=tenant), client.tenants.get(tenant)) == totals
    assert client.submit("junior", "go", idempotency_key="k", **options).id == done.id
    [once] = (key for key in keys_of(history) if tenant in key and ":once:" in key)
    left = history.fleet.redis.raw.ttl(f"{history.fleet.namespace}:{once}")
    assert left == pytest.approx(history.fleet.store.settings.retention, abs=600)
    assert done.file(file.id).data == data
    assert client.batches.cancel("b", tenant=tenant).skipped == 2
    unaware = history.fleet.client.batches
    assert "Add history_url" in refusal(lambda: unaware.resume("b", tenant=tenant)).message
    change = client.batches.resume("b", tenant=tenant)
    assert (change.changed, change.skipped, change.refused) == (1, 1, 0)
    resumed = client.run(stopped.inspect().resumed_as)
    assert [one.id for one in client.runs.list(batch="b", tenant=tenant)] == [resumed.id, done.id]
    approve(history, resumed)
    assert history.fleet.client.run(resumed.id).file(file.id).data == data
    history.move(resumed, stopped)
    batch = client.batches.get("b", tenant=tenant)
    assert (batch.counts["succeeded"], batch.total, batch.cost_micros) == (2, 2, 132)

    def die():
        raise InterruptedError

    with at_point("history deleted", die), pytest.raises(InterruptedError):
        history.expire()
    history.expire()
    history.expire()

    assert refusal(lambda: client.tenants.get(tenant)).code == "NOT_FOUND"
    assert {refusal(run.status).code for run in (done, stopped, resumed)} == {"NOT_FOUND"}
    assert [key for key in keys_of(history) if tenant in key and ":once:" not in key] == []
    assert history.query("SELECT 1 FROM stepwell_blobs") == []
    assert history.query("SELECT 1 FROM stepwell_daily_costs WHERE tenant = :t", t=tenant) == []


def test_every_column_is_documented():
    page = (REPOSITORY / "docs/reference/history-tables.md").read_text()
    columns = {column.name for table in metadata.tables.values() for column in table.c}
    assert [one for one in columns if f"`{one}`" not in page] == []
    assert [one for one in metadata.tables if one not in page] == []
