"""Sending a step again when its Celery message was lost."""

import logging

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

log = logging.getLogger(__name__)

_SCRIPT = Script("dispatcher/steps/resend_lost")


def resend_lost(store: Store) -> bool:
    """Do one batch, and say whether any step was lost, which may then be due."""
    resent, adopted = store.run(_SCRIPT, store.resend_grace_ms, retry_for=0)
    if resent:
        log.info("Resending %d lost steps", resent)
    return bool(resent or adopted)
