"""The rights that Stepwell's user needs. docs/operations/deploying.md has them as an ACL rule."""

import logging
import time

from stepwell_broker.redis.connections import Outage
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import invalid_config
from stepwell_shared.redis_urls import without_password

log = logging.getLogger(__name__)

_REFUSED = Script("redis/health/rights")

# Each in a form that Redis can judge, where K stands for a key and C for a channel.
_USES = """
    blmpop 0 1 K LEFT, del K, eval 0 0, evalsha 0 0, exec, exists K, expire K 0, get K, hdel K 0,
    hexists K 0, hget K 0, hgetall K, hincrby K 0 0, hkeys K, hlen K, hmget K 0, hscan K 0,
    hset K 0 0, hsetnx K 0 0, hvals K, incr K, info, lindex K 0, llen K, lpop K, lpush K 0,
    lrange K 0 0, lrem K 0 0, lset K 0 0, scan 0,
    multi, persist K, pexpire K 0, pexpireat K 0, ping, psubscribe C,
    publish C 0, punsubscribe, rpop K, rpush K 0, sadd K 0, script|exists 0, script|load 0, set K 0,
    smembers K, srem K 0, time, unlink K, wait 0 0, xadd K * 0 0, xlen K, xrange K - +,
    xread STREAMS K 0, xrevrange K + -, zadd K 0 0, zcard K, zcount K 0 0, zmscore K 0,
    zrange K 0 0, zrangebylex K - +, zrangebyscore K 0 0, zrem K 0, zremrangebyrank K 0 0,
    zremrangebyscore K 0 0, zrevrangebyscore K 0 0, zscan K 0, zscore K 0
"""
USES = {use.split()[0]: use.split() for use in _USES.split(",")}


def missing_rights(store: Store) -> list[str]:
    """Return what the user lacks, in the words of ACL SETUSER."""
    prefix = store.keys.prefix
    remote_control, events = channels = _celery_channels(store)
    forms = {"K": store.keys.agents, "C": remote_control}
    uses = {name: _spelt(use, forms) for name, use in USES.items()}
    uses |= {"events": f"psubscribe {events}", "mark": f"publish {store.keys.replication} 0"}
    if not store.waits_for_replicas:
        del uses["wait"], uses["mark"]
    uses["celery"] = f"llen {store.keys.celery_list('any')}"
    verdicts = zip(uses, store.run(_REFUSED, *uses.values(), retry_for=0), strict=True)
    refused = {name for name, is_refused in verdicts if is_refused}

    # Redis doesn't say whether it is the command that it refuses, or its key or channel.
    on_keys = {name for name, use in USES.items() if "K" in use}
    on_channels = {"psubscribe", "publish"}
    missing = []
    if on_keys <= refused or ("celery" in refused and "llen" not in refused):
        missing.append(f"~{prefix}*")
        refused -= on_keys
    if refused & {*on_channels, "events", "mark"}:
        missing += [f"&{pattern}" for pattern in (f"{prefix}*", *channels)]
        refused |= on_channels
    return missing + sorted(f"+{name}" for name in refused & USES.keys())


def _spelt(use: list[str], forms: dict[str, str]) -> str:
    return " ".join(forms.get(word, word) for word in use).replace("|", " ", 1)


def _celery_channels(store: Store) -> tuple[str, str]:
    """Redis allows a subscription to a pattern only if the rule has that very pattern."""
    start = f"{store.keys.celery}/{store.connections.endpoint.options['db']}."
    return f"{start}celery.pidbox", f"{start}celeryev/*"


def lacking(store: Store, missing: list[str]) -> tuple[str, str]:
    """Return the problem and its cure."""
    user = store.connections.endpoint.options.get("username", "default")
    rule = " ".join(right if right.startswith("+") else f"'{right}'" for right in missing)
    return (
        f"user {user!r} of {without_password(store.url)} lacks rights that Stepwell needs.",
        f"Grant them on each server: ACL SETUSER {user} {rule}",
    )


def require_rights(store: Store) -> None:
    """Raise unless the user may do all that a worker does. An outage is waited out.

    A script that is denied a command half way has written the first half, so none must start.
    """
    complain = Complaint(log, "Waiting to start")
    while True:
        try:
            missing = missing_rights(store)
            break
        except Outage as outage:
            complain(outage.message)
            time.sleep(0.5)
    if missing:
        raise invalid_config("redis_url", " ".join(lacking(store, missing)))
    store.connections.outlasts_denials = True
