"""A turn with a file, handed over, steered and summarized, its worker killed at those seams."""

import json
import re

import pytest

from stepwell import Compact, File, Limits, Memory, Message, StepwellError, redact_personal_data
from stepwell.testing import scripted_model
from tests.faults import tripwires
from tests.support.agents import agent, call
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE, wait_for

tripwires.install()

EARLIER = [Message("user", "." * 2000), Message("assistant", "Noted.")]
NOTE, REDACTED = File(b"bo@example.com"), File(b"[email]")


def heard(request):
    return json.dumps([one.content[-4:] for one in request.messages if one.role == "user"])


compact = Compact(at_tokens=300, keep_turns=0, model=scripted_model(["Dots."], cost_micros=7))
billing = agent("billing", [heard])
triage = agent(
    "triage",
    [call("transfer_to_billing")],
    handoffs=["billing"],
    input_guards=[redact_personal_data],
    memory=Memory(compact=compact),
    limits=Limits(max_cost_micros=100),
)


def play(fleet, harms, tend=lambda: None):
    runs = {}
    for harm in harms:
        fleet.client.sessions.add("triage", harm, EARLIER)
        runs[harm] = fleet.submit("triage", "Help", files=[NOTE], session_id=harm, user_id=harm)
        runs[harm].steer("Wait")
    wait_for(lambda: tend() or not fleet.busy_keys(), "every run to end", 2.5 * PATIENCE)
    for harm, run in runs.items():
        outcome = run.result(0)
        assert (outcome.agent, json.loads(outcome.output)) == ("billing", ["le.]", "Wait"]), harm
        assert fleet.client.sessions.file("triage", harm, REDACTED.id).data == REDACTED.data, harm
        with pytest.raises(StepwellError, match="NOT_FOUND"):
            run.file(NOTE.id)
        # A summary whose worker died is charged its ceiling, and tried before the next call.
        assert outcome.cost_micros - outcome.unconfirmed_micros == 7, harm


def served(fleet):
    """Have the agents in the catalogue, with no worker to take a run before it is steered."""
    fleet.start_worker().kill()
    return fleet


@pytest.fixture(scope="module")
def seams(redis_server, tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("fleet"), "tests.faults.test_conversation_seams"
    with served(Fleet(folder, redis_server, module)) as fleet:
        play(
            fleet,
            ["count everywhere", f"count everywhere{tripwires.QUEUED}"],
            lambda: fleet.keep_up(1),
        )
        found = {entry["seam"] for entry in fleet.ledger("tripped")}
    found -= {seam + tripwires.QUEUED for seam in found}
    return sorted(
        seam for seam in found if re.search("/s1/|SummaryDue|BatchVetted|m2/commit", seam)
    )


def test_a_killed_worker_loses_no_message_and_repeats_none(new_fleet, seams):
    fleet = served(new_fleet())
    assert f"triage/s1/committed/Summarized{tripwires.QUEUED}" in seams

    play(fleet, [f"kill {seam}" for seam in seams], lambda: fleet.keep_up(4, concurrency=1))

    assert sorted(entry["seam"] for entry in fleet.ledger("tripped")) == seams
