"""What a submit does when its session has a live turn, other than queue behind it."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args

import msgspec

from stepwell_broker.commit.commits import deliver
from stepwell_broker.commit.write_batch import SignalId
from stepwell_broker.commit.writes import KeyIsUnused, RememberKey
from stepwell_broker.files.owners import Stored
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_snapshots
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
# It submits the turn, given the runs to cancel and the only live turn that it may come right after.
Submit = Callable[[Sequence[str], str | None], list[str]]

# A turn may end, or begin, between looking and acting.
_TRIES = 20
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
    if if_busy == "reject":
        return submit((), "")[0]
    if if_busy == "interrupt":
        return _interrupt(store, spec, submit)
    once = None if key is None else idempotency_for(store, spec, key, input)
    for _ in range(_TRIES):
        own, last = _look_at_turns(store, spec)
        # Only now, since one of those turns may be the one that this key gave.
        if own and once and (earlier := earlier_runs(store, [once]).get(0)):
            return earlier
        try:
            if own:
                give_files(store, own[-1:], [files])
                _tell(store, own[-1], spec, msgspec.json.decode(input), once)
                return own[-1]
            return submit((), last)[0]
        except StepwellError as error:
            if not isinstance(error, Busy) and (error.code != "CONFLICT" or not own):
                raise
    return submit((), None)[0]


def _interrupt(store: Store, spec: RunSpec, submit: Submit) -> str:
    for tries_left in reversed(range(_TRIES)):
        own, last = _look_at_turns(store, spec)
        with suppress(Busy):
            [run_id] = submit(own, last if tries_left else None)
            break
    # The signals are stored with the new turn, so the dispatcher delivers them if this fails.
    with suppress(StepwellError):
        deliver(store, [SignalId(turn, INTERRUPT) for turn in own])
    return run_id


def _look_at_turns(store: Store, spec: RunSpec) -> tuple[list[str], str]:
    """Return the same user's turns that are not ending, and the last turn of anybody's, or ""."""
    assert spec.session
    turns = live_turns(store, spec.session)
    runs = (one.run for one in read_snapshots(store, turns))
    own = [run.spec.id for run in runs if run.spec.user_id == spec.user_id and not run.ending]
    return own, turns[-1] if turns else ""


def _tell(store: Store, run_id: str, spec: RunSpec, text: str, once: IdempotencyKey | None) -> None:
    checks: list[Check] = []
    writes: list[Write] = []
    if once:
        for_how_long = str(round(store.settings.retention * 1000))
        checks.append(KeyIsUnused(once.key))
        writes.append(RememberKey(once.key, f"{run_id}:{once.digest}", for_how_long))
    actor = spec.submitter or spec.user_id or "user"
    questions = list_pending(store, Wanted(run_id, kind="question"), None, 1).items
    # A file goes with the message that names it, and that is then no answer.
    text = "\n".join([text, *spec.files])
    for question in () if spec.files else questions:
        for answer in _readings_that_fit(question, text)[:1]:
            decide(store, question.id, "answer", actor, None, checks, writes, result=answer)
            return
    steer(
        store,
        run_id,
        text,
        hashlib.sha256(once.key.encode()).hexdigest()[:16] if once else "",
        checks,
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
