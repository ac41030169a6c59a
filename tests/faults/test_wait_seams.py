"""One run that pauses for money, a notification, an answer and a time, harmed at every seam."""

import pytest

from stepwell import Context, Wait, ask_user, define_tool
from stepwell.testing import scripted_model
from stepwell_shared.ids import topic_id
from tests.faults import tripwires
from tests.faults.links import LossyLink
from tests.support.agents import agent, call
from tests.support.fleet import Fleet, event_types, results_in
from tests.support.ledger import record
from tests.support.waiting import PATIENCE, wait_for

tripwires.install()

# Between these the engine can't know whether the export was started.
IN_DOUBT = {
    "clerk/t1_1/committed/ToolStarted",
    "clerk/t1_1/called",
    "clerk/t1_1/committing/WaitReturned",
}


@define_tool(effects="write", max_call_cost_micros=10)
def export(ctx: Context) -> Wait:
    """Start an export."""
    record("export", ctx)
    return Wait(topic=ctx.user_id, output=int)


@define_tool(effects="none")
def nap() -> Wait:
    """Sleep."""
    return Wait(seconds=0.01)


script = [call("export"), call("ask_user", question="Which?"), call("nap"), "Done."]
clerk = agent("clerk", model=scripted_model(script), tools=[export, ask_user, nap])


def play(fleet, harms, tend=lambda: None):
    runs, client = {}, fleet.client
    for harm in harms:
        client.budgets.set(harm, 0, when_spent="wait")
        runs[harm] = fleet.submit("clerk", user_id=harm, budgets=[harm])
        for data in ("wrong", 7, 8):
            assert not client.notify(harm, data).duplicate

    def is_over():
        tend()
        for budget in client.budgets.list():
            if budget.waiting:
                client.budgets.set(budget.name, 10)
        for question in client.approvals.list():
            client.approvals.answer(question.id, actor="ana", answer="This.")
        return not fleet.busy_keys()

    wait_for(is_over, "every run to end", 2.5 * PATIENCE)
    return runs


def check(fleet, harm, run, in_doubt=False):
    exports, kept = len(fleet.ledger("export", run)), kept_on(fleet, harm)
    if in_doubt:
        assert (run.result(0).status, kept) == ("outcome_unknown", 3) and exports <= 1, harm
        return
    assert (run.result(0).output, exports, kept) == ("Done.", 1, 1), harm
    assert results_in(run)[:2] == ["7", "This."], harm
    told = event_types(run)
    assert (told.count("wait.completed"), told.count("wait.refused")) == (3, 1), harm
    assert fleet.client.budgets.get(harm).spent_micros == 10, harm


def kept_on(fleet, topic):
    keys = fleet.store.keys
    return fleet.store.call("LLEN", keys.kept_notifications(keys.topic(topic_id(topic))))


@pytest.fixture(scope="module")
def seams(redis_server, tmp_path_factory):
    """Those of the write and its wait, and every commit that begins another wait."""
    with Fleet(
        tmp_path_factory.mktemp("fleet"), redis_server, "tests.faults.test_wait_seams"
    ) as fleet:
        fleet.start_worker()
        [(harm, run)] = play(fleet, ["count everywhere"]).items()
        check(fleet, harm, run)
        found = {entry["seam"] for entry in fleet.ledger("tripped")}
    assert found >= IN_DOUBT | {"clerk/t1_1/committed/WaitResultRefused"}
    return sorted(seam for seam in found if "/t1_1/" in seam or "WaitReturned" in seam)


def test_a_worker_killed_at_any_seam_repeats_no_write_and_loses_no_notification(new_fleet, seams):
    fleet = new_fleet()
    fleet.start_workers(3, concurrency=1)

    runs = play(fleet, [f"kill {seam}" for seam in seams], lambda: fleet.keep_up(3, concurrency=1))

    assert sorted(entry["seam"] for entry in fleet.ledger("tripped")) == seams
    for seam, (harm, run) in zip(seams, runs.items(), strict=True):
        check(fleet, harm, run, seam in IN_DOUBT)


def test_a_notification_whose_reply_is_lost_counts_once(new_fleet, redis_server):
    with LossyLink(redis_server) as link:
        fleet = new_fleet(redis=link, timing={"lease": 10, "resend_grace": 0.1})
        fleet.start_worker()

        for harm, run in play(fleet, ["first", "second"]).items():
            check(fleet, harm, run)
    assert link.lost["notify"] >= 2
