"""A URL as redis-py's arguments. Every connection is made from these, Celery's too."""

from functools import lru_cache
from typing import Any

import redis
from redis.connection import AbstractConnection, parse_url

from stepwell_broker.redis.failover import followers
from stepwell_broker.redis.failover.reports import Address
from stepwell_broker.redis.failover.sentinels import TIMEOUT, Sentinels
from stepwell_shared.errors import invalid_config
from stepwell_shared.redis_urls import SentinelUrl, split_sentinel_url

SOCKET_TIMEOUT = 10
CONNECT_TIMEOUT = 3

# A URL may have these, for the sake of other programs. Stepwell resends commands by its own rules,
# sizes its own pools, and reads replies as the bytes of protocol 2.
_IGNORED = (
    "decode_responses",
    "health_check_interval",
    "legacy_responses",
    "max_connections",
    "retry_on_error",
    "retry_on_timeout",
    "timeout",
)


class Endpoint:
    def __init__(self, url: str) -> None:
        sentinel = split_sentinel_url(url)
        given: dict[str, Any] = parse_url(sentinel.master if sentinel else url)  # type: ignore[no-untyped-call]
        self.connection_class: type[AbstractConnection]
        self.connection_class = given.pop("connection_class", redis.Connection)
        self.options: dict[str, Any] = {
            "db": 0,
            "socket_connect_timeout": CONNECT_TIMEOUT,
            **{name: value for name, value in given.items() if name not in _IGNORED},
            "protocol": 2,
            # Any less would cut blocking reads short.
            "socket_timeout": max(given.get("socket_timeout", 0), SOCKET_TIMEOUT),
        }
        self.sentinels: Sentinels | None = None
        if sentinel:
            is_tls = self.connection_class is redis.SSLConnection
            self.options["sentinels"] = self.sentinels = self._sentinels(sentinel, is_tls)
            self.connection_class = (
                followers.TlsMasterConnection if is_tls else followers.MasterConnection
            )

    def connection(self) -> AbstractConnection:
        """Return a connection that opens with its first command."""
        return self.connection_class(**self.options)

    def connection_to(self, address: Address) -> AbstractConnection:
        """Return a connection to another server, with the master's login."""
        is_tls = issubclass(self.connection_class, redis.SSLConnection)
        options = {name: value for name, value in self.options.items() if name != "sentinels"}
        options["host"], options["port"] = address
        kind: type[AbstractConnection] = redis.SSLConnection if is_tls else redis.Connection
        return kind(**options)

    def _sentinels(self, url: SentinelUrl, is_tls: bool) -> Sentinels:
        given = self.options
        own = {name: given.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        masters = {name: given[name] for name in own if name in given}
        options = {
            **own,
            **{name: value for name, value in given.items() if name.startswith("ssl_")},
            "ssl": is_tls,
            "protocol": 2,
            "decode_responses": True,
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
        }
        return Sentinels(url.sentinels, url.service, options, {} if own["password"] else masters)


# So that a process has one set of connections to its Sentinels.
@lru_cache(maxsize=32)
def endpoint_of(url: str) -> Endpoint:
    try:
        endpoint = Endpoint(url)
        endpoint.connection()
    except (ValueError, TypeError, redis.RedisError) as error:
        problem = str(error).rpartition("__init__() ")[2].rstrip(".")
        problem = problem.replace("got an unexpected keyword argument", "redis-py has no option")
        raise invalid_config("redis_url", f"{problem}.") from None
    return endpoint
