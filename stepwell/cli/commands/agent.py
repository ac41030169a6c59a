"""`stepwell agent`"""

import json
import sys
from contextlib import redirect_stdout

import click

from stepwell.cli.connection import connect, is_private
from stepwell.cli.display.reports import field
from stepwell.cli.display.terminal import Piece, brief, note, show, show_json, show_table
from stepwell.cli.inputs import sketch
from stepwell.cli.local_worker import no_such_agent
from stepwell.cli.options import json_option
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import publish_agents
from stepwell_broker.registry.fleet import live_workers
from stepwell_shared.definitions.catalogue import CHOSEN_BY_RUN, AgentInfo, ToolInfo
from stepwell_shared.settings import Settings, load_settings

_published_option = click.option(
    "--published", is_flag=True, help="Ask Redis what workers have published."
)


@click.group()
def agent() -> None:
    """List and show agents, and the grants that they need."""


@agent.command("list")
@click.option("--grants", is_flag=True, help="Print the permissions list that they need, as TOML.")
@_published_option
@json_option
def list_agents(grants: bool, published: bool, as_json: bool) -> None:
    """List the project's agents or, where their code is not at hand, the published ones."""
    found = _agents(published)
    if as_json:
        show_json({one.name: one.grants for one in found} if grants else found)
    elif grants:
        _show_grants(found)
    else:
        headings = ("agent", "version", "model", "input", "tools", "delegates", "description")
        show_table(headings, map(_row, found), "No worker has published an agent.")


@agent.command("show")
@click.argument("name")
@_published_option
@json_option
def show_agent(name: str, published: bool, as_json: bool) -> None:
    """Show what an agent takes and gives, and what it may use."""
    known = {one.name: one for one in _agents(published)}
    if (one := known.get(name)) is None:
        raise no_such_agent(name, known)
    if as_json:
        show_json(one)
        return
    facts = {
        "workflow" if one.is_workflow else "agent": f"{one.name}, version {one.version}",
        "does": one.description,
        "models": ", ".join(one.models),
        "input": sketch(one.input_schema),
        "output": sketch(one.output_schema),
        "tools": ", ".join(map(_tool, one.tools)),
        "delegates": ", ".join(one.delegates),
        "limits": ", ".join(f"{limit}={value}" for limit, value in one.limits.items()),
        "grants": ", ".join(one.grants),
    }
    for label, fact in facts.items():
        if fact:
            show(field(label, fact))


def _tool(tool: ToolInfo) -> str:
    notes = [
        tool.effects or "undeclared",
        tool.is_conditional and "for some runs",
        tool.max_concurrency and f"{tool.max_concurrency:,} at once",
        tool.calls_per_minute and f"{tool.calls_per_minute:,} a minute",
    ]
    return f"{tool.name} ({', '.join(str(one) for one in notes if one)})"


def _agents(published: bool) -> list[AgentInfo]:
    settings = load_settings()
    if published or not settings.has_agents:
        return list(connect().agents.list())
    return local_agents(settings)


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


def _row(one: AgentInfo) -> list[Piece]:
    models = ["(workflow)"] if one.is_workflow else one.models
    lists = (models, [sketch(one.input_schema)], [t.name for t in one.tools], one.delegates)
    cells = [brief(", ".join(names), 40) or "-" for names in lists]
    return [(one.name, "bold"), one.version, *cells, brief(one.description, 60)]


def _show_grants(agents: list[AgentInfo]) -> None:
    show("permissions = [")
    for one in agents:
        show((f"    # {one.name}", "dim"))
        if CHOSEN_BY_RUN in one.models:
            show(('    # Add "model:<alias>" for each provider that its function chooses.', "dim"))
        for grant in one.grants:
            show(f"    {json.dumps(grant, ensure_ascii=False)},")
    show("]")
