"""A project's agents, made ready to serve: whatever can be wrong with one shows here, at load."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from stepwell_shared.definitions.agent_options import transfer_tool_name
from stepwell_shared.definitions.agents import Agent, check_calls_tools
from stepwell_shared.definitions.catalogue import CHOSEN_BY_RUN, AgentInfo, ToolInfo
from stepwell_shared.definitions.limits import Bounds, lowest, set_in
from stepwell_shared.definitions.models import (
    AgentModel,
    Model,
    ModelAdapter,
    ModelChoice,
    ToolSpec,
)
from stepwell_shared.definitions.tools import RemoteTool, Tool
from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.settings import AGENTS_FOLDER, DEFAULT_QUEUE, Settings, read_env_file
from stepwell_workers.models.backends import Backend, alias_of, open_backend, provider_of
from stepwell_workers.project.delegates import DelegateTool
from stepwell_workers.project.discovery import find_agents
from stepwell_workers.project.input_schemas import published_schema
from stepwell_workers.project.offers import ChosenModels, Offered, Ready
from stepwell_workers.project.remote_tools import LoadedTools, in_words

log = logging.getLogger(__name__)

AnyAgent = Agent[Any, Any]
T = TypeVar("T")

_NO_TOOLS = Offered(())


class LoadedAgent:
    """An agent with its instructions read, its tools loaded and its models checked.

    Where a function chooses the model, the backend is None, and `ready` opens the chosen one.
    """

    def __init__(
        self, agent: AnyAgent, settings: Settings, known: Mapping[str, AnyAgent] | None = None
    ) -> None:
        self.agent, self._settings = agent, settings
        try:
            self.instructions = _read_instructions(agent)
            self._loaded = LoadedTools(agent)
            self.tools = self._loaded.by_name
            self.delegate_tools = {
                one.tool_name: DelegateTool(one, known[one.name])
                for one in agent.agents
                if known and one.name in known
            }
            self.handoffs = {
                transfer_tool_name(name): known[name] for name in agent.handoffs if known
            }
            self.backends = self._offer_tools()
            self.summarizer = self._open_fixed(agent.summarizer, (), None, None)
            self._summarizers = ChosenModels(self._open_summarizer)
        except StepwellError as error:
            problem = settings.reword(error.message)
            raise StepwellError(error.code, f"agent {agent.name!r}: {problem}") from None
        self.info = describe(agent, settings, self.tools.values())

    @property
    def specs(self) -> Sequence[ToolSpec]:
        return self.offered.specs

    @property
    def offered(self) -> Offered:
        """The tools as the model is told of them, once the servers that were down are asked."""
        self._loaded.retry(self._offer_tools)
        return self._offered

    @property
    def outages(self) -> list[str]:
        """Why each server that has not answered yet did not."""
        return list(dict.fromkeys(self._loaded.outages.values()))

    def ready(self, model: Model | ModelAdapter, is_for_a_summary: bool) -> Ready:
        """Check a model that a function has chosen, as the agent's own are checked at load."""
        offered = _NO_TOOLS if is_for_a_summary else self.offered
        if isinstance(model, Model):
            return (self._summarizers if is_for_a_summary else self._chosen).ready(model)
        if offered.specs:
            check_calls_tools(model)
        return Ready(open_backend(model, self._settings, (), None), offered)

    def _offer_tools(self) -> list[Backend | None]:
        specs: Sequence[ToolSpec] = (
            *(tool.spec for tool in self.tools.values()),
            *(delegate_tool.spec for delegate_tool in self.delegate_tools.values()),
            *(_transfer_spec(name, other) for name, other in self.handoffs.items()),
        )
        backends, self._offered = self._fitted(specs, self._open)
        self._chosen = ChosenModels(partial(self._open_chosen, specs))
        return backends

    def _fitted(
        self, specs: Sequence[ToolSpec], open: Callable[[Sequence[ToolSpec]], T]
    ) -> tuple[T, Offered]:
        def taken(spec: ToolSpec) -> ToolSpec:
            try:
                open([spec])
            except StepwellError:
                return in_words(spec)
            return spec

        try:
            return open(specs), Offered(specs)
        except StepwellError:
            # A server's schema is not the user's to mend.
            remote = {tool.name for tool in self.agent.tools if isinstance(tool, RemoteTool)}
            specs = tuple(taken(spec) if spec.name in remote else spec for spec in specs)
            return open(specs), Offered(specs)

    @property
    def _output_cap(self) -> int:
        limits = lowest(set_in(self._settings.limits), set_in(self.agent.limits))
        return Bounds(**limits).max_output_tokens

    def _open(self, specs: Sequence[ToolSpec]) -> list[Backend | None]:
        output, cap = self.agent.output_json_schema, self._output_cap
        return [self._open_fixed(model, specs, output, cap) for model in self.agent.models]

    def _open_fixed(
        self,
        model: AgentModel | None,
        specs: Sequence[ToolSpec],
        output: dict[str, Any] | None,
        cap: int | None,
    ) -> Backend | None:
        if not isinstance(model, ModelChoice | None):
            return open_backend(model, self._settings, specs, output, cap)
        if model and model.auth:
            provider_of(model.auth, self._settings)
        return None

    def _open_chosen(self, specs: Sequence[ToolSpec], model: Model) -> Ready:
        def open(specs: Sequence[ToolSpec]) -> Backend:
            output, cap = self.agent.output_json_schema, self._output_cap
            return open_backend(model, self._settings, specs, output, cap, short_lived=True)

        return Ready(*self._fitted(specs, open))

    def _open_summarizer(self, model: Model) -> Ready:
        return Ready(open_backend(model, self._settings, (), None, short_lived=True), _NO_TOOLS)


def _transfer_spec(name: str, agent: AnyAgent) -> ToolSpec:
    purpose = f"Hand this conversation over to {agent.name}, for good. {agent.description}"
    return ToolSpec(name, purpose, {"type": "object", "properties": {}})


@dataclass(frozen=True)
class Project:
    agents: dict[str, LoadedAgent]
    warnings: list[str]

    @property
    def serves(self) -> frozenset[str]:
        """What the workers' registry is told: see `WorkerInfo`."""
        names = set(self.agents)
        for name, loaded in self.agents.items():
            names.update(f"{name} {tool}" for tool in (*loaded.tools, *loaded.delegate_tools))
            names.update(f"{name} {tool.name} {tool.version}" for tool in loaded.tools.values())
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
    loaded = {agent.name: LoadedAgent(agent, settings, known) for agent in agents}
    check_tool_limits(one.info for one in loaded.values())
    outages = dict.fromkeys(outage for one in loaded.values() for outage in one.outages)
    meanwhile = "Calls of its tools fail until it answers."
    return Project(loaded, [*warnings, *(f"{outage} {meanwhile}" for outage in outages)])


def check_tool_limits(agents: Iterable[AgentInfo]) -> None:
    """Calls are counted by the tool's name, whichever agent makes them."""
    seen: dict[str, tuple[str, object]] = {}
    for agent in agents:
        for tool in agent.tools:
            if any(limits := (tool.max_concurrency, tool.calls_per_minute)):
                first, its_limits = seen.setdefault(tool.name, (agent.name, limits))
                if limits != its_limits:
                    raise invalid_config(
                        f"tool {tool.name!r}",
                        f"agents {first!r} and {agent.name!r} give it different limits, and its "
                        "calls are counted together. Give both the same, or rename one.",
                    )


def check_delegates(agents: Iterable[AnyAgent]) -> None:
    agents = list(agents)
    names = {agent.name for agent in agents}
    for agent in agents:
        for wanted in (one.name for one in agent.agents if one.name not in names):
            raise invalid_config(
                f"agent {agent.name!r}: agents", f"no agent is {wanted!r}.{suggest(wanted, names)}"
            )
        for name in agent.handoffs:
            _check_handoff(agent, name, {one.name: one for one in agents})


def _check_handoff(agent: AnyAgent, name: str, known: Mapping[str, AnyAgent]) -> None:
    place = f"agent {agent.name!r}: handoffs"
    if (other := known.get(name)) is None:
        raise invalid_config(place, f"no agent is {name!r}.{suggest(name, known)}")
    if other.workflow:
        raise invalid_config(place, f"{name!r} is a workflow. Delegate to it, with agents=.")
    if other.output.schema != agent.output.schema:
        problem = f"{name!r} has another output type, and its answer would be this agent's."
        raise invalid_config(place, f"{problem} Give both the same output=.")


def describe(
    agent: AnyAgent, settings: Settings, tools: Iterable[Tool[..., Any]] | None = None
) -> AgentInfo:
    """Return an agent's entry in the catalogue. This needs no provider key."""
    tools = list(LoadedTools(agent).by_name.values() if tools is None else tools)
    aliases = [alias_of(model) for model in (*agent.models, agent.summarizer) if model]
    grants = [
        *(f"model:{alias}" for alias in aliases if alias),
        *(grant for tool in tools for grant in tool.grants),
        *(f"agent:{one.name}" for one in agent.agents),
        *(f"agent:{name}" for name in agent.handoffs),
    ]
    return AgentInfo(
        name=agent.name,
        description=agent.description,
        version=agent.version,
        models=tuple(
            CHOSEN_BY_RUN if isinstance(one, ModelChoice) else one.id for one in agent.models
        ),
        tools=tuple(
            ToolInfo(
                tool.name,
                tool.description,
                tool.version,
                tool.effects,
                tool.queue or DEFAULT_QUEUE,
                tool.parameters.input.schema,
                tool.available is not None,
                tool.max_concurrency,
                tool.calls_per_minute,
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
        is_workflow=agent.workflow is not None,
        handoffs=agent.handoffs,
        streams_unguarded=agent.stream is not None
        and not (agent.output_guards or agent.stream.guards or agent.stream.field),
    )


def _read_instructions(agent: AnyAgent) -> str:
    if (file := agent.instructions_file) is None:
        return agent.instructions if isinstance(agent.instructions, str) else ""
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
