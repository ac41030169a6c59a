"""Claiming a step, renewing its lease and emitting under it."""

import pytest

from stepwell import StepwellError
from stepwell_broker.leases.claims import Claims, LeaseStatus, Renewal, renew_leases
from stepwell_broker.leases.holder import Leases
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.runs.branches import read_flow_news
from stepwell_shared.machine.state import Run, RunSpec, Step, StepKind
from stepwell_shared.values import to_json
from tests.support.keyspace import GONE, LEASE, OTHER, RUN, THIRD, Now, Scores, record, state

STEP = f"{RUN}:m1"
HELLO = '{"role":"user","content":"hello"}'


@pytest.fixture
def queued(space):
    run = {"v": 1, "rev": 4, "state": state(), "step:m1": record(), "input:": '"hello"'}
    space.seed(
        {
            f"run:{RUN}": run | {"headers": '{"tenant":"acme"}'},
            f"run:{RUN}:messages": [HELLO],
            "lane:stepwell": Scores({STEP: 700}),
            "lanes": Scores(stepwell=700),
        }
    )
    return space


def test_a_claim_moves_the_step_from_its_lane_to_a_lease_and_reads_what_it_needs(queued):
    with queued.changing(
        {
            "lane:stepwell": GONE,
            "lanes": {"stepwell": 800},
            "leases": {STEP: Now(LEASE)},
            f"run:{RUN}": {"lease:m1": "token"},
        }
    ):
        claim = Claims(queued.store).claim(STEP, "token", "stepwell", 800)
    assert (claim.snapshot.revision, claim.snapshot.run.spec.id) == (4, RUN)
    assert (claim.headers, claim.input, claim.result) == ({"tenant": "acme"}, b'"hello"', None)
    assert claim.transcript == [HELLO.encode()]


def test_a_claim_can_be_repeated_under_its_own_token_and_no_other(queued):
    first = Claims(queued.store).claim(STEP, "token", "stepwell", 700)
    with queued.changing():
        assert Claims(queued.store).claim(STEP, "token", "stepwell", 700) == first
        assert Claims(queued.store).claim(STEP, "other", "stepwell", 700) is None
        assert Claims(queued.store).claim(f"{RUN}:m2", "other", "stepwell", 700) is None


@pytest.mark.parametrize(
    ("step_id", "sent_at"), [(f"{OTHER}:m1", 700), ("no step", 700), (f"{THIRD}:m1", "soon")]
)
def test_a_claim_that_fails_in_redis_fails_alone(queued, monkeypatch, step_id, sent_at):
    queued.seed({f"run:{OTHER}": "not a hash"})
    run, beside = queued.store.run, (STEP, "token", LEASE, "stepwell", 700, "")
    monkeypatch.setattr(
        queued.store, "run", lambda script, *own, **_: run(script, *beside, *own)[1:]
    )
    claimed = {"leases": {STEP: Now(LEASE)}, f"run:{RUN}": {"lease:m1": "token"}}
    with queued.changing({"lane:stepwell": GONE, **claimed}), pytest.raises(StepwellError):
        Claims(queued.store).claim(step_id, "other", "stepwell", sent_at)


def test_a_newer_run_s_step_stays_in_its_lane(queued):
    queued.seed({f"run:{RUN}": {"v": FORMAT + 1}})
    with queued.changing(), pytest.raises(StepwellError, match="UNSUPPORTED_FORMAT"):
        Claims(queued.store).claim(STEP, "token", "stepwell", 700)


def test_only_the_holder_renews_a_lease_and_its_permit_and_hears_that_the_run_is_ending(space):
    held, ending, lost = (f"{run}:m1" for run in (RUN, OTHER, THIRD))
    space.seed(
        {
            f"run:{RUN}": {"lease:m1": "a"},
            f"run:{OTHER}": {"lease:m1": "b", "ending": 1},
            f"run:{THIRD}": {"lease:m1": "successor"},
            "leases": Scores({held: 1, ending: 1, lost: 1}),
            "gate:openai:slots": Scores({f"{held} a": 1}),
        }
    )
    asked = [Renewal(held, "a", space.key("gate:openai")), Renewal(ending, "b"), Renewal(lost, "c")]
    with space.changing(
        {
            "leases": {held: Now(LEASE), ending: Now(LEASE)},
            "gate:openai:slots": {f"{held} a": Now(LEASE)},
        }
    ):
        statuses = renew_leases(space.store, asked)
    assert statuses == [LeaseStatus.HELD, LeaseStatus.RUN_IS_ENDING, LeaseStatus.LOST]


def test_an_event_is_added_under_the_lease_and_not_after_it_is_lost(queued, monkeypatch):
    lease = Leases(queued.store).claim(STEP, "token", "stepwell", 700)
    monkeypatch.setattr(queued.store, "now", lambda: 9)
    with queued.changing(
        {
            f"run:{RUN}": {"emitted": f"{lease.token}.1"},
            f"run:{RUN}:events": [("0-1", '["output.delta",{"text":"hi"},9]')],
        }
    ):
        lease.emit("output.delta", text="hi")
    queued.seed({f"run:{RUN}": {"emitted": f"{lease.token}.2"}})
    with queued.changing():
        lease.emit("output.delta", text="its reply was lost, and it is sent again")
    assert not lease.lost.cancelled

    queued.seed({f"run:{RUN}": {"lease:m1": "successor"}})
    with queued.changing():
        lease.emit("output.delta", text="too late")
    assert lease.lost.cancelled


@pytest.mark.parametrize(
    ("sizes", "open_calls", "first_had"),
    [
        ([1] * 5, {}, 2),
        ([1], {}, 0),
        ([1] * 5, {"t0_3": 0}, None),
        ([1, 1, 600_000, 1, 1], {}, None),
    ],
)
def test_a_workflows_claim_brings_the_end_of_its_history_if_that_is_all_its_news(
    space, monkeypatch, sizes, open_calls, first_had
):
    step_id, entries = f"{RUN}:f2", [str(at) * size for at, size in enumerate(sizes)]
    flow = to_json(Run(RunSpec(RUN, "clerk"), steps={"f2": Step(StepKind.FLOW)}))
    space.seed(
        {
            f"run:{RUN}": {"v": FORMAT, "rev": 4, "state": flow, "step:f2": record(), "moves": 7},
            f"run:{RUN}:messages": entries,
            "lane:stepwell": Scores({step_id: 700}),
        }
        | ({f"run:{RUN}:branches": Scores(open_calls)} if open_calls else {})
    )
    lease = Leases(space.store).claim(step_id, "token", "stepwell", 700)
    starts, read_at = range(len(entries) + 2), []
    monkeypatch.setattr(
        "stepwell_broker.leases.lease.read_flow_news",
        lambda *asked: read_at.append(asked[-1]) or read_flow_news(*asked),
    )

    assert [*map(lease.news, starts)] == [read_flow_news(space.store, RUN, one) for one in starts]
    had = () if first_had is None else range(first_had, len(entries) + 1)
    assert read_at == [start for start in starts if start not in had]
