"""One run with a write, an approval, a delegate, a budget and a session, harmed at every seam."""

from collections import Counter

import pytest

from stepwell import Context, Hooks, Memory, define_tool
from stepwell.testing import scripted_model
from tests.faults import tripwires
from tests.faults.links import LossyLink
from tests.faults.tripwires import QUEUED
from tests.support.agents import agent, call
from tests.support.fleet import Fleet, event_types
from tests.support.ledger import record
from tests.support.waiting import PATIENCE, wait_for

tripwires.install()

COST, CEILING = 10, 25
# Between these the engine can't know whether the refund was made.
IN_DOUBT = {
    "clerk/t2_1/committed/ToolStarted",
    "clerk/t2_1/called",
    "clerk/t2_1/committing/CallReturned",
}


@define_tool(effects="write", needs_approval=True, max_call_cost_micros=COST)
def refund(ctx: Context) -> str:
    """Refund the order."""
    record("refund", ctx)
    return "refunded"


def paid(*script):
    return scripted_model(script, cost_micros=COST, max_call_cost_micros=CEILING)


researcher = agent("researcher", model=paid("It is due."))
clerk = agent(
    "clerk",
    model=paid(call("agent_researcher", prompt="Is it due?"), call("refund"), "Done."),
    tools=[refund],
    agents=["researcher"],
    memory=Memory(scope="project"),
    hooks=Hooks(
        on_approval_requested=lambda event, ctx: record("asked", ctx),
        on_finish=lambda event, ctx: record("finished", ctx),
    ),
)


def play(fleet, harms, tend=lambda: None):
    """Submit a run for each harm, approve what they ask, and return them when all is over."""
    runs = {}
    for harm in harms:
        fleet.client.budgets.set(harm, 1000)
        runs[harm] = fleet.submit("clerk", user_id=harm, session_id=harm, budgets=[harm])

    def is_over():
        tend()
        for approval in fleet.client.approvals.list():
            fleet.client.approvals.approve(approval.id, actor="ana")
        return not fleet.busy_keys()

    wait_for(is_over, "every run to end", 2.5 * PATIENCE)
    return runs


def check(fleet, harm, run, in_doubt=False):
    outcome, report = run.result(0), run.inspect()
    refunds = len(fleet.ledger("refund", run))
    if in_doubt:
        assert outcome.status == "outcome_unknown", harm
        assert "'refund'" in outcome.error.message
        assert refunds <= 1, harm
    else:
        assert (outcome.status, outcome.output, refunds) == ("succeeded", "Done.", 1), harm
        assert [one.content for one in report.messages if one.role == "tool"] == [
            "It is due.",
            "refunded",
        ]
        # Four replies and the refund. A call that was cut off is charged its ceiling on top.
        assert outcome.cost_micros - outcome.unconfirmed_micros == 5 * COST, harm
        assert outcome.unconfirmed_micros in (0, CEILING), harm
    budget = fleet.client.budgets.get(harm)
    assert (budget.spent_micros, budget.reserved_micros) == (outcome.cost_micros, 0), harm
    assert list(fleet.client.sessions.messages("clerk", harm)) == report.messages, harm
    assert (len(report.children), len(report.decisions)) == (1, 1), harm
    assert event_types(run).count("run.completed") == 1, harm
    assert fleet.ledger("asked", run) and fleet.ledger("finished", run), harm


@pytest.fixture(scope="module")
def seams(redis_server, tmp_path_factory):
    """Every seam that an unharmed run goes through, with its steps kept or with them queued."""
    with Fleet(tmp_path_factory.mktemp("fleet"), redis_server, "tests.faults.test_seams") as fleet:
        fleet.start_worker()
        for harm, run in play(fleet, ["count everywhere", f"count everywhere{QUEUED}"]).items():
            check(fleet, harm, run)
        found = {entry["seam"] for entry in fleet.ledger("tripped")}
    assert found >= IN_DOUBT
    assert sum(seam.endswith(QUEUED) for seam in found) >= 48
    return sorted(found - {seam + QUEUED for seam in found})


def tripped(fleet):
    return sorted(entry["seam"] for entry in fleet.ledger("tripped"))


def test_a_worker_killed_at_any_seam_loses_nothing_and_repeats_no_write(new_fleet, seams):
    # With one slot each, a worker's death harms only the run that asked for it.
    fleet = new_fleet()
    fleet.start_workers(3, concurrency=1)

    runs = play(fleet, [f"kill {seam}" for seam in seams], lambda: fleet.keep_up(3, concurrency=1))

    assert tripped(fleet) == seams
    for seam, (harm, run) in zip(seams, runs.items(), strict=True):
        check(fleet, harm, run, seam in IN_DOUBT)


def test_a_worker_frozen_at_any_commit_cannot_write_over_its_successor(new_fleet, seams):
    fleet = new_fleet()
    fleet.start_workers(2, concurrency=1)
    commits = [seam for seam in seams if "/committing/" in seam]

    def replace_the_frozen():
        frozen = {entry["pid"] for entry in fleet.ledger("tripped")}
        fleet.keep_up(2 + len(frozen), concurrency=1)

    runs = play(fleet, [f"freeze {seam}" for seam in commits], replace_the_frozen)
    before = [run.inspect().outcome for run in runs.values()]
    for entry in fleet.ledger("tripped"):
        worker = fleet.worker(entry["pid"])
        worker.thaw()
        wait_for(lambda w=worker: "nothing was committed" in w.log, "the refusal")

    assert tripped(fleet) == commits
    assert [run.inspect().outcome for run in runs.values()] == before
    for seam, (harm, run) in zip(commits, runs.items(), strict=True):
        check(fleet, harm, run, seam in IN_DOUBT)


def test_a_dropped_message_is_resent_and_a_repeated_one_does_nothing(new_fleet, seams):
    fleet = new_fleet()
    fleet.start_workers(2)
    arrivals = [seam for seam in seams if "/received" in seam]
    repeats = ["repeat everywhere", f"repeat everywhere{QUEUED}"]

    runs = play(fleet, [*repeats, *(f"drop {seam}" for seam in arrivals)])

    assert Counter(tripped(fleet)) >= Counter(seams + arrivals)
    for harm, run in runs.items():
        check(fleet, harm, run)
        assert run.result().cost_micros == 5 * COST
        assert len(fleet.ledger("finished", run)) == 1


def test_a_script_whose_reply_is_lost_takes_effect_once(new_fleet, redis_server):
    with LossyLink(redis_server) as link:
        fleet = new_fleet(redis=link, timing={"lease": 10, "resend_grace": 0.1})
        fleet.start_worker()

        runs = play(fleet, ["first", "second"])
        # One at a time, so that each claim has a reply of its own to lose.
        for number in range(3):
            runs |= play(fleet, [f"{number} {QUEUED}"])

        for harm, run in runs.items():
            check(fleet, harm, run)
            assert run.result().cost_micros == 5 * COST
        assert len(list(fleet.client.runs.list())) == 10
    assert link.lost["submit"] >= 2
    assert link.lost["commit"] >= 30
    assert link.lost["claim"] >= 20
