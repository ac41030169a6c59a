"""A project's agents, made ready to serve: whatever can be wrong with one shows here, at load."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.catalogue import AgentInfo, ToolInfo
from stepwell_shared.definitions.limits import lowest, set_in
from stepwell_shared.definitions.models import ToolSpec
from stepwell_shared.definitions.tools import RemoteTool, Tool
from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.settings import AGENTS_FOLDER, DEFAULT_QUEUE, Settings, read_env_file
from stepwell_workers.models.backends import alias_of, open_backend
from stepwell_workers.project.delegates import DelegateTool
from stepwell_workers.project.discovery import find_agents
from stepwell_workers.project.input_schemas import published_schema

log = logging.getLogger(__name__)

AnyAgent = Agent[Any, Any]


class Served:
    """An agent with its instructions read, its tools loaded and its models checked."""

    def __init__(
        self, agent: AnyAgent, settings: Settings, known: Mapping[str, AnyAgent] | None = None
    ) -> None:
        self.agent = agent
        try:
            self.instructions = agent.instructions or _read_instructions(agent)
            self.tools = {tool.name: tool for tool in _tools(agent)}
            self.delegate_tools = {
                one.tool_name: DelegateTool(one, known[one.name])
                for one in agent.agents
                if known and one.name in known
            }
            self.specs: Sequence[ToolSpec] = (
                *(tool.spec for tool in self.tools.values()),
                *(delegate_tool.spec for delegate_tool in self.delegate_tools.values()),
            )
            self.backends = [
                open_backend(model, settings, self.specs, agent.output_json_schema)
                for model in agent.models
            ]
        except StepwellError as error:
            problem = settings.reword(error.message)
            raise StepwellError(error.code, f"agent {agent.name!r}: {problem}") from None
        self.info = describe(agent, settings, self.tools.values())


@dataclass(frozen=True)
class Project:
    agents: dict[str, Served]
    warnings: list[str]

    @property
    def serves(self) -> frozenset[str]:
        """What the workers' registry is told: see `WorkerInfo`."""
        names = set(self.agents)
        for name, served in self.agents.items():
            names.update(f"{name} {tool}" for tool in (*served.tools, *served.delegate_tools))
            names.update(f"{name} {tool.name} {tool.version}" for tool in served.tools.values())
        return frozenset(names)


def load_project(settings: Settings) -> Project:
    # At once, since a line that was skipped may be why the agents don't load.
    for warning in read_env_file(settings.root).warnings:
        log.warning("%s", warning)
    found = find_agents(settings)
    if not found.agents:
        place = ", ".join(settings.agents or [f"{AGENTS_FOLDER}/"])
        raise invalid_config(
            place, "no file there has an agent. Assign one: a = define_agent(...)."
        )
    return assemble(found.agents, settings, found.warnings)


def assemble(
    agents: Sequence[AnyAgent], settings: Settings, warnings: Sequence[str] = ()
) -> Project:
    check_delegates(agents)
    known = {agent.name: agent for agent in agents}
    return Project({agent.name: Served(agent, settings, known) for agent in agents}, [*warnings])


def check_delegates(agents: Iterable[AnyAgent]) -> None:
    agents = list(agents)
    names = {agent.name for agent in agents}
    for agent in agents:
        for wanted in (one.name for one in agent.agents if one.name not in names):
            raise invalid_config(
                f"agent {agent.name!r}: agents", f"no agent is {wanted!r}.{suggest(wanted, names)}"
            )


def describe(
    agent: AnyAgent, settings: Settings, tools: Iterable[Tool[..., Any]] | None = None
) -> AgentInfo:
    """Return an agent's entry in the catalogue. This needs no provider key."""
    tools = _tools(agent) if tools is None else list(tools)
    grants = [
        *(f"model:{alias_of(model)}" for model in agent.models),
        *(grant for tool in tools for grant in tool.grants),
        *(f"agent:{one.name}" for one in agent.agents),
    ]
    return AgentInfo(
        name=agent.name,
        description=agent.description,
        version=agent.version,
        models=tuple(model.id for model in agent.models),
        tools=tuple(
            ToolInfo(
                tool.name,
                tool.description,
                tool.version,
                tool.effects,
                tool.queue or DEFAULT_QUEUE,
                tool.parameters.input.schema,
            )
            for tool in tools
        ),
        delegates=tuple(one.name for one in agent.agents),
        grants=tuple(dict.fromkeys(grants)),
        input_schema=published_schema(agent.input),
        output_schema=agent.output_json_schema or agent.output.schema,
        limits=lowest(set_in(settings.limits), set_in(agent.limits)),
        session_scope=agent.memory.scope,
        session_ttl=agent.memory.ttl,
        session_store=settings.agent_sessions.model_dump(exclude_none=True),
    )


def _tools(agent: AnyAgent) -> list[Tool[..., Any]]:
    return [tool.load() if isinstance(tool, RemoteTool) else tool for tool in agent.tools]


def _read_instructions(agent: AnyAgent) -> str:
    file = agent.instructions_file
    assert file
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise invalid_config("instructions_file", f"save {file} as UTF-8.") from None
    except OSError as error:
        problem = f"{file}: {error.strerror}. Its path is relative to the agent's file."
        raise invalid_config("instructions_file", problem) from None
    if not text.strip():
        raise invalid_config("instructions_file", f"{file} is empty. Write the instructions there.")
    return text.strip()
