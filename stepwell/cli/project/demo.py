"""`stepwell demo`"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from stepwell.cli.connection import connect, stop_as_on_ctrl_c, store_of
from stepwell.cli.display.reports import cost, show_tree
from stepwell.cli.display.terminal import note, show, show_json
from stepwell.cli.following import Follower, outcome_record
from stepwell.cli.local_worker import LocalWorker
from stepwell.cli.options import json_option
from stepwell.cli.project.init import copy_template
from stepwell.client.blocking import Client
from stepwell_shared.errors import invalid_input
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.outcomes import Outcome
from stepwell_shared.settings import BUILT_IN_PROVIDERS
from stepwell_workers.user_code.django import SETTINGS_VARIABLE

TURNS = ("My lamp came broken. It is order 1042.", "Yes, please refund it.")
REAL_MODEL = "anthropic:claude-sonnet-5-5"


@click.command()
@click.option("--model", metavar="ALIAS:MODEL", help=f"A real model, such as {REAL_MODEL}.")
@json_option
def demo(model: str | None, as_json: bool) -> None:
    """Watch a support agent consult a delegate, and ask you before it refunds $80.

    It runs in a temporary folder, on a Redis and a worker of its own.
    """
    alias, _, model_id = (model or "").partition(":")
    if model is not None and not (alias in BUILT_IN_PROVIDERS and model_id):
        aliases = ", ".join(BUILT_IN_PROVIDERS)
        raise invalid_input("--model", f"write ALIAS:MODEL, with one of the aliases {aliases}.")
    stop_as_on_ctrl_c()
    ctx = click.get_current_context()
    folder = Path(ctx.with_resource(TemporaryDirectory(prefix="stepwell-demo-")))
    copy_template("support_desk", folder)
    _keep_to(folder, model)
    kind = model or "scripted, with a made-up price"
    note(("A support desk, on real Redis and a real Celery worker.", "bold"))
    note(f"The model is {kind}.")
    client = connect()
    with LocalWorker(store_of(client)) as worker:
        worker.start()
        outcomes = _converse(client, worker, as_json)
        if as_json:
            show_json([outcome_record(*turn) for turn in outcomes.items()])
        else:
            _show_bill(client, outcomes)
    if any(outcome.status != "succeeded" for outcome in outcomes.values()):
        ctx.exit(1)
    note("\nTo get its code:    ", ("stepwell init --example desk", "bold"))
    if model is None:
        switch = f"ANTHROPIC_API_KEY=... stepwell demo --model {REAL_MODEL}"
        note("For a real model:   ", (switch, "bold"))


def _keep_to(folder: Path, model: str | None) -> None:
    """The settings of somebody's real deployment must not reach the demo."""
    for name in [name for name in os.environ if name.upper().startswith("STEPWELL_")]:
        del os.environ[name]
    os.environ.pop(SETTINGS_VARIABLE, None)
    os.environ.update(STEPWELL_PROJECT=str(folder), SUPPORT_MODEL=model or "")


def _converse(client: Client, worker: LocalWorker, as_json: bool) -> dict[str, Outcome[Any]]:
    def approve(approval: Approval) -> None:
        note(("  Nobody can be asked here, so the demo approves it.", "dim"))
        client.approvals.approve(approval.id, actor="demo")

    outcomes = {}
    for said in TURNS:
        note("\n", ("Customer: ", "bold cyan"), said)
        run = client.submit("support", said, session_id="demo", user_id="customer")
        follower = Follower(client, run.id, worker.when_quiet, unattended=approve)
        outcomes[run.id] = outcome = follower.follow()
        if not as_json:
            follower.show_answer(outcome)
        if outcome.status != "succeeded":
            break
    return outcomes


def _show_bill(client: Client, outcomes: dict[str, Outcome[Any]]) -> None:
    show()
    show_tree(*(client.run(run_id).inspect() for run_id in outcomes))
    spent = sum(outcome.cost_micros for outcome in outcomes.values())
    show("\nThe conversation cost ", (cost(spent), "bold"), ".")
