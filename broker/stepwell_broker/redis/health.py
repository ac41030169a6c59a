"""What a Redis server says of itself."""

from msgspec import Struct

from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError


class ServerInfo(Struct, frozen=True):
    """`version` is the Redis that it claims to be. `fsync` is None if it won't tell."""

    name: str
    version: tuple[int, ...]
    is_cluster: bool
    is_primary: bool
    has_append_only_file: bool
    can_write_to_disk: bool
    fsync: str | None
    eviction_policy: str | None
    used_memory: int
    max_memory: int


def ping(store: Store) -> None:
    """Raise UNAVAILABLE unless Redis answers."""
    store.call("PING")


def server_info(store: Store) -> ServerInfo:
    info = dict(line.partition(":")[::2] for line in store.call("INFO").decode().splitlines())
    version, valkey = info["redis_version"], info.get("valkey_version")
    return ServerInfo(
        name=f"Valkey {valkey}" if valkey else f"Redis {version}",
        version=tuple(map(int, version.split(".")[:2])),
        is_cluster=info.get("cluster_enabled") == "1",
        is_primary=info.get("role") == "master",
        has_append_only_file=info.get("aof_enabled") == "1",
        can_write_to_disk=info.get("aof_last_write_status") != "err",
        fsync=_fsync(store),
        eviction_policy=info.get("maxmemory_policy"),
        used_memory=int(info["used_memory"]),
        max_memory=int(info.get("maxmemory", 0)),
    )


def _fsync(store: Store) -> str | None:
    try:
        return str(store.call("CONFIG", "GET", "appendfsync")[1].decode())
    except (StepwellError, IndexError):
        return None
