"""Letting go of the files of runs, sessions and uploads that are gone."""

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/retention/release_files")


def release_files(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    return bool(store.run(_SCRIPT, retry_for=0))
