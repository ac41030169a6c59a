"""What a Redis server says of itself, and of those that may succeed it."""

import time
from collections.abc import Callable
from typing import Any

import redis
from msgspec import Struct

from stepwell_broker.redis.failover.replication import REPORT
from stepwell_broker.redis.failover.reports import Address, SentinelReport, master_report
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


class Topology(Struct, frozen=True):
    """The replicas that follow the master, and each Sentinel's report or why it gave none."""

    replicas: list[Address]
    sentinels: dict[Address, SentinelReport | str]


def ping(store: Store) -> None:
    """Raise UNAVAILABLE unless Redis answers."""
    store.call("PING")


def replica_info(store: Store, address: Address) -> ServerInfo | None:
    """Return None if it can't be asked from here."""
    connection = store.connections.endpoint.connection_to(address)

    def call(*command: str) -> Any:
        connection.send_command(*command)  # type: ignore[no-untyped-call]
        return connection.read_response()

    try:
        return _server_info(call)
    except redis.RedisError:
        return None
    finally:
        connection.disconnect()  # type: ignore[no-untyped-call]


def topology(store: Store) -> Topology:
    sentinels = store.connections.endpoint.sentinels
    links = master_report(store.call(*REPORT)).links
    return Topology([link.address for link in links], sentinels.answers() if sentinels else {})


def time_replication(store: Store) -> float:
    """Return how many seconds a wait for the replicas takes. Raise UNAVAILABLE if it fails."""
    began = time.monotonic()
    store.replicated(retry_for=1).call("PING")
    return time.monotonic() - began


def server_info(store: Store) -> ServerInfo:
    return _server_info(store.call)


def _server_info(call: Callable[..., Any]) -> ServerInfo:
    info = dict(line.partition(":")[::2] for line in call("INFO").decode().splitlines())
    version, valkey = info["redis_version"], info.get("valkey_version")
    return ServerInfo(
        name=f"Valkey {valkey}" if valkey else f"Redis {version}",
        version=tuple(map(int, version.split(".")[:2])),
        is_cluster=info.get("cluster_enabled") == "1",
        is_primary=info.get("role") == "master",
        has_append_only_file=info.get("aof_enabled") == "1",
        can_write_to_disk=info.get("aof_last_write_status") != "err",
        fsync=_fsync(call),
        eviction_policy=info.get("maxmemory_policy"),
        used_memory=int(info["used_memory"]),
        max_memory=int(info.get("maxmemory", 0)),
    )


def _fsync(call: Callable[..., Any]) -> str | None:
    try:
        return str(call("CONFIG", "GET", "appendfsync")[1].decode())
    except (StepwellError, redis.ResponseError, IndexError):
        return None
