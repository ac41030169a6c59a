"""`stepwell batches`"""

from collections.abc import Sequence
from typing import Any

import click

from stepwell.cli.batches.outcomes import Outcomes, check_results_file
from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.phrases import cost, with_tenants
from stepwell.cli.display.progress import by_status
from stepwell.cli.display.terminal import counted, local_time, note, show, show_json, show_table
from stepwell.cli.local_worker import LocalWorker, warn_of_idle_queues
from stepwell.cli.options import (
    count_option,
    first,
    json_option,
    restart_options,
    results_option,
    tenant_filter,
    tenant_option,
)
from stepwell.cli.signals import stop_as_on_ctrl_c
from stepwell_broker.batches.changes import BatchChange
from stepwell_broker.batches.totals import Batch
from stepwell_shared.records.outcomes import FINAL_STATUSES


@click.group()
def batches() -> None:
    """Count, cancel and resume runs by their batch. `runs list --batch` lists them."""


@batches.command("list")
@tenant_filter
@count_option
@json_option
def list_batches(tenant: str | None, max_count: int, as_json: bool) -> None:
    """List batches, newest first."""
    found = first(connect().batches.list(tenant=tenant), max_count)
    show_json(found) if as_json else _show(found)


@batches.command("show")
@click.argument("name")
@tenant_option
@json_option
def show_batch(name: str, tenant: str | None, as_json: bool) -> None:
    """Show how many of a batch's runs have each status, and what they have cost."""
    batch = connect().batches.get(name, tenant=tenant)
    show_json(batch) if as_json else _show([batch])


@batches.command()
@click.argument("name")
@tenant_option
@results_option
@json_option
def wait(name: str, tenant: str | None, results: str | None, as_json: bool) -> None:
    """Wait for a batch's runs, and print their outcomes, oldest first. Ctrl-C cancels nothing."""
    stop_as_on_ctrl_c()
    client = connect()
    client.batches.get(name, tenant=tenant)
    check_results_file(results)
    runs = [*client.runs.list(batch=name, tenant=tenant)][::-1]
    with LocalWorker(store_of(client)) as worker:
        if live := next((run for run in runs if run.status not in FINAL_STATUSES), None):
            worker.provide(live.agent)
        outcomes = Outcomes(client, [run.id for run in runs], name, worker.when_quiet, tenant)
        all_is_well = outcomes.deliver(results, as_json)
    click.get_current_context().exit(not all_is_well)


@batches.command()
@click.argument("name")
@tenant_option
@json_option
def cancel(name: str, tenant: str | None, as_json: bool) -> None:
    """Cancel each run that has not ended. A write that has begun is waited for."""
    _conclude(connect().batches.cancel(name, tenant=tenant), "Cancelled", as_json)


@batches.command()
@click.argument("name")
@tenant_option
@restart_options
@json_option
def resume(name: str, tenant: str | None, options: dict[str, Any], as_json: bool) -> None:
    """Resume each run that failed, or was blocked, cancelled or in doubt.

    Limits, if any is given, replace all those of the submit. So do budgets.
    """
    client = connect()
    change = client.batches.resume(name, tenant=tenant, **options)
    warn_of_idle_queues(store_of(client))
    _conclude(change, "Resumed", as_json)


def _conclude(change: BatchChange, verb: str, as_json: bool) -> None:
    if as_json:
        show_json(change)
    else:
        said = f"{verb} {counted(change.changed, 'run')}."
        said += f" {change.skipped:,} had no need of it." if change.skipped else ""
        show(said + (f" {change.refused:,} could not be." if change.refused else ""))
        for run_id, reason in change.reasons.items():
            note((reason if run_id in reason else f"{run_id}: {reason}", "red"))
    click.get_current_context().exit(change.refused > 0)


def _show(found: Sequence[Batch]) -> None:
    rows = (
        [
            one.name,
            local_time(one.created_at),
            f"{one.ended:,} of {one.total:,}",
            cost(one.cost_micros),
            by_status(one.counts),
        ]
        for one in found
    )
    empty = "No batches. Submit one: stepwell submit AGENT --file PATH"
    show_table(*with_tenants(("batch", "created", "ended", "cost", "runs"), rows, found), empty)
