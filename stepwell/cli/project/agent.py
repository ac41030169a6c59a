"""`stepwell agent`"""

import json

import click

from stepwell.cli.connection import connect
from stepwell.cli.display.phrases import show_fields
from stepwell.cli.display.terminal import Piece, brief, show, show_json, show_table
from stepwell.cli.inputs import sketch
from stepwell.cli.local_worker import no_such_agent
from stepwell.cli.options import json_option
from stepwell.cli.project.local_agents import local_agents
from stepwell_shared.definitions.catalogue import CHOSEN_BY_RUN, AgentInfo, ToolInfo
from stepwell_shared.settings import load_settings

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
    show_fields(facts)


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
