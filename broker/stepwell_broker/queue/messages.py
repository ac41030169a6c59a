"""The Celery messages that tell workers of enqueued steps.

They are written here, in version 2 of Celery's protocol and Kombu's envelope. Celery's producer
would take a round trip for each, and several times the CPU.
"""

import logging
from collections.abc import Sequence

from stepwell_broker.redis.connections import Command
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.store import Store
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Run, Step, StepKind
from stepwell_shared.settings import DEFAULT_QUEUE
from stepwell_shared.values import to_json

_complain = Complaint(logging.getLogger(__name__), "Steps were not published, and will be resent")

STEP_TASK = "stepwell.step"


def step_record(run: Run, name: str, step: Step) -> str:
    """Return what publishing a step needs: its lane, and its parent, root and name in Flower."""
    spec = run.spec
    is_new = run.rules is None and not spec.ancestors and step.kind == StepKind.MODEL
    # One that is woken has a place kept for it, which must not wait behind a backlog.
    lane = f"{DEFAULT_QUEUE}:1" if is_new and not step.waits_for else step.queue
    if run.workflow or run.branch:
        parent = ids.step_id(spec.id, ids.FIRST_STEP)
    elif run.iterations:
        parent = ids.step_id(spec.id, ids.model_step(run.iterations))
    else:
        parent = ids.step_id(spec.parent_id, spec.parent_step) if spec.parent_id else ""
    label = f"{run.current_agent}:{step.kind}"
    if step.subject and step.kind not in (StepKind.MODEL, StepKind.SUMMARY):
        label += f":{step.subject}"
    return f"{lane} {parent} {ids.step_id(spec.root_id, ids.FIRST_STEP)} {label}"


def publish(store: Store, now: int, sent: Sequence[bytes]) -> None:
    """Publish what a script lists as sent: step id, record, step id, record..."""
    publish_each(store, [(now, sent)])


def publish_each(store: Store, replies: Sequence[tuple[int, Sequence[bytes]]]) -> None:
    pushes = []
    for now, sent in replies:
        store.set_clock(now)
        for step_id, record in zip(sent[::2], sent[1::2], strict=True):
            pushes.append(_push_command(store.keys, step_id.decode(), record.decode(), now))
    if not pushes:
        return
    try:
        store.connections.send(pushes, retry_for=0)
    except StepwellError as error:
        # A message is only a hint.
        _complain(error.message)


def _push_command(keys: Keys, step_id: str, record: str, at: int) -> Command:
    lane, parent_id, root_id, label = record.split(" ", 3)
    queue, _, priority = lane.partition(":")
    message = {
        "body": to_json(((step_id, lane, at), {}, {})),
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": {
            "lang": "py",
            "task": STEP_TASK,
            "id": step_id,
            "shadow": label,
            "root_id": root_id,
            "parent_id": parent_id or None,
            "argsrepr": f"({step_id})",
            "kwargsrepr": "{}",
        },
        "properties": {
            "delivery_info": {"exchange": "", "routing_key": queue},
            "delivery_tag": f"{step_id}@{at}",
            "priority": int(priority or 0),
        },
    }
    return "LPUSH", keys.celery_list(lane), to_json(message)
