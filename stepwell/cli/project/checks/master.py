"""Whether the master is set up to keep what it is given."""

from collections.abc import Iterator

from stepwell.cli.connection import is_private
from stepwell.cli.project.checks.failover import examine_failover
from stepwell.cli.project.checks.findings import Finding
from stepwell_broker.redis.health.rights import lacking, missing_rights
from stepwell_broker.redis.health.servers import ServerInfo, server_info
from stepwell_broker.redis.private.server import OLDEST_VERSION
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError
from stepwell_shared.redis_urls import without_password

NEARLY_FULL = 0.9


def examine_redis(store: Store) -> Iterator[Finding]:
    try:
        info = server_info(store)
    except StepwellError:
        # It may be INFO that the user lacks.
        if not (lacks := list(_rights(store))):
            raise
        yield from lacks
        return
    name = info.name
    place = ", the project's own," if is_private(store) else f" at {without_password(store.url)}"
    if info.version < OLDEST_VERSION:
        yield Finding("problem", "redis", f"{name}{place} is too old.", "Use 7.0 or later.")
    else:
        yield Finding("ok", "redis", f"{name}{place} answers.")
    if info.is_cluster:
        yield Finding("problem", "redis", "It is in cluster mode.", "Use a single primary.")
    if not info.is_primary:
        yield Finding("problem", "redis", "It is a replica.", "Point redis_url at the primary.")
    elif info.version >= OLDEST_VERSION and info.can_write_to_disk:
        yield from _rights(store)
    yield _persistence(info)
    if (policy := info.eviction_policy) != "noeviction":
        problem = f"Its maxmemory-policy is {policy}: when full, it drops runs and budgets."
        yield Finding("problem", "redis", problem, "Set `maxmemory-policy noeviction`.")
    else:
        yield Finding("ok", "redis", "It evicts nothing.")
    used, most = info.used_memory, info.max_memory
    if most and used > NEARLY_FULL * most:
        problem = f"It has used {used / most:.0%} of maxmemory. When full, it refuses new runs."
        yield Finding("warning", "redis", problem, "Raise maxmemory, or lower retention.")
    if info.is_primary and not is_private(store):
        yield from examine_failover(store)


def _rights(store: Store) -> Iterator[Finding]:
    if missing := missing_rights(store):
        problem, cure = lacking(store, missing)
        yield Finding("problem", "redis", f"The {problem}", cure)


def _persistence(info: ServerInfo) -> Finding:
    if not info.has_append_only_file:
        problem = "Its append-only file is off: a restart loses runs, and may repeat their writes."
        return Finding("problem", "redis", problem, "Set `appendonly yes`, `appendfsync always`.")
    if not info.can_write_to_disk:
        return Finding("problem", "redis", "It can't write to disk.", "Read its log; free space.")
    if (fsync := info.fsync) is None:
        problem = "It won't tell its appendfsync."
        return Finding("warning", "redis", problem, "Check with its operator that it is `always`.")
    if fsync != "always":
        problem = f"Its appendfsync is {fsync}: a power cut can lose commits, and repeat a write."
        return Finding("warning", "redis", problem, "Set `appendfsync always`.")
    return Finding("ok", "redis", "Every commit is on disk before it is acknowledged.")
