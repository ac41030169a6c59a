"""Claiming a step, renewing its lease and emitting under it."""

import pytest

from stepwell import StepwellError
from stepwell_broker.leases.claims import Claims, LeaseStatus, Renewal, renew_leases
from stepwell_broker.leases.holder import Leases
from stepwell_broker.redis.formats import FORMAT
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
