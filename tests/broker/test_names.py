"""A user's name may be any word that Stepwell uses itself."""

import pytest

from stepwell import Limits, define_tool
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE, wait_for

WORDS = ["resume", "swept", "v", "limit", "waiting", "queued", "run", "lanes", "celery", "unacked"]


def parse() -> str:
    """Parse a document."""
    return "parsed"


@define_tool(effects="write", needs_approval=True)
def hire() -> str:
    """Send an offer."""
    return "sent"


recruiter = agent("recruiter", tools=[hire], limits=Limits(approval_timeout=0.2))
globals().update(
    (f"named_{word}", agent(word, tools=[define_tool(effects="read", queue=word)(parse)]))
    for word in WORDS
)


@pytest.fixture(scope="module")
def backlog(fleet):
    """A run for each word, which waits on a queue of that name."""
    for word in WORDS:
        fleet.client.budgets.set(word, 10**6)
    parsing = plan(call("parse"))
    return {word: fleet.submit(word, parsing, budgets=[word], session_id=word) for word in WORDS}


def test_timers_fire_and_runs_end_whatever_queues_agents_and_budgets_are_named(fleet, backlog):
    def checked():
        return {lane.decode() for lane in fleet.redis.raw.hkeys(fleet.store.keys.resend_marks)}

    wait_for(lambda: checked() >= set(WORDS), "the dispatcher to look at each lane")
    unapproved = fleet.submit("recruiter", plan(call("hire")))
    assert unapproved.result(PATIENCE).status == "succeeded"
    assert [decision.action for decision in unapproved.inspect().decisions] == ["expire"]

    fleet.start_worker("--queues", ",".join(WORDS))
    for word, run in backlog.items():
        assert (run.result(PATIENCE).status, results_in(run)) == ("succeeded", ["parsed"])
        assert [one.id for one in fleet.client.runs.list(agent=word)] == [run.id]
        assert fleet.client.budgets.get(word).limit_micros == 10**6
    assert "refused a command" not in fleet.logs
