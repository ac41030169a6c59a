"""What a submit does when its session has a live turn, other than queue behind it."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args

import msgspec

from stepwell_broker.commit.commits import deliver
from stepwell_broker.commit.write_batch import SignalId
from stepwell_broker.commit.writes import RememberKey
from stepwell_broker.files.owners import Stored
from stepwell_broker.redis.batch import Write
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_run
from stepwell_broker.sessions.turns import live_turns
from stepwell_broker.submit.attachments import give_files
from stepwell_broker.submit.steering import steer
from stepwell_broker.submit.submissions import Busy, IdempotencyKey, earlier_runs, idempotency_for
from stepwell_broker.waits.approvals import decide
from stepwell_broker.waits.pending import Wanted, list_pending
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.ids import INTERRUPT
from stepwell_shared.json_schemas import misfit
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.records.approvals import Approval

IfBusy = Literal["queue", "reject", "interrupt", "steer"]
# It submits the turn, given the runs to cancel and whether to refuse it if the session is busy.
Submit = Callable[[Sequence[str], bool], list[str]]

_TURNS_LOOKED_AT, _TRIES = 100, 3
_WROTE_INSTEAD = "The user wrote a message instead, which follows."


def submit_turn(
    store: Store,
    spec: RunSpec,
    input: str,
    key: str | None,
    if_busy: IfBusy,
    submit: Submit,
    files: Sequence[Stored] = (),
) -> str:
    """`input` is JSON. Return the new run, or the one that was steered."""
    if if_busy not in get_args(IfBusy):
        raise invalid_input("if_busy", 'give "queue", "reject", "interrupt" or "steer".')
    if spec.session is None or spec.start_at:
        raise invalid_input("if_busy", "it goes with a session_id, and with no start_at.")
    if if_busy == "steer" and not input.startswith('"'):
        raise invalid_input("if_busy", 'only text can steer. Use "queue" or "interrupt".')
    if if_busy == "interrupt":
        own = _own_turns(store, spec)
        [run_id] = submit(own, False)
        # The signals are stored with the new turn, so the dispatcher delivers them if this fails.
        with suppress(StepwellError):
            deliver(store, [SignalId(turn, INTERRUPT) for turn in own])
        return run_id
    if if_busy == "reject":
        return submit((), True)[0]
    once = None if key is None else idempotency_for(store, spec, key, input)
    # A turn may end, or begin, between looking and acting.
    for _ in range(_TRIES):
        if once and (earlier := earlier_runs(store, [once]).get(0)):
            return earlier
        own = _own_turns(store, spec)
        try:
            if own:
                give_files(store, own[-1:], [files])
                _tell(store, own[-1], spec, msgspec.json.decode(input), once)
                return own[-1]
            return submit((), not _has_a_turn(store, spec))[0]
        except StepwellError as error:
            if not isinstance(error, Busy) and (error.code != "CONFLICT" or not own):
                raise
    return submit((), False)[0]


def _has_a_turn(store: Store, spec: RunSpec) -> bool:
    """Whether there is another user's turn, or one that is ending, to queue behind."""
    assert spec.session
    return bool(live_turns(store, spec.session, 1)) and not _own_turns(store, spec)


def _own_turns(store: Store, spec: RunSpec) -> list[str]:
    assert spec.session
    runs = (read_run(store, turn) for turn in live_turns(store, spec.session, _TURNS_LOOKED_AT))
    return [run.spec.id for run in runs if run.spec.user_id == spec.user_id and not run.ending]


def _tell(store: Store, run_id: str, spec: RunSpec, text: str, once: IdempotencyKey | None) -> None:
    writes: list[Write] = []
    if once:
        for_how_long = str(round(store.settings.retention * 1000))
        writes.append(RememberKey(once.key, f"{run_id}:{once.digest}", for_how_long))
    actor = spec.submitter or spec.user_id or "user"
    questions = list_pending(store, Wanted(run_id, kind="question"), None, 1).items
    # A file goes with the message that names it, and that is then no answer.
    text = "\n".join([text, *spec.files])
    for question in () if spec.files else questions:
        for answer in _readings_that_fit(question, text)[:1]:
            decide(store, question.id, "answer", actor, None, writes, result=answer)
            return
    steer(
        store,
        run_id,
        text,
        hashlib.sha256(once.key.encode()).hexdigest()[:16] if once else "",
        writes,
    )
    for question in questions:
        # Or the message would wait for an answer that nobody means to give.
        with suppress(StepwellError):
            decide(store, question.id, "reject", actor, None, reason=_WROTE_INSTEAD)


def _readings_that_fit(question: Approval, text: str) -> list[Any]:
    typed = text.strip().casefold()
    readings: list[Any] = [
        text,
        *(one for one in question.options or () if one.casefold() == typed),
    ]
    with suppress(msgspec.DecodeError, RecursionError):
        readings.append(msgspec.json.decode(text))
    return [one for one in readings if not misfit(question.answer_schema or {}, one)]
