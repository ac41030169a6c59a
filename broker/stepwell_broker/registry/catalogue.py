"""The agents that workers have published. It outlives the workers."""

import time
from collections.abc import Iterable

import msgspec

from stepwell_broker.redis.formats import FORMAT, check_format
from stepwell_broker.redis.store import Store
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.errors import StepwellError, suggest
from stepwell_shared.values import to_json

WAIT_FOR_A_WORKER = 10.0
_REMEMBER_FOR = 1.0


def publish_agents(store: Store, agents: Iterable[AgentInfo]) -> None:
    entries = [part for agent in agents for part in (agent.name, to_json((FORMAT, agent)))]
    if entries:
        store.call("HSET", store.keys.agents, *entries)


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: dict[str, tuple[float, AgentInfo]] = {}

    def all(self) -> list[AgentInfo]:
        agents = map(_decode, self._store.call("HVALS", self._store.keys.agents))
        return sorted(agents, key=lambda agent: agent.name)

    def is_empty(self) -> bool:
        return not self._store.call("EXISTS", self._store.keys.agents)

    def find(self, name: str) -> AgentInfo | None:
        """Return an agent, or None before any worker has published. A wrong name is refused."""
        read_at, agent = self._recent.get(name, (0, None))
        if agent and time.monotonic() - read_at < _REMEMBER_FOR:
            return agent
        key = self._store.keys.agents
        stored, count = self._store.transaction([("HGET", key, name), ("HLEN", key)])
        if stored is not None:
            agent = _decode(stored)
            self._recent[name] = (time.monotonic(), agent)
            return agent
        if not count:
            return None
        known = [other.decode() for other in self._store.call("HKEYS", key)]
        raise StepwellError(
            "NOT_FOUND", f"no worker has published an agent {name!r}.{suggest(name, known)}"
        )

    def require(self, name: str, retry_for: float = 0) -> AgentInfo:
        give_up_at = time.monotonic() + retry_for
        while (agent := self.find(name)) is None:
            if time.monotonic() >= give_up_at:
                raise StepwellError(
                    "NOT_FOUND",
                    f"no worker has published agent {name!r} yet, so the scope of its sessions "
                    "is unknown. Start one with `stepwell worker`.",
                )
            time.sleep(0.1)
        return agent


def _decode(stored: bytes) -> AgentInfo:
    format, entry = msgspec.json.decode(stored, type=tuple[int, msgspec.Raw])
    check_format(format, "the catalogue of agents")
    return msgspec.json.decode(entry, type=AgentInfo)
