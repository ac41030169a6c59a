"""The Celery messages that tell workers of owed steps.

They are written here, in version 2 of Celery's protocol and Kombu's envelope. Celery's producer
would take a round trip for each, and several times the CPU.
"""

from stepwell_broker.connections import Command
from stepwell_broker.keys import Keys
from stepwell_shared.values import to_json

STEP_TASK = "stepwell.step"


def push_command(keys: Keys, step_id: str, record: str, at: int) -> Command:
    """Return the command that publishes a step. `plans.step_record` makes its record."""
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
    return "LPUSH", keys.celery + lane, to_json(message)
