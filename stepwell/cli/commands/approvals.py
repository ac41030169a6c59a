"""`stepwell approvals`"""

from typing import Any, get_args

import click

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.terminal import note, show, show_json
from stepwell.cli.inputs import parse_json, typed_text
from stepwell.cli.local_worker import warn_of_idle_queues
from stepwell.cli.options import count_option, first, json_option, tenant_filter
from stepwell.cli.questions import answer_in, approval_lines
from stepwell.client.blocking import Client
from stepwell_broker.audit.acts import login_name
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_shared.errors import invalid_input
from stepwell_shared.records.approvals import PAST_TENSE, ApprovalKind, Decision

actor_option = click.option(
    "--actor", metavar="NAME", default=login_name, help="Who decides.  [default: your login]"
)
group_option = click.option(
    "--group", "groups", metavar="NAME", multiple=True, help="One that the actor is in. Repeatable."
)


@click.group()
def approvals() -> None:
    """Decide the calls that wait for a person. The first decision wins."""


@approvals.command("list")
@click.option("--run", "run_id", metavar="RUN", help="Only those of this run and its children.")
@click.option("--agent", metavar="NAME", help="Only those of this agent.")
@click.option("--kind", type=click.Choice(get_args(ApprovalKind)), help="Only those of this kind.")
@click.option("--user", "user_id", metavar="ID", help="Only those of this user's runs.")
@click.option("--search", metavar="WORDS", help="Only those that mention each of these words.")
@tenant_filter
@count_option
@json_option
def list_approvals(
    run_id: str | None,
    agent: str | None,
    kind: ApprovalKind | None,
    user_id: str | None,
    search: str | None,
    tenant: str | None,
    max_count: int,
    as_json: bool,
) -> None:
    """List the questions, and the calls that need approval or are in doubt, oldest first."""
    client = connect()
    if run_id is not None:
        # A mistyped id must not read as "nothing is waiting".
        client.run(run_id).status()
    listed = client.approvals.list(
        run_id, agent, kind=kind, user_id=user_id, search=search, tenant=tenant
    )
    found = first(listed, max_count)
    if agent and not found:
        Catalogue(store_of(client)).find(agent)
    if as_json:
        show_json(found)
        return
    if not found:
        which = " that matches" if kind or user_id or search or tenant else ""
        note((f"Nothing{which} is waiting for a person.", "dim"))
    for index, approval in enumerate(found):
        show("\n" if index else "", (approval.id, "bold"))
        for line in approval_lines(approval):
            show(line)


@approvals.command()
@click.argument("approval_id", metavar="APPROVAL")
@click.option("--input", "edit", metavar="JSON", help="Run it with this whole input instead.")
@click.option("--reason", default="", help="For the record. The model is not told it.")
@click.option("--seen", metavar="FINGERPRINT", help="Only if it is still as `list --json` gave it.")
@actor_option
@group_option
@json_option
def approve(approval_id: str, edit: str | None, as_json: bool, **decider: Any) -> None:
    """Let a call that needs approval run, or vote for it if it needs more people."""
    input, cure = None, "Give an object with all of the tool's fields."
    if edit is not None:
        input = parse_json("--input", typed_text(edit), cure)
        # Above all null, which would approve the call as the model wrote it.
        if not isinstance(input, dict):
            raise invalid_input("--input", f"it is not a JSON object. {cure}")
    client = connect()
    _show(client, client.approvals.approve(approval_id, input=input, **decider), as_json)


@approvals.command()
@click.argument("approval_id", metavar="APPROVAL")
@click.option("--reason", default="", help="What the model is told.")
@actor_option
@group_option
@json_option
def reject(approval_id: str, as_json: bool, **decider: Any) -> None:
    """Refuse a call that needs approval, or decline a question. The run goes on without it."""
    client = connect()
    _show(client, client.approvals.reject(approval_id, **decider), as_json)


@approvals.command(context_settings={"ignore_unknown_options": True})
@click.argument("approval_id", metavar="QUESTION")
@click.argument("typed", metavar="ANSWER")
@actor_option
@json_option
def answer(approval_id: str, typed: str, actor: str, as_json: bool) -> None:
    """Answer a question. ANSWER is text, JSON for a typed question, or - for standard input."""
    client = connect()
    value = answer_in(client.approvals.get(approval_id), typed_text(typed))
    _show(client, client.approvals.answer(approval_id, actor=actor, answer=value), as_json)


@approvals.command()
@click.argument("approval_id", metavar="APPROVAL")
@click.option("--result", metavar="JSON", help="It took effect, and this is what it returned.")
@click.option("--retry", is_flag=True, help="It did not take effect: run it again.")
@click.option("--end", is_flag=True, help="Nobody can tell: end the run as outcome_unknown.")
@actor_option
@group_option
@json_option
def resolve(
    approval_id: str, result: str | None, retry: bool, end: bool, as_json: bool, **decider: Any
) -> None:
    """Settle a call in doubt, after looking at the system that it touches."""
    given = {"result": result is not None, "retry": retry, "end": end}
    actions: list[Any] = [action for action, is_given in given.items() if is_given]
    if len(actions) != 1:
        raise invalid_input("resolve", "give one of --result, --retry and --end.")
    value = None
    if result is not None:
        value = parse_json("--result", typed_text(result), "Write text as '\"done\"'.")
    client = connect()
    decision = client.approvals.resolve(approval_id, action=actions[0], result=value, **decider)
    _show(client, decision, as_json)


def _show(client: Client, decision: Decision, as_json: bool) -> None:
    if as_json:
        show_json(decision)
    elif decision.votes_missing:
        needs = f"which needs {decision.votes_missing} more"
        show(f"{decision.actor} voted for {decision.approval_id}, {needs}.")
    else:
        show(f"{decision.approval_id} was {PAST_TENSE[decision.action]} by {decision.actor}.")
    warn_of_idle_queues(store_of(client))
