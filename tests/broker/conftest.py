import secrets
from contextlib import closing

import pytest

from stepwell_broker.redis.store import Store
from stepwell_shared.settings import load_settings
from tests.support.keyspace import GRACE, LEASE, Keyspace


@pytest.fixture
def space(redis_server, tmp_path):
    """An empty namespace, which no worker or dispatcher serves."""
    timing = f"[timing]\nlease = {LEASE / 1000}\nresend_grace = {GRACE / 1000}\n"
    (tmp_path / "stepwell.toml").write_text(f"max_queued_runs = 5\n{timing}")
    settings = load_settings(tmp_path, namespace=f"test-{secrets.token_hex(4)}")
    with closing(Store(settings, redis_server.url)) as store:
        yield Keyspace(store, redis_server.raw)
