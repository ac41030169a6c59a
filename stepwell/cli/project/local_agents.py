"""The agents in the project's own files, for a command that starts no worker."""

import sys
from contextlib import redirect_stdout

from stepwell.cli.connection import is_private
from stepwell.cli.display.terminal import note
from stepwell.cli.local_worker import no_such_agent
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import publish_agents
from stepwell_broker.registry.fleet import live_workers
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.settings import Settings


def local_agents(settings: Settings) -> list[AgentInfo]:
    """Import the project's agents. No key is needed."""
    from stepwell_workers.project.discovery import find_agents
    from stepwell_workers.project.loading import check_delegates, describe

    # What an agent's file prints as it is imported is not this command's result.
    with redirect_stdout(sys.stderr):
        discovery = find_agents(settings)
        check_delegates(discovery.agents)
        found = [describe(one, settings) for one in discovery.agents]
    for warning in discovery.warnings:
        note((warning, "yellow"))
    return sorted(found, key=lambda one: one.name)


def publish_local_agents(store: Store, wanted: str) -> None:
    """On a private Redis that no worker is using, the files are newer than its catalogue."""
    if is_private(store) and not live_workers(store):
        agents = local_agents(store.settings)
        if wanted not in (names := [one.name for one in agents]):
            raise no_such_agent(wanted, names)
        publish_agents(store, agents)
