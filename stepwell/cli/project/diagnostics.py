"""What `doctor` looks at. One failed check never hides the others."""

import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout

from stepwell.cli.connection import is_private
from stepwell.cli.display.terminal import counted, duration
from stepwell.cli.local_worker import how_to_serve
from stepwell.cli.project.checks.erasures import examine_erasures
from stepwell.cli.project.checks.file_store import examine_file_store
from stepwell.cli.project.checks.findings import Finding
from stepwell.cli.project.checks.history import examine_history
from stepwell.cli.project.checks.round_trips import round_trips
from stepwell.cli.project.checks.server import examine_redis
from stepwell_broker.redis.store import Store
from stepwell_broker.registry import fleet
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import (
    DEFAULT_QUEUE,
    ENV_FILE,
    PROJECT_FILE,
    Settings,
    load_settings,
    read_env_file,
)
from stepwell_workers.project.discovery import find_agents
from stepwell_workers.project.loading import LoadedAgent, check_delegates, check_tool_limits

LONG_WAIT_SECONDS = 60


def examine() -> Iterator[Finding]:
    try:
        settings = load_settings()
    except StepwellError as error:
        yield Finding("problem", "project", error.message)
        return
    if settings.file:
        yield Finding("ok", "project", f"{settings.file} is valid.")
    if settings.is_project:
        yield from _env_file(settings)
    agents: list[AgentInfo] = []
    if settings.has_agents:
        with redirect_stdout(sys.stderr):
            findings = list(_agents(settings, agents))
        yield from findings
    else:
        yield Finding("ok", "agents", "There is no agents/ here, so no key or price was checked.")
    yield from examine_file_store(settings)
    try:
        with closing(Store(settings, retry_for=0)) as store:
            yield from examine_redis(store)
            yield from examine_history(store)
            yield from examine_erasures(store)
            yield from _workers(store, agents)
    except StepwellError as error:
        yield Finding("problem", "redis", error.message)


def _env_file(settings: Settings) -> Iterator[Finding]:
    env_file = read_env_file(settings.root)
    yield from (Finding("warning", "project", warning) for warning in env_file.warnings)
    if env_file.is_unreadable:
        yield Finding("ok", "project", f"{ENV_FILE} is skipped, since this user can't read it.")


def _agents(settings: Settings, loaded: list[AgentInfo]) -> Iterator[Finding]:
    try:
        found = find_agents(settings)
        yield from (Finding("warning", "agents", warning) for warning in found.warnings)
        check_delegates(found.agents)
    except StepwellError as error:
        yield Finding("problem", "agents", error.message)
        return
    if not found.agents:
        yield Finding("problem", "agents", "No file has one.", "Assign one: a = define_agent(...)")
    known = {agent.name: agent for agent in found.agents}
    delegates = {one.name for agent in found.agents for one in agent.agents}
    uncapped: dict[str, tuple[AgentInfo, bool]] = {}
    for agent in found.agents:
        try:
            served = LoadedAgent(agent, settings, known)
        except StepwellError as error:
            yield Finding("problem", "agents", error.message)
            continue
        info = served.info
        loaded.append(info)
        how = "as a workflow" if info.is_workflow else "with the keys and prices that it needs"
        if None in served.backends:
            how = "and each run checks the key and price of the model that is chosen for it"
        yield Finding("ok", "agents", f"{info.name} loads, {how}.")
        for outage in served.outages:
            yield Finding("problem", "agents", f"agent {info.name!r}: {outage}")
        allowed = settings.permissions
        if allowed is not None and (denied := [one for one in info.grants if one not in allowed]):
            problem = f"{info.name} is denied {', '.join(denied)}."
            cure = settings.reword(f"Add to permissions in {PROJECT_FILE}.")
            yield Finding("warning", "agents", problem, cure)
        is_paid = any(one and one.provider and not one.provider.free for one in served.backends)
        if "max_cost_micros" not in info.limits:
            uncapped[info.name] = info, is_paid
    try:
        check_tool_limits(loaded)
    except StepwellError as error:
        yield Finding("problem", "agents", error.message)
    for name in uncapped:
        if name not in delegates and (payer := _first_paid(name, uncapped)):
            has = "has" if payer == name else f"delegates to {payer}, which has"
            problem = f"{name} {has} a paid model and no cost limit, so its calls are blocked."
            cure = "Set max_cost_micros under [limits], or submit each run with a budget."
            yield Finding("warning", "agents", problem, settings.reword(cure))


def _first_paid(root: str, uncapped: dict[str, tuple[AgentInfo, bool]]) -> str | None:
    """Find a paid agent that `root` reaches with no cost limit on the way."""
    reached = [root]
    for name in reached:
        info, is_paid = uncapped[name]
        if is_paid:
            return name
        reached += [one for one in info.delegates if one in uncapped and one not in reached]
    return None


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
    yield from round_trips(store, workers)
    for agent in local:
        if workers and agent.name not in served:
            problem = f"No live worker has agent {agent.name!r}."
            yield Finding("problem", "workers", problem, "Restart the workers on this code.")
