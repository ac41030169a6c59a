"""`stepwell history`"""

from contextlib import closing

import click

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.terminal import counted, show, show_json
from stepwell.cli.options import json_option
from stepwell_broker.history import state
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import load_settings


@click.group()
def history() -> None:
    """Look after the database to which finished runs are copied."""


@history.command()
@json_option
def migrate(as_json: bool) -> None:
    """Make the tables at history_url, or upgrade them. It is safe to repeat, and needs no Redis."""
    with closing(state.database_for(load_settings(), "`history migrate`")) as database:
        before, after = database.migrate()
    if as_json:
        show_json({"database": database.place, "revision": after, "changed": before != after})
    elif before == after:
        show(f"The tables at {database.place} are up to date.")
    else:
        show(f"{'Upgraded' if before else 'Made'} the tables at {database.place}.")


@history.command()
@json_option
def switch(as_json: bool) -> None:
    """Go on with the database at history_url, in place of another.

    It gets what Redis still holds, and all later runs. Runs that have moved stay in the other.
    """
    store = store_of(connect())
    place = state.database_for(store.settings, "`history switch`").place
    state.switch_database(store)
    if as_json:
        show_json({"database": place})
    else:
        show(f"Finished runs are now copied to {place}.")


@history.command()
@json_option
def stop(as_json: bool) -> None:
    """Keep no more history, so that runs are deleted after their retention, copied or not.

    First take history_url out of every process's settings. The database is left as it is.
    """
    store = store_of(connect())
    if store.settings.history_url:
        problem = "history_url is still set, so a worker would turn history on again."
        raise StepwellError("CONFLICT", f"{problem} Take it out, and restart the workers.")
    backlog = state.read_backlog(store)
    acts = state.turn_off(store)
    uncopied = backlog.trees if backlog else 0
    if as_json:
        show_json({"uncopied": uncopied, "uncopied_acts": acts})
    else:
        left = f"{counted(uncopied, 'finished tree')} and {counted(acts, 'audited act')}"
        show(f"History is off, with {left} not copied.")
