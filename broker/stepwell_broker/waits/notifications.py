"""Notifications. Each settles the oldest wait on its topic, or is kept for the next."""

import hashlib
import math
import secrets
from contextlib import suppress
from typing import Any

import msgspec

from stepwell_broker.commit.commits import deliver
from stepwell_broker.commit.write_batch import SignalId
from stepwell_broker.redis.health.memory import no_room
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared import ids
from stepwell_shared.errors import NoRoom, StepwellError
from stepwell_shared.records.waits import Receipt
from stepwell_shared.values import to_json

MOST_KEPT = 1000
MAX_DATA_BYTES = 1024 * 1024
# In seconds. With no idempotency key, a receipt need only outlast the resending of its script.
_RESENT_WITHIN = 600

_NOTIFY = Script("waits/notify")


def notify(
    store: Store,
    topic: str,
    data: Any,
    idempotency_key: str | None,
    ttl: float,
    tenant: str | None = None,
) -> Receipt:
    id = secrets.token_hex(12)
    remembered = _RESENT_WITHIN if idempotency_key is None else max(ttl, store.settings.retention)
    arguments: tuple[str | int, ...] = (
        store.keys.topic(ids.topic_id(topic), tenant),
        store.keys.receipt(topic, idempotency_key or id, tenant),
        math.ceil(remembered * 1000),
        hashlib.sha256(msgspec.json.encode(data, order="sorted")).hexdigest()[:32],
        id,
        to_json(data),
        math.ceil(ttl * 1000),
        MOST_KEPT,
        store.resend_grace_ms,
    )
    store.require_replicas()
    while (reply := store.replicated().run(_NOTIFY, *arguments)) == [b"again"]:
        pass
    match reply:
        case [b"delivered", run_id, signal]:
            # It is stored on a timer, so whatever happens here the dispatcher delivers it.
            with suppress(StepwellError):
                deliver(store, [SignalId(run_id.decode(), signal.decode())])
            return Receipt("delivered", run_id.decode())
        case [b"kept"]:
            return Receipt("kept")
        case [b"repeated", run_id, its_id]:
            is_duplicate = its_id.decode() != id
            return Receipt("delivered" if run_id else "kept", run_id.decode() or None, is_duplicate)
        case [b"conflict"]:
            problem = "this idempotency key was used on this topic with other data. Use a new key."
            raise StepwellError("CONFLICT", problem)
        case [b"full"]:
            raise NoRoom(
                "LIMIT_EXCEEDED",
                f"topic {topic!r:.80} already keeps {MOST_KEPT:,} notifications that nothing waits "
                "for. Put an id in the topic, or give a shorter ttl.",
            )
        case _:
            raise no_room(reply[0])
