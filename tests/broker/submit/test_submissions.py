"""The script that accepts runs."""

from itertools import permutations

import pytest

from stepwell import StepwellError
from stepwell_broker.commit.commits import deliver
from stepwell_broker.commit.write_batch import SignalId
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.submit import submissions
from stepwell_shared.ids import INTERRUPT
from stepwell_shared.machine.state import RunSpec, Session
from tests.support.keyspace import GONE, OTHER, RUN, Now, Scores, enqueued, record, state

SESSION = Session("clerk", "s1")


@pytest.fixture
def submit(space, monkeypatch):
    def submit(*inputs, run_id=RUN, key=None, **fields):
        monkeypatch.setattr(submissions, "new_run_id", lambda: run_id)
        keys = [key] if key else []
        return submissions.submit(space.store, RunSpec("", "clerk", **fields), inputs, {}, keys)

    return submit


def created(**fields):
    run = {"v": str(FORMAT), "rev": "0", "state": state(**fields), "agent": "clerk", "seq": "1"}
    run |= {
        "status": "queued",
        "created": Now(),
        "input:": '"hi"',
        "step:m1": record(lane="stepwell:1"),
    }
    return {
        f"run:{RUN}": run,
        "sequence": "1",
        "runs:queued": {RUN: 1},
        "runs:queued:clerk": {RUN: 1},
    }


def test_a_run_is_created_once_though_its_script_is_sent_twice(space, submit):
    with space.changing(created() | enqueued(f"{RUN}:m1")):
        assert submit('"hi"') == [RUN]
    with space.changing():
        assert submit('"hi"') == [RUN]


def test_a_turn_waits_behind_a_live_one_and_keeps_its_session_from_expiring(space, submit):
    name = "session:clerk::s1"
    idle = f"{space.key('sessions:clerk:')} {space.key(name)}"
    space.seed({name: {"v": 1}, f"{name}:turns": [OTHER], "idle-sessions": Scores({idle: 1})})
    session = {name: {"v": str(FORMAT)}, f"{name}:turns": [OTHER, RUN], "idle-sessions": GONE}
    session["recent-sessions"] = {space.key(name): 1}
    run = created(session=SESSION)
    run[f"run:{RUN}"] |= {"session": space.key(name), "labels": space.key("label:session:s1")}
    run |= {"label:session:s1": {RUN: 1}, "labelling": {"since": "1"}}
    with space.changing(run | session | {f"{name}:last": RUN}):
        submit('"hi"', session=SESSION)


@pytest.mark.parametrize("order", [*permutations(range(3))], ids=str)
def test_no_interrupted_turn_starts_in_whatever_order_they_are_cancelled(space, order):
    def take_turn(interrupts=()):
        spec = RunSpec("", "clerk", session=SESSION)
        return submissions.submit(space.store, spec, ['"hi"'], {}, interrupts=interrupts)[0]

    def may_start():
        indexes = [space.key(f"{index}:stepwell") for index in ("lane", "backlog")]
        steps = [step for index in indexes for step in space.store.call("ZRANGE", index, 0, -1)]
        return [step.decode().removesuffix(":m1") for step in steps if step.endswith(b":m1")]

    turns = [take_turn() for _ in order]
    last = take_turn(interrupts=turns)

    for done, position in enumerate(order):
        assert may_start() == ([] if 0 in order[:done] else [turns[0]])
        deliver(space.store, [SignalId(turns[position], INTERRUPT)])
    assert may_start() == [last]


def test_an_idempotency_key_gives_its_first_run_or_a_conflict(space, submit):
    submit('"hi"', key="ticket")
    with space.changing():
        assert submit('"hi"', run_id=OTHER, key="ticket") == [RUN]
        with pytest.raises(StepwellError, match=f"CONFLICT.*{RUN}"):
            submit('"other"', run_id=OTHER, key="ticket")


@pytest.mark.parametrize(
    ("count", "fields", "words"),
    [
        (1, {"budgets": ("old", "unset")}, "NOT_FOUND: budget 'unset'"),
        (1, {"budgets": ("old", "new")}, "UNSUPPORTED_FORMAT: budget 'new'"),
        (1, {"session": SESSION}, "UNSUPPORTED_FORMAT: session 's1'"),
        (5, {}, "LIMIT_EXCEEDED: 1 runs are queued"),
    ],
)
def test_a_refused_submit_names_the_cause_and_writes_nothing(space, submit, count, fields, words):
    newer = {"v": FORMAT + 1}
    space.seed({"budget:old": {"v": 1}, "budget:new": newer, "session:clerk::s1": newer})
    space.seed({"runs:queued": Scores({OTHER: 1})})
    with space.changing(), pytest.raises(StepwellError, match=words):
        submit(*['"hi"'] * count, **fields)
