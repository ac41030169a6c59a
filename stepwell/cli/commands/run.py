"""`stepwell run`"""

from typing import Any, get_args

import click

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.terminal import note
from stepwell.cli.following import Follower
from stepwell.cli.inputs import input_for, typed_text
from stepwell.cli.local_worker import LocalWorker
from stepwell.cli.options import json_option, submit_options
from stepwell.cli.signals import stop_as_on_ctrl_c
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.submit.arguments import check_agent_name
from stepwell_broker.submit.busy_sessions import IfBusy
from stepwell_shared.checks import check_seconds


@click.command()
@click.argument("agent")
@click.argument("input")
@submit_options
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="Give up waiting. It is not cancelled."
)
@click.option(
    "--if-busy",
    type=click.Choice(get_args(IfBusy)),
    default="queue",
    help="What to do if the session has a live turn.  [default: queue]",
)
@json_option
def run(
    agent: str,
    input: str,
    options: dict[str, Any],
    timeout: float | None,
    if_busy: IfBusy,
    as_json: bool,
) -> None:
    """Run an agent, and follow it to its answer. Ctrl-C cancels it.

    INPUT is text, JSON for an agent with a typed input, or - for standard input. With no Redis
    configured, this starts the private one and a worker, and stops both.
    """
    check_agent_name(agent)
    if timeout is not None:
        check_seconds("--timeout", timeout)
    text, options = typed_text(input), options | {"if_busy": if_busy}
    stop_as_on_ctrl_c()
    client = connect()
    store = store_of(client)
    with LocalWorker(store) as worker:
        worker.provide(agent)
        started = client.submit(agent, input_for(Catalogue(store).find(agent), text), **options)
        try:
            follower = Follower(client, started.id, worker.when_quiet)
            outcome = follower.follow(timeout)
        except KeyboardInterrupt:
            if started.cancel():
                note((f"Cancelled {started.id}.", "yellow"))
            raise
        follower.conclude(outcome, as_json)
