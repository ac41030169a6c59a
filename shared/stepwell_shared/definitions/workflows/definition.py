"""`define_workflow`: an async function, and what it may use."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel

from stepwell_shared.checks import (
    check_choice,
    check_instance,
    check_name,
    check_seconds,
    checked_items,
    checking_types,
    refuse_unknown_options,
)
from stepwell_shared.definitions.agent_options import Delegate, Memory, checked_guards
from stepwell_shared.definitions.agents import Agent, WorkflowCode, check_tools, checked_shape
from stepwell_shared.definitions.functions.callables import (
    checked_description,
    hints_of,
    layers,
    name_of,
    open_signature,
)
from stepwell_shared.definitions.functions.parameters import parameters_of
from stepwell_shared.definitions.guards import Guard
from stepwell_shared.definitions.hooks import Hooks
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.definitions.tools import RemoteTool, Tool
from stepwell_shared.definitions.workflows.flow import Flow
from stepwell_shared.errors import StepwellError, invalid_config

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R")

Fields = Mapping[str, Any]


class WorkflowOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    version: str
    tools: Iterable[Tool[..., Any] | RemoteTool]
    agents: Iterable[str | Delegate | Agent[Any, Any]]
    limits: Limits | None
    input_guards: Iterable[Guard]
    output_guards: Iterable[Guard]
    hooks: Hooks | None
    on_doubt: Literal["stop", "ask"]
    yield_timeout: float


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[[M, Flow], Awaitable[R]], /) -> Agent[M, R]: ...
    @overload
    def __call__(self, function: Callable[..., Awaitable[R]], /) -> Agent[Fields, R]: ...


@overload
def define_workflow(
    function: Callable[[M, Flow], Awaitable[R]], /, **options: Unpack[WorkflowOptions]
) -> Agent[M, R]: ...
@overload
def define_workflow(
    function: Callable[..., Awaitable[R]], /, **options: Unpack[WorkflowOptions]
) -> Agent[Fields, R]: ...
@overload
def define_workflow(**options: Unpack[WorkflowOptions]) -> _Decorator: ...
def define_workflow(function: Any = None, /, **options: Any) -> Any:
    """Make an agent that an async function drives, as a bare decorator or with options.

    Args:
        function: It takes a `Flow`. Its other parameters are the input's fields, and a lone
            Pydantic model is the input itself. Its return annotation is the output's type.
        name: What a submit or a delegate calls it. None is the function's name.
        description: What it does. None is the function's docstring.
        version: Recorded in each run. A run goes on under whatever code is deployed.
        tools: The tools that it may call.
        agents: The agents that it may delegate to: each itself, a name or a `Delegate`.
        limits: Limits for each of its runs. The lowest of those set wins.
        input_guards: Functions `(value, ctx)` that allow, block or rewrite the input, in order.
        output_guards: The same for the output, and for the result or error of each call.
        hooks: Functions to call at points of its own runs, and not of its delegates'.
        on_doubt: When a call may or may not have taken effect, "stop" ends the run as
            `outcome_unknown`, and "ask" waits for an operator.
        yield_timeout: Seconds for which its code may run before it next waits for something.
    """
    if function is None:
        return lambda decorated: define_workflow(decorated, **options)
    if not callable(function) or isinstance(function, Tool):
        raise invalid_config("define_workflow", f"decorate an async function, not {function!r}.")
    name = options.pop("name", None)
    name = name_of(function) if name is None else name
    try:
        refuse_unknown_options("options", options, _build)
        return _build(function, name, **options)
    except StepwellError as error:
        raise invalid_config(f"workflow {name!r}", error.message) from None


def _build(
    function: Callable[..., Any],
    name: str,
    *,
    description: str | None = None,
    version: str = "1",
    tools: Iterable[Tool[..., Any] | RemoteTool] = (),
    agents: Iterable[str | Delegate | Agent[Any, Any]] = (),
    limits: Limits | None = None,
    input_guards: Iterable[Guard] = (),
    output_guards: Iterable[Guard] = (),
    hooks: Hooks | None = None,
    on_doubt: Literal["stop", "ask"] = "stop",
    yield_timeout: float = 10,
) -> Agent[Any, Any]:
    check_name("name", name)
    description = checked_description("description", function, description)
    check_name("version", version)
    check_instance("limits", limits, Limits)
    check_instance("hooks", hooks, Hooks)
    check_choice("on_doubt", on_doubt, ("stop", "ask"))
    check_seconds("yield_timeout", yield_timeout)
    code, returns = _read(function, name, yield_timeout)
    given = checked_items("agents", agents, str | Delegate | Agent, "agents or their names")
    named = (one.name if isinstance(one, Agent) else one for one in given)
    agent = Agent[Any, Any](
        name=name,
        description=description,
        version=version,
        models=(),
        instructions=None,
        instructions_file=None,
        input=checked_shape("input", code.parameters.input.annotation),
        output=checked_shape("output", returns),
        output_json_schema=None,
        output_retries=0,
        tools=checked_items("tools", tools, Tool | RemoteTool, "tools made by define_tool"),
        agents=tuple(Delegate(one) if isinstance(one, str) else one for one in named),
        memory=Memory(),
        limits=limits or Limits(),
        stop_when=(),
        input_guards=checked_guards("input_guards", input_guards),
        output_guards=checked_guards("output_guards", output_guards),
        hooks=hooks or Hooks(),
        stream=None,
        on_tool_error="report",
        on_doubt=on_doubt,
        parallel_tools=True,
        defined_in=Path(getattr(inspect.getmodule(function), "__file__", None) or "agent.py"),
        workflow=code,
    )
    check_tools(agent)
    return agent


def _read(function: Callable[..., Any], name: str, timeout: float) -> tuple[WorkflowCode, Any]:
    if not any(map(inspect.iscoroutinefunction, layers(function))):
        raise invalid_config("function", "write it as `async def`, with no `yield`.")
    with checking_types("annotations", "use module-level types"):
        signature = open_signature(function)
        hints = hints_of(function, signature)
        if not any(hints.get(one) is Flow for one in signature.parameters):
            raise invalid_config("function", "give it a parameter `flow: Flow`.")
        parameters = parameters_of("function", name, signature, hints, Flow)
    return WorkflowCode(function, parameters, timeout), hints.get("return", Any)
