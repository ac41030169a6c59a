"""A command's hold on Redis, which lasts until the command ends."""

import click

from stepwell.client.blocking import Client
from stepwell_broker.redis.store import Store


def connect() -> Client:
    return click.get_current_context().with_resource(Client())


def store_of(client: Client) -> Store:
    return client._store


def is_private(store: Store) -> bool:
    return store.settings.redis_url is None
