"""A fleet whose workers have no `history_url`, and a client that has: the test does the copying."""

from contextlib import contextmanager

from sqlalchemy import text

from stepwell import Client
from stepwell_broker import faults
from stepwell_broker.history.copying.trees import copy_owed
from stepwell_broker.history.expiry.trees import Expiry
from stepwell_broker.history.state import database_for, read_backlog, switch_database, turn_off
from tests.support.waiting import PATIENCE, wait_for


class History:
    def __init__(self, fleet, url):
        self.fleet, self.url = fleet, url
        self.client = Client(fleet.redis.url, namespace=fleet.namespace, history_url=url)
        self.store = self.client._store
        self.database = database_for(self.store.settings)

    def run(self, agent, input="go", **options):
        """Submit, and return the run once it has ended."""
        run = self.client.submit(agent, input, **options)
        run.result(PATIENCE)
        return run

    def retired(self, run):
        wait_for(lambda: self.store.call("HGET", self.store.keys.run(run.id), "retired"), "its end")

    def copy(self):
        self.fleet.wait_until_at_rest()
        self.copy_now()

    def copy_now(self):
        wait_for(lambda: not copy_owed(self.store) and not read_backlog(self.store).trees, "a copy")

    def make_due(self, *runs):
        """As if their time in Redis were over."""
        keys = self.store.keys
        for run in runs:
            self.store.call("HDEL", keys.run(run.id), "held")
            self.store.call("ZADD", keys.retained, "XX", 0, run.id)

    def move(self, *runs):
        """Copy all that is owed, and have these trees leave Redis, one after the other."""
        self.copy()
        for run in runs:
            self.make_due(run)
            wait_for(lambda run=run: not self.is_retained(run), "a tree to leave Redis")

    def is_retained(self, run):
        return self.store.call("ZSCORE", self.store.keys.retained, run.id) is not None

    def expire(self):
        """Delete from SQL all that has moved."""
        expiry = Expiry(self.store, 0)
        while expiry():
            pass

    def query(self, sql, **parameters):
        with self.database.reading() as connection:
            return [tuple(row) for row in connection.execute(text(sql), parameters)]

    def __enter__(self):
        self.database.migrate()
        switch_database(self.store)
        return self

    def __exit__(self, *exception):
        # So that the next database begins with none of these runs.
        turn_off(self.store)
        retained = self.store.keys.retained
        for root in self.store.call("ZRANGE", retained, 0, -1):
            self.store.call("HDEL", self.store.keys.run(root.decode()), "held", "resumed_as")
            self.store.call("ZADD", retained, "XX", 0, root)
        wait_for(lambda: not self.store.call("ZCARD", retained), "all runs to be deleted")
        self.client.close()


@contextmanager
def at_point(name, act):
    """Do something the first time that this process reaches a fault point."""

    def observe(reached, _):
        if reached == name and observe in faults.observers:
            faults.observers.remove(observe)
            act()

    faults.observers.append(observe)
    try:
        yield
    finally:
        was_missed = observe in faults.observers
        if was_missed:
            faults.observers.remove(observe)
    assert not was_missed, name
