"""`stepwell submit`"""

from typing import Any

import click

from stepwell.cli.batches.files import InputFile
from stepwell.cli.batches.outcomes import Outcomes, check_results_file
from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.terminal import note, show_json
from stepwell.cli.inputs import input_for, typed_text
from stepwell.cli.local_worker import LocalWorker, warn_of_idle_queues
from stepwell.cli.options import json_option, results_option, submit_options
from stepwell.cli.project.local_agents import publish_local_agents
from stepwell.cli.signals import stop_as_on_ctrl_c
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.submit.arguments import check_agent_name
from stepwell_shared.errors import invalid_input


@click.command()
@click.argument("agent")
@click.argument("input", required=False)
@click.option("--file", metavar="PATH", help="JSON Lines: an input on each line. - is stdin.")
@click.option("--key-field", metavar="NAME", help="The field that has a line's idempotency key.")
@click.option("--wait", is_flag=True, help="Print each outcome, in the order of the inputs.")
@results_option
@submit_options
@json_option
def submit(
    agent: str,
    input: str | None,
    file: str | None,
    key_field: str | None,
    wait: bool,
    results: str | None,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Queue one run, or one for each line of a file, and print their ids.

    A file is a batch. If any line is bad, nothing is queued. If the command is cut short, run it
    again: it adds only the runs that are missing.
    """
    check_agent_name(agent)
    if (input is None) == (file is None):
        raise invalid_input("submit", "give INPUT or --file, but not both.")
    if file is not None and (options["session_id"], options["idempotency_key"]) != (None, None):
        raise invalid_input("--file", "--session and --idempotency-key belong to a single run.")
    if file is None and key_field is not None:
        raise invalid_input("--key-field", "it needs --file. For one run, use --idempotency-key.")
    check_results_file(results, file)
    if file is not None and options.pop("files"):
        raise invalid_input("--file", "--attach belongs to a single run.")
    stop_as_on_ctrl_c()
    client = connect()
    store, wait, lines = store_of(client), wait or results is not None, None
    run_ids, all_is_well = list[str](), True
    try:
        with LocalWorker(store) as worker:
            worker.provide(agent) if wait else publish_local_agents(store, agent)
            if file is None:
                value = input_for(Catalogue(store).find(agent), typed_text(input or ""))
                run_ids = [client.submit(agent, value, **options).id]
            else:
                lines = InputFile(store, agent, file, key_field, options)
                run_ids = lines.submit()
            if wait:
                batch = lines.plan.batch if lines else None
                outcomes = Outcomes(client, run_ids, batch, worker.when_quiet, options["tenant"])
                all_is_well = outcomes.deliver(results, as_json, lines.places() if lines else ())
        if not wait:
            for run_id in run_ids:
                show_json({"id": run_id}) if as_json else click.echo(run_id)
            warn_of_idle_queues(store)
    except KeyboardInterrupt:
        if lines:
            note(("Stopped. No run was cancelled. To go on, run the same command again.", "dim"))
        elif run_ids:
            note(("Stopped waiting. No run was cancelled: see `stepwell runs list`.", "dim"))
        raise
    if lines:
        lines.finish()
    click.get_current_context().exit(not all_is_well)
