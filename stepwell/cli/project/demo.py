"""`stepwell demo`"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.phrases import cost
from stepwell.cli.display.reports import show_tree
from stepwell.cli.display.terminal import counted, note, show, show_json
from stepwell.cli.following import Follower, outcome_record
from stepwell.cli.local_worker import LocalWorker
from stepwell.cli.options import json_option
from stepwell.cli.project.init import copy_template
from stepwell.cli.signals import stop_as_on_ctrl_c
from stepwell.client.blocking import Client
from stepwell_shared.errors import invalid_input
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.outcomes import Event, Outcome
from stepwell_shared.settings import BUILT_IN_PROVIDERS
from stepwell_workers.user_code.django import SETTINGS_VARIABLE

TURNS = ("My lamp came broken. It is order 1042.", "Yes, please refund it.")
REAL_MODEL = "anthropic:claude-sonnet-5-5"
STATEMENT = "bank-statement.txt"
# The default is 10 s, which is long to watch.
LEASE_SECONDS = 2


@click.command()
@click.option("--model", metavar="ALIAS:MODEL", help=f"A real model, such as {REAL_MODEL}.")
@json_option
def demo(model: str | None, as_json: bool) -> None:
    """Watch an agent refund $80, lose its worker at the worst moment, and pay only once.

    It asks you first. It runs in a temporary folder, on a Redis and a worker of its own.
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
    note("An agent will refund $80 through a bank that pays twice if it is told twice.")
    note("At the worst moment, the demo will kill the worker.")
    note((f"The model is {kind}.", "dim"))
    client = connect()
    with LocalWorker(store_of(client)) as worker:
        worker.start()
        outcomes = _converse(client, worker, folder / STATEMENT, as_json)
        if as_json:
            show_json([outcome_record(*turn) for turn in outcomes.items()])
        else:
            _show_bill(client, outcomes)
            _show_statement(folder / STATEMENT)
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
    os.environ.update(
        STEPWELL_PROJECT=str(folder),
        STEPWELL_TIMING__LEASE=str(LEASE_SECONDS),
        SUPPORT_MODEL=model or "",
        SUPPORT_BANK_STATEMENT=str(folder / STATEMENT),
    )


class _Director(Follower):
    """Kills the worker once the bank has paid, and then plays the operator who finds that out."""

    def __init__(self, client: Client, run_id: str, worker: LocalWorker, statement: Path) -> None:
        super().__init__(client, run_id, worker.when_quiet, unattended=self._approve)
        self._worker, self._statement = worker, statement
        self._has_killed = False

    def _act_on(self, event: Event) -> None:
        if event.type == "tool.started" and event.data["tool"] == "refund" and not self._has_killed:
            self._kill_once_paid()
        elif event.type == "approval.requested" and event.data["kind"] == "doubt":
            self._settle(event.data["id"])
        else:
            super()._act_on(event)

    def _approve(self, approval: Approval) -> None:
        note(("  Nobody can be asked here, so the demo approves it.", "dim"))
        self._client.approvals.approve(approval.id, actor="demo")

    def _kill_once_paid(self) -> None:
        run = self._client.run(self.run_id)
        while not _payments(self._statement):
            if self._worker.has_died or run.status() != "running":
                return
            time.sleep(0.02)
        self._worker.kill()
        self._has_killed = True
        self._narration.pause()
        note("\n", ("kill -9: the worker is dead.", "bold red"))
        note("The bank has paid, and Stepwell has not heard that. A retry would pay again.")
        note("A new worker takes over.\n")
        self._worker.start()

    def _settle(self, doubt_id: str) -> None:
        self._narration.pause()
        note("\n", ("Stepwell doesn't repeat the refund. It asks a person what happened.", "bold"))
        if paid := _payments(self._statement):
            note("The demo finds the payment at the bank, and gives its receipt as the result.\n")
            self._client.approvals.resolve(doubt_id, actor="demo", action="result", result=paid[-1])
        else:
            note("The demo finds no payment at the bank, and has the call made again.\n")
            self._client.approvals.resolve(doubt_id, actor="demo", action="retry")


def _payments(statement: Path) -> list[str]:
    return statement.read_text().splitlines() if statement.exists() else []


def _converse(
    client: Client, worker: LocalWorker, statement: Path, as_json: bool
) -> dict[str, Outcome[Any]]:
    outcomes = {}
    for said in TURNS:
        note("\n", ("Customer: ", "bold cyan"), said)
        run = client.submit("support", said, session_id="demo", user_id="customer")
        director = _Director(client, run.id, worker, statement)
        outcomes[run.id] = outcome = director.follow()
        if not as_json:
            director.show_answer(outcome)
        if outcome.status != "succeeded":
            break
    return outcomes


def _show_bill(client: Client, outcomes: dict[str, Outcome[Any]]) -> None:
    show()
    show_tree(*(client.run(run_id).inspect() for run_id in outcomes))
    spent = sum(outcome.cost_micros for outcome in outcomes.values())
    show("\nThe conversation cost ", (cost(spent), "bold"), ".")


def _show_statement(statement: Path) -> None:
    paid = _payments(statement)
    show("The bank's statement has ", (counted(len(paid), "payment"), "bold"), ":" if paid else ".")
    for line in paid:
        show(f"  {line}")
