"""What `doctor` looks at. One failed check never hides the others."""

import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from typing import Literal

from msgspec import Struct

from stepwell.cli.connection import is_private
from stepwell.cli.display.terminal import counted, duration
from stepwell.cli.local_worker import how_to_serve
from stepwell_broker.redis.connections import without_password
from stepwell_broker.redis.health import ServerInfo, server_info
from stepwell_broker.redis.private.server import OLDEST_VERSION
from stepwell_broker.redis.store import Store
from stepwell_broker.registry import fleet
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import (
    AGENTS_FOLDER,
    DEFAULT_QUEUE,
    PROJECT_FILE,
    Settings,
    load_settings,
)
from stepwell_workers.project.discovery import discover
from stepwell_workers.project.loading import Served, check_delegates

Level = Literal["ok", "warning", "problem"]
NEARLY_FULL = 0.9
LONG_WAIT_SECONDS = 60


class Finding(Struct, frozen=True):
    """`cure` is empty where there is nothing to mend, or the message gives it."""

    level: Level
    subject: str
    message: str
    cure: str = ""


def examine() -> Iterator[Finding]:
    try:
        settings = load_settings()
    except StepwellError as error:
        yield Finding("problem", "project", error.message)
        return
    if (settings.root / PROJECT_FILE).exists():
        yield Finding("ok", "project", f"{settings.root / PROJECT_FILE} is valid.")
    agents: list[AgentInfo] = []
    if (settings.root / AGENTS_FOLDER).is_dir():
        with redirect_stdout(sys.stderr):
            findings = list(_agents(settings, agents))
        yield from findings
    else:
        yield Finding("ok", "agents", "There is no agents/ here, so no key or price was checked.")
    try:
        with closing(Store(settings, patience=0)) as store:
            yield from _redis(store)
            yield from _workers(store, agents)
    except StepwellError as error:
        yield Finding("problem", "redis", error.message)


def _agents(settings: Settings, loaded: list[AgentInfo]) -> Iterator[Finding]:
    try:
        found = discover(settings.root)
        yield from (Finding("warning", "agents", warning) for warning in found.warnings)
        check_delegates(found.agents)
    except StepwellError as error:
        yield Finding("problem", "agents", error.message)
        return
    if not found.agents:
        yield Finding("problem", "agents", "No file has one.", "Assign one: a = define_agent(...)")
    known = {agent.name: agent for agent in found.agents}
    delegates = {one.name for agent in found.agents for one in agent.agents}
    for agent in found.agents:
        try:
            served = Served(agent, settings, known)
        except StepwellError as error:
            yield Finding("problem", "agents", error.message)
            continue
        info = served.info
        loaded.append(info)
        yield Finding("ok", "agents", f"{info.name} loads, with the keys and prices that it needs.")
        allowed = settings.permissions
        if allowed is not None and (denied := [one for one in info.grants if one not in allowed]):
            problem = f"{info.name} is denied {', '.join(denied)}."
            yield Finding("warning", "agents", problem, f"Add to permissions in {PROJECT_FILE}.")
        is_paid = any(one.provider and not one.provider.free for one in served.backends)
        if is_paid and "max_cost_micros" not in info.limits and info.name not in delegates:
            problem = f"{info.name} has a paid model and no cost limit, so its calls are blocked."
            cure = "Set max_cost_micros under [limits], or submit each run with a budget."
            yield Finding("warning", "agents", problem, cure)


def _redis(store: Store) -> Iterator[Finding]:
    info = server_info(store)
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


def _workers(store: Store, local: list[AgentInfo]) -> Iterator[Finding]:
    workers = fleet.live_workers(store)
    queues = {queue.name: queue for queue in fleet.queues(store) if queue.depth or queue.workers}
    if is_private(store) and not queues:
        yield Finding("ok", "workers", "None runs now. `run` and `dev` start their own.")
        return
    served = {name for worker in workers for name in worker.serves}
    agents = [*local, *(one for one in Catalogue(store).all() if one.name in served)]
    in_use = {DEFAULT_QUEUE, *queues, *(tool.queue for agent in agents for tool in agent.tools)}
    for name in sorted(in_use):
        queue = queues.get(name) or fleet.QueueInfo(name, 0, 0, 0)
        state = f"Queue {name!r} has {counted(queue.workers, 'worker')}"
        state += f" and {counted(queue.depth, 'waiting step')}."
        if not queue.workers:
            yield Finding("problem", "workers", state, f"Start one: {how_to_serve(name)}")
        elif queue.oldest_seconds > LONG_WAIT_SECONDS:
            state += f" The oldest has waited {duration(queue.oldest_seconds)}."
            yield Finding("warning", "workers", state, "Add workers, or raise --concurrency.")
        else:
            yield Finding("ok", "workers", state)
    for agent in local:
        if workers and agent.name not in served:
            problem = f"No live worker has agent {agent.name!r}."
            yield Finding("problem", "workers", problem, "Restart the workers on this code.")
