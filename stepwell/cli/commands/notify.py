"""`stepwell notify`"""

import click

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.terminal import show, show_json
from stepwell.cli.inputs import parse_json, typed_text
from stepwell.cli.local_worker import warn_of_idle_queues
from stepwell.cli.options import json_option, tenant_option
from stepwell.client.blocking import DEFAULT_TTL


@click.command()
@click.argument("topic")
@click.argument("data", required=False)
@click.option("--idempotency-key", metavar="KEY", help="The same key and topic notify once.")
@click.option(
    "--ttl",
    type=float,
    metavar="SECONDS",
    default=DEFAULT_TTL,
    help=f"How long it is kept if nothing waits.  [default: {DEFAULT_TTL}]",
)
@tenant_option
@json_option
def notify(
    topic: str,
    data: str | None,
    idempotency_key: str | None,
    ttl: float,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Settle the oldest wait on TOPIC. If there is none, keep this for the next.

    DATA is the result of the call that waits: JSON, or - for standard input.
    """
    value = None
    if data is not None:
        value = parse_json("DATA", typed_text(data), "Write text as '\"done\"'.")
    client = connect()
    receipt = client.notify(topic, value, idempotency_key, ttl, tenant=tenant)
    if as_json:
        show_json(receipt)
    elif receipt.duplicate:
        fate = f"delivered to {receipt.run_id}" if receipt.run_id else "kept"
        show(f"This key was used before, and that notification was {fate}.")
    elif receipt.run_id:
        show(f"Delivered to {receipt.run_id}.")
        warn_of_idle_queues(store_of(client))
    else:
        show(f"Nothing waits on this topic, so it is kept for {ttl:,.10g} s.")
