"""`stepwell flower`"""

import logging
import os
from contextlib import closing

import click

from stepwell.cli.environment import FLOWER_LOGIN as LOGIN
from stepwell.cli.services.processes import FLOWER_PORT, host_option, port_option
from stepwell.cli.signals import stop_as_on_ctrl_c
from stepwell_broker.queue.celery_app import make_app
from stepwell_broker.queue.flower import connect_flower
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.settings import load_settings

LOOPBACK = ("127.0.0.1", "localhost", "::1")


@click.command()
@host_option
@port_option(FLOWER_PORT)
def flower(host: str, port: int) -> None:
    """Show tasks and workers in Flower, read-only.

    FLOWER_BASIC_AUTH=user:password sets a login, which any host but loopback needs.
    """
    from flower.app import Flower
    from flower.options import default_options as options
    from flower.urls import settings as pages

    logins = logins_for(host)
    # It warns four times over when no worker is up yet, which is no fault.
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)
    stop_as_on_ctrl_c()
    with closing(Store(load_settings())) as store:
        store.read_clock()
        options.address, options.port, options.basic_auth = host, port, logins
        options.read_only = True
        # Its default is to switch on the events of every worker, against their setting.
        options.enable_events = False
        options.purge_offline_workers = 60
        options.tasks_columns = "name,state,received,runtime,uuid,worker"
        connect_flower(store)
        app = Flower(capp=make_app(store.url, store.settings), options=options, **pages)
        try:
            port = app.start_http_server()
        except OSError as error:
            problem = f"Flower can't listen on {host}:{port} ({error.strerror})."
            raise StepwellError("UNAVAILABLE", f"{problem} Choose another --port.") from None
        click.echo(f"Flower: http://{f'[{host}]' if ':' in host else host}:{port}/")
        try:
            app.start()
        except KeyboardInterrupt:
            app.stop()


def logins_for(host: str) -> list[str]:
    logins = [login for login in os.environ.get(LOGIN, "").split(",") if login]
    if not all(all(login.partition(":")) for login in logins):
        raise invalid_config(LOGIN, "write it as user:password, with no comma in either.")
    if not logins and host not in LOOPBACK:
        raise invalid_config("--host", f"beyond loopback, Flower needs {LOGIN}=user:password.")
    return logins
