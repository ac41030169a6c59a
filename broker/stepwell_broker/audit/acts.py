"""What is noted of an act, and who is acting."""

import getpass
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, get_args

from msgspec import Struct

from stepwell_broker.redis.batch import Write
from stepwell_broker.redis.store import Store
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.values import printable, to_json

AuditAction = Literal[
    "decision.approve",
    "decision.reject",
    "decision.vote",
    "decision.answer",
    "decision.result",
    "decision.retry",
    "decision.end",
    "decision.expire",
    "decision.withdraw",
    "run.cancel",
    "run.resume",
    "budget.set",
    "budget.delete",
    "schedule.set",
    "schedule.pause",
    "schedule.resume",
    "schedule.delete",
    "tenant.set",
    "tenant.delete",
    "tenant.erase",
    "user.erase",
]
ACTIONS: tuple[AuditAction, ...] = get_args(AuditAction)
KINDS = tuple(dict.fromkeys(action.partition(".")[0] for action in ACTIONS))

# What the HTTP API puts before an end user's id, to make an actor's name of it.
END_USER_PREFIX = "end-user:"

_actor: ContextVar[str | None] = ContextVar("stepwell_actor", default=None)


class Act(Struct, frozen=True, omit_defaults=True):
    """Each field is a column of the table. With `id`, copying it twice makes one row."""

    id: str
    action: AuditAction
    actor: str
    tenant: str | None = None
    user_id: str | None = None
    run_id: str | None = None
    root_id: str | None = None
    agent: str | None = None
    subject: str | None = None
    tool: str | None = None
    details: dict[str, Any] = {}


class NoteAct(Write, frozen=True, tag="note_act"):
    """Note an act with the commit that does it. Its input is in this field of the run, if any."""

    act: str
    input_field: str = ""


def login_name() -> str:
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


@contextmanager
def acting_as(actor: str) -> Iterator[None]:
    before = _actor.set(actor)
    try:
        yield
    finally:
        _actor.reset(before)


def act_text(store: Store, action: AuditAction, actor: str = "", **fields: Any) -> str:
    """Return what a script gives `note_act`.

    A process that has `history_url` has it noted even before a worker has turned history on.
    """
    act = Act(secrets.token_hex(12), action, actor or _actor.get() or login_name(), **fields)
    return ("!" if store.settings.history_url else "?") + to_json(act)


def act_on_run(store: Store, action: AuditAction, spec: RunSpec, **fields: Any) -> str:
    whose: dict[str, Any] = {"tenant": spec.tenant, "user_id": spec.user_id, "agent": spec.agent}
    return act_text(store, action, run_id=spec.id, root_id=spec.root_id, **whose | fields)
