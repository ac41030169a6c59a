"""Whether the project's agents load, and have the permissions and cost limits that they need."""

from collections.abc import Iterator

from stepwell.cli.project.checks.findings import Finding
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import (
    PROJECT_FILE,
    Settings,
)
from stepwell_workers.project.discovery import find_agents
from stepwell_workers.project.loading import LoadedAgent, check_delegates, check_tool_limits


def examine_agents(settings: Settings, loaded: list[AgentInfo]) -> Iterator[Finding]:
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
