"""Taking expired sessions out of their lists."""

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/retention/forget_sessions")


def forget_sessions(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    return bool(store.run(_SCRIPT, retry_for=0))
