"""Writing new runs."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell_broker import scripts
from stepwell_broker.budgets import no_such_budget
from stepwell_broker.connections import out_of_memory
from stepwell_broker.keys import newer_format
from stepwell_broker.plans import first_records
from stepwell_broker.store import Store
from stepwell_shared.errors import NoRoom, StepwellError
from stepwell_shared.ids import new_run_id
from stepwell_shared.machine.state import Order
from stepwell_shared.values import to_json

# Short enough that other clients never wait long behind one script.
RUNS_IN_A_SCRIPT = 250
BYTES_IN_A_SCRIPT = 8 * 1024 * 1024
# What a queued run takes in Redis beside its input, with its Celery message.
BYTES_FOR_A_RUN = 2500


def submit(
    store: Store,
    order: Order,
    inputs: Sequence[str],
    headers: Mapping[str, str],
    idempotency_key: str | None = None,
) -> list[str]:
    """Create a run like `order` for each input, given as JSON, and return their ids."""
    keys, headers_json = store.keys, to_json(headers) if headers else ""
    batch: dict[str, Any] = {
        "agent": order.agent,
        "headers": headers_json,
        "budgets": [keys.budget(name) for name in order.budgets],
        "most_queued": store.settings.max_queued_runs,
        # Room for all is checked with the first script, so that none is refused half way.
        "room": {
            "runs": len(inputs),
            "bytes": sum(len(one.encode()) + BYTES_FOR_A_RUN + len(headers_json) for one in inputs),
        },
    }
    if session := order.session:
        batch["session"] = {"key": keys.session(session), "id": session.id}
        if not session.external:
            batch["session"]["index"] = keys.sessions(session.agent, session.owner)
    if idempotency_key is not None:
        asked = [msgspec.json.decode(inputs[0]), session and session.id]
        digest = hashlib.sha256(msgspec.json.encode(asked, order="sorted")).hexdigest()[:32]
        batch["once"] = {
            "key": keys.once(order.agent, order.user_id, idempotency_key),
            "digest": digest,
        }

    accepted: list[str] = []
    largest = max(map(len, inputs), default=1)
    at_once = min(RUNS_IN_A_SCRIPT, BYTES_IN_A_SCRIPT // largest + 1)
    for start in range(0, len(inputs), at_once):
        try:
            accepted += _write(store, order, batch, inputs[start : start + at_once])
        except StepwellError as error:
            if not accepted:
                raise
            progress = f"The first {len(accepted)} of {len(inputs)} inputs were accepted."
            raise StepwellError(error.code, f"{error.message} {progress}") from None
        batch.pop("room", None)
    return accepted


def _write(store: Store, order: Order, batch: dict[str, Any], inputs: Sequence[str]) -> list[str]:
    run_ids = [new_run_id() for _ in inputs]
    args: list[str] = []
    for run_id, input in zip(run_ids, inputs, strict=True):
        state, record = first_records(replace(order, id=run_id))
        args += (run_id, state, input, record)
    match store.run(scripts.SUBMIT, to_json(batch), *args):
        case [b"ok", now, sent]:
            store.publish(now, sent)
            return run_ids
        case [b"exists", earlier]:
            return [earlier.decode()]
        case [b"conflict", earlier]:
            raise StepwellError(
                "CONFLICT",
                f"this idempotency key gave run {earlier.decode()}, which has another input or "
                "session. Use a new key.",
            )
        case [b"no budget", key]:
            raise no_such_budget(store, store.keys.account_name(key.decode())[1])
        case [b"newer", key]:
            raise newer_format(" ".join(store.keys.account_name(key.decode())))
        case [b"full", queued]:
            raise NoRoom(
                "LIMIT_EXCEEDED",
                f"{queued:,} runs are queued, and max_queued_runs is {batch['most_queued']:,}. "
                "Add workers, or raise it.",
            )
        case _:
            raise out_of_memory()
