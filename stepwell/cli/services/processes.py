"""`stepwell worker`, `dispatcher` and `serve`: the processes of a deployment."""

import logging
from collections.abc import Callable
from contextlib import closing

import click

from stepwell.cli.options import Command
from stepwell.cli.signals import on_stop_signals
from stepwell_broker.dispatcher.loop import Dispatcher
from stepwell_broker.redis.health.rights import require_rights
from stepwell_broker.redis.store import WORKER_RETRY_SECONDS, Store
from stepwell_shared.redis_urls import without_password
from stepwell_shared.settings import DEFAULT_QUEUE, load_settings
from stepwell_workers.telemetry.logs import configure_logging

log = logging.getLogger("stepwell")

level_option = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
)
json_logs_option = click.option("--json", "as_json", is_flag=True, help="Log lines of JSON.")
host_option = click.option(
    "--host", default="127.0.0.1", show_default=True, help="Where to listen."
)


SERVER_PORT, FLOWER_PORT = 8000, 5555


def port_option(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        default=default,
        help=f"0 takes any free port.  [default: {default}]",
    )


@click.command()
@click.option("--concurrency", type=click.IntRange(1, 10_000), metavar="N", help="Steps at once.")
@click.option(
    "--queues",
    metavar="A,B",
    multiple=True,
    default=[DEFAULT_QUEUE],
    help=f"The queues to serve.  [default: {DEFAULT_QUEUE}]",
)
@level_option
@json_logs_option
def worker(concurrency: int | None, queues: tuple[str, ...], log_level: str, as_json: bool) -> None:
    """Do model calls and tool calls, until SIGTERM or Ctrl-C."""
    from stepwell_workers.runtime.tasks import DEFAULT_CONCURRENCY
    from stepwell_workers.runtime.worker import run_worker

    configure_logging(log_level.upper(), as_json)
    names = tuple(dict.fromkeys(name.strip() for given in queues for name in given.split(",")))
    status = run_worker(load_settings(), concurrency or DEFAULT_CONCURRENCY, names)
    click.get_current_context().exit(status)


@click.command()
@level_option
@json_logs_option
def dispatcher(log_level: str, as_json: bool) -> None:
    """Fire timers and recover lost steps. Every worker does this too."""
    configure_logging(log_level.upper(), as_json)
    with closing(Store(load_settings(), retry_for=WORKER_RETRY_SECONDS)) as store:
        require_rights(store)
        loop = Dispatcher(store)
        with on_stop_signals(lambda *_: loop.stop()):
            log.info("Dispatching for %s", without_password(store.url))
            loop.run()


@click.command()
@host_option
@port_option(SERVER_PORT)
@click.option("--flower-url", metavar="URL", help="Where the console's link to Flower leads.")
@level_option
@json_logs_option
def serve(host: str, port: int, flower_url: str | None, log_level: str, as_json: bool) -> None:
    """Serve the HTTP API and the console. With no token configured, it makes one."""
    from stepwell import server

    configure_logging(log_level.upper(), as_json)
    server.serve(host, port, flower_url)
