"""`define_agent`: a model, its instructions and what it may use."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Generic, Literal, TypeGuard

from typing_extensions import TypeForm, TypeVar

from stepwell_shared.checks import (
    check_choice,
    check_count,
    check_instance,
    check_name,
    check_takes_a_context,
    check_text,
    checked_items,
    checking_types,
    refuse_unknown_options,
)
from stepwell_shared.definitions.agent_options import (
    Delegate,
    Memory,
    Stream,
    checked_guards,
    transfer_tool_name,
)
from stepwell_shared.definitions.context import ByRun
from stepwell_shared.definitions.functions.parameters import Parameters
from stepwell_shared.definitions.guards import Guard
from stepwell_shared.definitions.hooks import Hooks
from stepwell_shared.definitions.limits import Limits, StopCondition
from stepwell_shared.definitions.models import (
    AgentModel,
    Model,
    ModelAdapter,
    ModelChoice,
    ModelFunction,
)
from stepwell_shared.definitions.tools import RemoteTool, Tool
from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.money import check_micros
from stepwell_shared.values import BadValue, Shape, plain

In = TypeVar("In", default=str)
Out = TypeVar("Out", default=str)


@dataclass(frozen=True)
class WorkflowCode:
    function: Callable[..., Any]
    parameters: Parameters
    yield_timeout: float


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Agent(Generic[In, Out]):
    """An agent, as `define_agent` or `define_workflow` checked it."""

    name: str
    """What a submit or a delegate calls it."""
    description: str
    """What it does. A model that may delegate to it is told this."""
    version: str
    """Recorded in each run. A run goes on under whatever code is deployed."""
    models: tuple[AgentModel, ...]
    """The model, and then its fallbacks. A workflow has none."""
    instructions: str | ByRun[str] | None
    """The system prompt, or the function that writes it. None if it is in `instructions_file`."""
    instructions_file: Path | None
    """The file that a worker reads the instructions from. None if they were given as text."""
    input: Shape[In]
    """Internal: validates a value against the input type."""
    output: Shape[Out]
    """Internal: validates a value against the output type."""
    output_json_schema: dict[str, Any] | None
    """The schema that the model is given, generated or not. None if it is asked for plain text."""
    output_retries: int
    """Times that an invalid answer goes back to the model before INVALID_OUTPUT."""
    tools: tuple[Tool[..., Any] | RemoteTool, ...]
    """The tools that the model is offered, besides its delegates."""
    agents: tuple[Delegate, ...]
    """The agents that it may delegate to."""
    memory: Memory
    """How it keeps its sessions."""
    limits: Limits
    """Only the limits that the agent itself sets."""
    stop_when: tuple[StopCondition, ...]
    """Checked after each batch of calls. If any holds, the run ends as `stopped`."""
    input_guards: tuple[Guard, ...]
    """See the input, in order, before the model does."""
    output_guards: tuple[Guard, ...]
    """See the answer, and the result or error of each call, in order."""
    hooks: Hooks
    """Called at points of its own runs, and not of its delegates'."""
    stream: Stream | None
    """How its answer is streamed. None if it is not."""
    on_tool_error: Literal["report", "fail"]
    """Whether a tool error goes to the model ("report") or ends the run ("fail")."""
    on_doubt: Literal["stop", "ask"]
    """Whether a call in doubt ends the run ("stop") or waits for an operator ("ask")."""
    parallel_tools: bool
    """Whether delegates, and calls whose effects are "none" or "read", may run side by side."""
    defined_in: Path
    """The file that defined it."""
    handoffs: tuple[str, ...] = ()
    """The names of the agents that it may hand its run over to."""
    summarizer: AgentModel | None = None
    """The model that `Memory.compact` names. None if it names none."""
    workflow: WorkflowCode | None = None
    """Internal: the function that drives it. None if a model does."""

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"


def is_agent_definition(value: object) -> TypeGuard[Agent[Any, Any]]:
    """Return whether `value` is an `Agent`, as `define_agent` and `define_workflow` make."""
    # Not isinstance, which would wake a lazy object, such as a shared task or Django's settings.
    return issubclass(type(value), Agent)


def define_agent(
    *,
    name: str = "",
    description: str = "",
    version: str = "1",
    model: str | Model | ModelAdapter | ModelFunction = "",
    auth: str | None = None,
    fallbacks: Iterable[Model | ModelAdapter | ModelFunction] = (),
    instructions: str | ByRun[str] | None = None,
    instructions_file: str | PathLike[str] | None = None,
    input: TypeForm[In] | type[In] = str,  # type: ignore[assignment]
    output: TypeForm[Out] | type[Out] = str,  # type: ignore[assignment]
    output_json_schema: Mapping[str, Any] | None = None,
    output_retries: int = 0,
    tools: Iterable[Tool[..., Any] | RemoteTool] = (),
    agents: Iterable[str | Delegate] = (),
    handoffs: Iterable[str] = (),
    memory: Memory | None = None,
    limits: Limits | None = None,
    stop_when: StopCondition | Iterable[StopCondition] = (),
    input_guards: Iterable[Guard] = (),
    output_guards: Iterable[Guard] = (),
    hooks: Hooks | None = None,
    stream: bool | Stream = False,
    on_tool_error: Literal["report", "fail"] = "report",
    on_doubt: Literal["stop", "ask"] = "stop",
    parallel_tools: bool = True,
    **unknown: None,
) -> Agent[In, Out]:
    """Define an agent. `name`, `description`, `model` and one kind of instructions are required.

    Args:
        name: What a submit or a delegate calls it. No two agents of a project may share one.
        description: What it does. A model that may delegate to it is told this.
        version: Recorded in each run. A run goes on under whatever code is deployed.
        model: A model id, which needs `auth`. Or a `Model`, or an adapter of your own. Or a
            function of the `Context`, sync or async, that returns one of these before each call.
        auth: The provider's alias, such as "openai". Only with a model id, or a function.
        fallbacks: Models, or functions that return one, to try in order when one fails.
        instructions: The system prompt, or a function of the `Context`, sync or async, that writes
            it once for each run. Give this or `instructions_file`.
        instructions_file: A path, relative to the agent's file. A worker reads it as it starts.
        input: The input's type: any that Pydantic validates as JSON.
        output: The answer's type: any that Pydantic validates as JSON.
        output_json_schema: The schema that the model is given. None generates it from `output`.
            Either way, the answer is validated as `output`.
        output_retries: Times that an invalid answer goes back to the model before INVALID_OUTPUT.
        tools: Tools made by `define_tool` or `McpServer.tool`.
        agents: Agents to delegate to: each a name, or a `Delegate` that narrows the child.
        handoffs: Names of the agents that it may hand the run, and the session's later turns, to.
        memory: How it keeps its sessions. None is `Memory()`.
        limits: Limits for each of its runs. The lowest of those set wins.
        stop_when: Conditions such as `has_tool_call(name)`, checked after each batch of calls. If
            any holds, the run ends as `stopped`.
        input_guards: Functions `(value, ctx)` that allow, block or rewrite the input, in order.
        output_guards: The same for the answer, and for the result or error of each call.
        hooks: Functions to call at points of its own runs, and not of its delegates'.
        stream: Whether the answer goes out as events while it is written. A typed answer, or an
            agent with output guards, needs a `Stream`.
        on_tool_error: "report" tells the model, and goes on. "fail" ends the run.
        on_doubt: When a call may or may not have taken effect, "stop" ends the run as
            `outcome_unknown`, and "ask" waits for an operator.
        parallel_tools: Whether delegates, and calls whose effects are "none" or "read", may run
            side by side. False runs every call one at a time.
    """
    defined_in = Path(sys._getframe(1).f_globals.get("__file__", "agent.py")).absolute()
    try:
        refuse_unknown_options("options", unknown, define_agent)
        check_name("name", name)
        check_text("description", description)
        check_name("version", version)
        _check_instructions(instructions, instructions_file)
        check_count("output_retries", output_retries, 0)
        check_instance("memory", memory, Memory)
        check_instance("limits", limits, Limits)
        check_instance("hooks", hooks, Hooks)
        check_choice("on_tool_error", on_tool_error, ("report", "fail"))
        check_choice("on_doubt", on_doubt, ("stop", "ask"))
        check_choice("parallel_tools", parallel_tools, (True, False))
        if not isinstance(stream, Stream):
            check_choice("stream", stream, (True, False))
        answer = checked_shape("output", output)
        delegates = checked_items("agents", agents, str | Delegate, "agent names or Delegate(...)")
        stop_when = [stop_when] if isinstance(stop_when, StopCondition) else stop_when
        models = _models(model, auth, fallbacks)
        agent = Agent[In, Out](
            name=name,
            description=description,
            version=version,
            models=models,
            instructions=instructions,
            instructions_file=defined_in.parent / instructions_file if instructions_file else None,
            input=checked_shape("input", input),
            output=answer,
            output_json_schema=_output_schema(answer, output_json_schema),
            output_retries=output_retries,
            tools=checked_items("tools", tools, Tool | RemoteTool, "tools made by define_tool"),
            agents=tuple(Delegate(one) if isinstance(one, str) else one for one in delegates),
            handoffs=checked_items("handoffs", handoffs, str, "agent names"),
            summarizer=_summarizer(memory, models[0]),
            memory=memory or Memory(),
            limits=limits or Limits(),
            stop_when=checked_items("stop_when", stop_when, StopCondition, "stop conditions"),
            input_guards=checked_guards("input_guards", input_guards),
            output_guards=checked_guards("output_guards", output_guards),
            hooks=hooks or Hooks(),
            stream=Stream() if stream is True else stream or None,
            on_tool_error=on_tool_error,
            on_doubt=on_doubt,
            parallel_tools=parallel_tools,
            defined_in=defined_in,
        )
        check_tools(agent)
        _check_stream(agent)
    except StepwellError as error:
        raise invalid_config(f"agent {name!r}", error.message) from None
    return agent


def _check_instructions(text: object, file: object) -> None:
    if (text is None) == (file is None):
        both = ", not both" if text is not None else ""
        raise StepwellError("INVALID_CONFIG", f"give instructions or instructions_file{both}.")
    if callable(text):
        check_takes_a_context("instructions", text)
    elif file is None:
        check_text("instructions", text)
    elif not isinstance(file, PathLike):
        check_text("instructions_file", file)


def checked_shape(option: str, annotation: Any) -> Shape[Any]:
    if isinstance(annotation, Mapping):
        raise invalid_config(option, "give a type, such as a Pydantic model, and not a schema.")
    with checking_types(option):
        shape: Shape[Any] = Shape(annotation)
        shape.schema  # noqa: B018 - raises now if the type has no JSON schema
    if shape.alias_fault:
        raise invalid_config(option, shape.alias_fault)
    return shape


def _output_schema(answer: Shape[Any], given: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if given is None:
        # Constrained text is still text: it is asked for plainly, and validated after.
        return None if answer.is_text else answer.schema
    if not isinstance(given, Mapping):
        raise invalid_config("output_json_schema", "give a JSON schema, as a dict.")
    if answer.is_text and given.get("type") != "string":
        raise invalid_config("output_json_schema", "also give the output= type that it describes.")
    try:
        return dict(plain(dict(given)))
    except BadValue as problem:
        raise invalid_config("output_json_schema", str(problem)) from None


def _models(model: Any, auth: str | None, fallbacks: object) -> tuple[AgentModel, ...]:
    if isinstance(model, str):
        if not model or auth is None:
            raise invalid_config(
                "model", 'give an id and a provider alias: model="gpt-6-luna", auth="openai".'
            )
        model = Model(model, auth=auth)
    elif auth is not None and not _is_a_function(model):
        raise invalid_config("auth", "it goes with a model id. Leave it out here.")
    others = checked_items("fallbacks", fallbacks, object, "Model(...) or adapters")
    first = checked_model("model", model, auth)
    return (first, *(checked_model("fallbacks", one) for one in others))


def _summarizer(memory: Memory | None, first: AgentModel) -> AgentModel | None:
    model = memory.compact.model if memory and memory.compact else None
    if not isinstance(model, str):
        return None if model is None else checked_model("Compact.model", model)
    if isinstance(first, ModelChoice):
        check_text("Compact.model", model)
        return replace(first, other_id=model)
    return beside(first, model)


def beside(model: Model | ModelAdapter, id: str) -> Model:
    """Return the summarizer that an id names: at the provider of `model`, and under its key."""
    if not isinstance(model, Model):
        raise invalid_config("Compact.model", "name its provider too: Model(id, auth=...).")
    return Model(id, auth=model.auth, api_key=model.api_key)


def _is_a_function(model: object) -> bool:
    return callable(model) and not (hasattr(model, "generate") or inspect.isclass(model))


def checked_model(option: str, model: Any, auth: str | None = None) -> AgentModel:
    if _is_a_function(model):
        check_takes_a_context(option, model)
        if auth is not None:
            check_name("auth", auth)
        return ModelChoice(model, auth)
    if not isinstance(model, Model):
        check_adapter(option, model)
    checked: Model | ModelAdapter = model
    return checked


def check_adapter(option: str, adapter: Any) -> None:
    needed = ("id", "capabilities", "max_call_cost_micros", "generate")
    if missing := [member for member in needed if not hasattr(adapter, member)]:
        raise invalid_config(
            option, f"give a Model(id, auth=...) or an adapter; this lacks {', '.join(missing)}."
        )
    check_name(f"{option}: id", adapter.id)
    check_micros(f"{option}: max_call_cost_micros", adapter.max_call_cost_micros)
    if not isinstance(adapter.capabilities, Collection) or inspect.isclass(adapter):
        raise invalid_config(option, 'give an instance whose capabilities is a set: {"tools"}.')


def check_tools(agent: Agent[Any, Any]) -> None:
    names = [tool.name for tool in agent.tools] + [one.tool_name for one in agent.agents]
    names += map(transfer_tool_name, agent.handoffs)
    if agent.name in agent.handoffs:
        raise invalid_config("handoffs", "it can't hand over to itself. Name only other agents.")
    for name, count in Counter(names).items():
        if count > 1:
            raise invalid_config("tools", f"{count} tools are named {name!r}. Rename or drop one.")
    for model in agent.models if names else ():
        check_calls_tools(model)
    for condition in agent.stop_when:
        if condition.kind == "tool" and condition.value not in names:
            wanted = str(condition.value)
            raise invalid_config("stop_when", f"no tool is {wanted!r}.{suggest(wanted, names)}")


def check_calls_tools(model: AgentModel) -> None:
    if not isinstance(model, Model | ModelChoice) and "tools" not in model.capabilities:
        raise invalid_config(
            "tools", f'model {model.id!r} lacks the capability "tools". Use one that has it.'
        )


def _check_stream(agent: Agent[Any, Any]) -> None:
    if agent.stream is None:
        return
    if agent.output_guards and agent.stream.guards is None:
        raise invalid_config(
            "stream",
            "streamed text goes out before the output guards see it. "
            "Name its own guards: stream=Stream(guards=[...]).",
        )
    wanted, schema = agent.stream.field, agent.output_json_schema
    if schema is None:
        if wanted is not None:
            raise invalid_config("stream", "a text answer has no field. Use stream=True.")
        return
    if "$ref" in schema:
        schema = schema.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})
    strings = [
        name
        for name, member in schema.get("properties", {}).items()
        if any(choice.get("type") == "string" for choice in member.get("anyOf", [member]))
    ]
    if wanted not in strings:
        raise invalid_config(
            "stream",
            "name a string field of the typed answer: Stream(field=...)."
            + suggest(wanted or "", strings),
        )
