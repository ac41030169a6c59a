"""`stepwell sessions`"""

import json
import shlex
from typing import TextIO

import click

from stepwell.cli.connection import connect
from stepwell.cli.display.phrases import message_lines
from stepwell.cli.display.terminal import local_time, show, show_json, show_table
from stepwell.cli.options import count_option, first, json_option, tenant_option, user_option
from stepwell_shared.errors import StepwellError, invalid_input


@click.group()
def sessions() -> None:
    """List, read, import and delete conversations. Those kept by user need --user."""


@sessions.command("list")
@click.argument("agent")
@user_option
@tenant_option
@count_option
@json_option
def list_sessions(
    agent: str, user_id: str | None, tenant: str | None, max_count: int, as_json: bool
) -> None:
    """List an agent's sessions, newest first."""
    found = first(connect().sessions.list(agent, user_id, tenant=tenant), max_count)
    if as_json:
        show_json(found)
        return
    show_table(
        ("session", "messages", "created", "updated"),
        (
            (one.id, f"{one.message_count:,}", *map(local_time, (one.created_at, one.updated_at)))
            for one in found
        ),
        "No sessions. A run with --session starts one.",
    )


@sessions.command("show")
@click.argument("agent")
@click.argument("session_id", metavar="SESSION")
@user_option
@tenant_option
@json_option
def show_session(
    agent: str, session_id: str, user_id: str | None, tenant: str | None, as_json: bool
) -> None:
    """Print the messages of a session's finished turns."""
    messages = list(connect().sessions.messages(agent, session_id, user_id, tenant=tenant))
    if not messages:
        raise _no_such_session(agent, tenant, f"finished turn in a session {session_id!r}")
    if as_json:
        show_json(messages)
        return
    for line in message_lines(messages):
        show(line)


@sessions.command("add")
@click.argument("agent")
@click.argument("session_id", metavar="SESSION")
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@user_option
@tenant_option
@json_option
def add_to_session(
    agent: str,
    session_id: str,
    file: TextIO,
    user_id: str | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Add whole turns to a session. FILE is a JSON list, as `show --json` prints, or -."""
    try:
        messages = json.load(file)
    except (ValueError, RecursionError) as error:
        problem = f"it is not JSON in UTF-8 ({error}). Give a list of messages."
        raise invalid_input("FILE", problem) from None
    added = connect().sessions.add(agent, session_id, messages, user_id, tenant=tenant)
    show_json({"added": added}) if as_json else show(f"Added {added:,} messages.")


@sessions.command("delete")
@click.argument("agent")
@click.argument("session_id", metavar="SESSION")
@user_option
@tenant_option
@json_option
def delete_session(
    agent: str, session_id: str, user_id: str | None, tenant: str | None, as_json: bool
) -> None:
    """Delete a session and its messages, for good."""
    if not connect().sessions.delete(agent, session_id, user_id, tenant=tenant):
        raise _no_such_session(agent, tenant, f"session {session_id!r}")
    if as_json:
        show_json({"id": session_id, "deleted": True})
    else:
        show(f"Deleted session {session_id!r}.")


def _no_such_session(agent: str, tenant: str | None, what: str) -> StepwellError:
    named = shlex.join([agent, *(("--tenant", tenant) if tenant else ())])
    return StepwellError(
        "NOT_FOUND", f"agent {agent!r} has no {what}. See `stepwell sessions list {named}`."
    )
