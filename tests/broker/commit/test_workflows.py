"""What the scripts check, write and read for a workflow's branches, and for a resume."""

import pytest
from msgspec.structs import replace

from stepwell import StepwellError
from stepwell_broker.commit import workflows as flows
from stepwell_broker.commit.script import NO_FENCE, Commit, Overtaken, Stale, write_run
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.runs.branches import FlowNews, read_flow_news
from stepwell_broker.runs.records import Snapshot, decode_run
from stepwell_broker.submit import restarts
from stepwell_shared.machine.facts import Branches
from stepwell_shared.machine.state import Ending, Session
from stepwell_shared.values import to_json
from tests.broker.commit.test_script import KEY, check_refusal, check_writes
from tests.support.keyspace import GONE, OTHER, RUN, Scores, enqueued, record, state

BRANCHES, BRANCH = f"{KEY}:branches", replace(decode_run(state()), branch="t0_1")


@pytest.fixture
def space(space):
    space.seed({KEY: {"v": FORMAT, "rev": 7, "state": state(), "seq": 5}})
    return space


def test_a_branch_is_committed_under_its_own_revision_until_it_is_gone(space):
    def commit(revision):
        return write_run(space.store, Commit(BRANCH, revision, 9, NO_FENCE, [], []))

    opened = {KEY: {"state:t0_1": "{}", "rev:t0_1": "0"}, BRANCHES: {"t0_1": 2}}
    check_writes(space, [flows.OpenBranch("t0_1", "{}", "2")], opened)
    with space.changing({KEY: {"state:t0_1": to_json(BRANCH), "rev:t0_1": "9"}}):
        commit(0)
    space.seed({KEY: {"rev:t0_1": 3}})
    assert commit(0) == Stale(Snapshot(3, BRANCH))
    space.store.call("HDEL", space.key(KEY), "state:t0_1")
    with space.changing():
        assert commit(0) == Stale(Snapshot(8, decode_run(state())))


@pytest.mark.parametrize(("activity", "wakes"), [("", True), ("2", True), ("1", False)])
def test_a_result_or_a_change_of_standing_wakes_the_workflow(space, activity, wakes):
    space.seed({KEY: {"step:f2": record(), "asleep": "f2"}, BRANCHES: Scores(t0_1=0, t0_2=0)})
    changes = {BRANCHES: {"t0_1": int(activity) if activity else GONE}}
    if wakes:
        changes |= {KEY: {"asleep": GONE, "moves": "1"}} | enqueued(f"{RUN}:f2")
    check_writes(space, [flows.MoveBranch("t0_1", activity)], changes)


@pytest.mark.parametrize("seen", [3, 2])
def test_a_step_sleeps_only_if_nothing_has_moved_since_it_looked(space, seen):
    space.seed({KEY: {"moves": 3}})
    changes = {KEY: {"step:f2": record()} | ({"asleep": "f2"} if seen == 3 else {})}
    changes |= {} if seen == 3 else enqueued(f"{RUN}:f2")
    check_writes(space, [flows.SleepStep("f2", record(), seen)], changes)


def test_a_start_is_refused_once_a_run_above_it_is_ending(space):
    is_live, counted = flows.LacksField([OTHER, RUN], "ending"), {"writes": "1"}
    written = {KEY: counted, f"run:{OTHER}": counted}
    check_writes(space, [flows.AddToRuns([OTHER, RUN], "writes", "1")], written, [is_live])
    space.seed({KEY: {"rev": 7}, f"run:{OTHER}": {"ending": 1}})
    check_refusal(space, is_live, Overtaken())


def test_the_history_and_the_branches_are_read_at_one_instant(space):
    doing = Scores(t0_1=0, t0_2=1, t0_3=2, t0_4=3)
    space.seed({KEY: {"moves": 4}, BRANCHES: doing, f"{KEY}:messages": ["a", "b", "c"]})
    with space.changing():
        news = read_flow_news(space.store, RUN, 1, most_named=9)
    assert news == FlowNews(Branches(4, 4, 1, 1), ("t0_1", "t0_2", "t0_3"), [b"b", b"c"])


def test_a_run_is_resumed_once_and_only_while_it_is_its_sessions_last_turn(space):
    run = decode_run(state(session=Session("clerk", "s1")))
    ended = replace(run, steps={}, ending=Ending("cancelled"), ended=True)
    space.seed(
        {KEY: {"state": to_json(ended), "unaccepted:": '"hi"'}, "session:clerk::s1:last": OTHER}
    )
    with space.changing(), pytest.raises(StepwellError, match="no longer its session's last"):
        restarts.resume_run(space.store, RUN, {})
    space.seed({"session:clerk::s1:last": RUN})

    new = restarts.resume_run(space.store, RUN, {})

    stored = space.read()
    assert stored[KEY]["resumed_as"] == stored["session:clerk::s1:last"] == new
    assert stored[f"run:{new}"]["input:"] == '"hi"'
    with space.changing():
        assert restarts.resume_run(space.store, RUN, {}) == new
