"""`define_tool`: a typed function that a model may call."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import _GeneratorContextManagerBase
from dataclasses import dataclass, field
from itertools import islice
from types import UnionType
from typing import (
    Any,
    Generic,
    Literal,
    ParamSpec,
    TypeGuard,
    TypeVar,
    Union,
    get_args,
    get_origin,
    overload,
)

from pydantic import BaseModel

from stepwell_shared.checks import (
    check_choice,
    check_count,
    check_name,
    check_seconds,
    check_takes_a_context,
    checked_items,
    checking_types,
    refuse_unknown_options,
)
from stepwell_shared.definitions.context import ByRun, Context, current_context, in_a_workflow
from stepwell_shared.definitions.functions.callables import (
    checked_description,
    first_to_run,
    hints_of,
    layers,
    name_of,
    open_signature,
)
from stepwell_shared.definitions.functions.parameters import Parameters, parameters_of
from stepwell_shared.definitions.models import ToolSpec
from stepwell_shared.definitions.waits import Approvers, Wait
from stepwell_shared.errors import StepwellError, ToolError, invalid_config
from stepwell_shared.money import check_micros
from stepwell_shared.values import MAX_VALUE_BYTES, BadValue, Shape

P = ParamSpec("P")
R = TypeVar("R")

Effects = Literal["none", "read", "write", "host"]
HARMLESS_EFFECTS = ("none", "read")
Isolation = Literal["thread", "process"]
NeedsApproval = bool | Callable[[Any], bool | Awaitable[bool]]
ApproversOption = Approvers | Callable[[Any], Approvers | Awaitable[Approvers]] | None

_RETURN_NOT_YIELD = "a tool returns one result. Use return, not yield."


@dataclass(frozen=True, eq=False, kw_only=True)
class Tool(Generic[P, R]):
    """A tool. Calling it from plain code only validates: no approval, timeout or limit holds."""

    name: str
    """What the model, permissions and approvals call it."""
    description: str
    """What the model is told that it does."""
    version: str
    """An approval holds for one version."""
    needs_approval: NeedsApproval
    """Whether a call waits for a person, or a predicate on the validated input that says so."""
    approvers: ApproversOption = None
    """Who must approve a call, or a function of the validated input that says so."""
    effects: Effects | None
    """What its author promises that a call touches. None if undeclared."""
    idempotent: bool
    """Whether a call is safe to repeat with the same `ctx.idempotency_key`."""
    capabilities: tuple[str, ...]
    """Permissions that a call needs, beyond those for the tool's name and effects."""
    timeout: float
    """Seconds that one try may take."""
    isolation: Isolation = "thread"
    """Whether a call runs in the worker, or in a child process that can be killed."""
    queue: str | None
    """The queue that its calls go to. None is the default queue."""
    max_call_cost_micros: int
    """Reserved before each call, and charged unless the tool reports its cost. 0 is free."""
    available: ByRun[bool] | None = None
    """A predicate on the `Context`, which says whether a run may use it. None lets every run."""
    max_concurrency: int | None = None
    """The most calls at once, over all workers. None is no limit."""
    calls_per_minute: int | None = None
    """The most calls in a sliding minute, over all workers. None is no limit."""
    function: Callable[P, R] = field(repr=False)
    """The function as it was written, which validates nothing."""
    is_async: bool = field(repr=False)
    """Whether the function is `async def`, so that a call must be awaited."""
    parameters: Parameters = field(repr=False)
    """Internal: how the input's fields and the context map to the function's parameters."""
    output: Shape[Any] = field(repr=False)
    """Internal: validates a result against the function's return annotation."""

    @property
    def spec(self) -> ToolSpec:
        """The tool as the model is told of it."""
        return ToolSpec(self.name, self.description, self.parameters.input.schema)

    @property
    def grants(self) -> tuple[str, ...]:
        """Every permission that a call needs."""
        effect = [f"effect:{self.effects}"] if self.effects not in (None, "none") else []
        return (f"tool:{self.name}", *effect, *self.capabilities)

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        return self.execute(*self._input_in(args, kwargs))

    def _input_in(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Context | None]:
        parameters = self.parameters
        ctx = kwargs.pop(parameters.context, None) if parameters.context else None
        ctx = next((arg for arg in args if isinstance(arg, Context)), ctx)
        values = [arg for arg in args if not isinstance(arg, Context)]
        given = dict(zip(parameters.fields, values, strict=False))
        if len(values) > len(given) or given.keys() & kwargs.keys():
            raise self._misfit(f"give each of these once: {', '.join(parameters.fields)}.")
        given |= kwargs
        if parameters.lone_model and tuple(given) == parameters.fields:
            return given[parameters.fields[0]], ctx
        return given, ctx

    def execute(self, input: Mapping[str, Any] | BaseModel, ctx: Context | None = None) -> R:
        """Call the tool on a mapping of its fields, or on its model.

        Args:
            ctx: The context that the tool gets. None is that of the tool call under way, if any.
        """
        if in_a_workflow.get() and self.effects != "none":
            cure = f"each replay would call it again. Use `await flow.call({self.name}, ...)`."
            raise invalid_config(f"tool {self.name!r} in a workflow", cure)
        try:
            value = self.parameters.input.validate(input)
        except BadValue as problem:
            raise self._misfit(str(problem)) from None
        ctx = ctx or current_context.get()
        if ctx is None and self.parameters.context and not self.parameters.context_is_optional:
            raise invalid_config(
                f"tool {self.name!r}",
                "it needs a Context, and no run is under way. Use tool.execute(input, Context()).",
            )
        result = self.invoke(value, ctx)
        check = self._checked_later if inspect.isawaitable(result) else self._checked
        return check(result)  # type: ignore[return-value]

    def invoke(self, value: Any, ctx: Context | None) -> Any:
        """Call the function on validated input, leaving its result unchecked."""
        bound = self.parameters.bind(value, ctx)

        def call() -> Any:
            return self.function(*bound.args, **bound.kwargs)

        if self.is_async:
            return self._awaited(call, ctx)
        before = current_context.set(ctx)
        try:
            result = call()
            # A decorator that is not async itself may hand on the coroutine of one that is.
            if inspect.isawaitable(result):
                return self._awaited(lambda: result, ctx)
            return self._carried_out(result)
        finally:
            current_context.reset(before)

    async def _awaited(self, call: Callable[[], Any], ctx: Context | None) -> Any:
        before = current_context.set(ctx)
        try:
            result = call()
            while inspect.isawaitable(result):
                result = await result
            return self._carried_out(result)
        finally:
            current_context.reset(before)

    def _carried_out(self, result: Any) -> Any:
        """Behind a decorator there may be a generator, whose code has not run yet."""
        if inspect.isgenerator(result) and inspect.getgeneratorstate(result) == "GEN_CREATED":
            if any(map(inspect.isgeneratorfunction, layers(self.function))):
                return list(islice(result, MAX_VALUE_BYTES))
        elif inspect.isasyncgen(result) or isinstance(result, _GeneratorContextManagerBase):
            raise ToolError(f"Tool {self.name!r} did not run: {_RETURN_NOT_YIELD}")
        return result

    def _checked(self, result: object) -> Any:
        try:
            return result if isinstance(result, Wait) else self.output.validate(result)
        except BadValue as problem:
            raise StepwellError("INVALID_OUTPUT", f"tool {self.name!r}: {problem}") from None

    async def _checked_later(self, result: Awaitable[object]) -> Any:
        return self._checked(await result)

    def _misfit(self, problem: str) -> StepwellError:
        return StepwellError("INVALID_INPUT", f"tool {self.name!r}: {problem}")


@dataclass(frozen=True, eq=False)
class RemoteTool:
    """A tool that another system describes. Each worker calls `load` once, as it starts."""

    name: str
    """What the model, permissions and approvals call it."""
    load: Callable[[], Tool[..., Any]]
    """Asks the other system for the description and the input, and returns the whole tool."""


def input_for(tool: Tool[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return the input, not yet validated, that calling a tool with these arguments means."""
    return tool._input_in(args, dict(kwargs))[0]


def is_tool_definition(value: object) -> TypeGuard[Tool[..., Any]]:
    """Return whether `value` is a `Tool`, as `define_tool` makes."""
    return isinstance(value, Tool)


@overload
def define_tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: NeedsApproval = False,
    approvers: ApproversOption = None,
    effects: Effects | None = None,
    idempotent: bool = False,
    capabilities: Iterable[str] = (),
    timeout: float = 30,
    isolation: Isolation = "thread",
    version: str = "1",
    queue: str | None = None,
    max_call_cost_micros: int = 0,
    available: ByRun[bool] | None = None,
    max_concurrency: int | None = None,
    calls_per_minute: int | None = None,
) -> Tool[P, R]: ...
@overload
def define_tool(
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: NeedsApproval = False,
    approvers: ApproversOption = None,
    effects: Effects | None = None,
    idempotent: bool = False,
    capabilities: Iterable[str] = (),
    timeout: float = 30,
    isolation: Isolation = "thread",
    version: str = "1",
    queue: str | None = None,
    max_call_cost_micros: int = 0,
    available: ByRun[bool] | None = None,
    max_concurrency: int | None = None,
    calls_per_minute: int | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def define_tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function, as a bare decorator or with options.

    Args:
        function: Any callable, sync or async. Its parameters are the input's fields, but for those
            that a partial binds, and a lone Pydantic model is the input itself. A `Context`
            parameter is filled in.
        name: What the model, permissions and approvals call it. None is the function's name.
        description: What the model is told that it does. None is the function's docstring.
        needs_approval: Whether a call waits for a person, or a predicate on the validated input,
            sync or async, that says so.
        approvers: Who must approve, or a function of the validated input that says so. Unless
            `needs_approval` is a predicate, every call then needs approval.
        effects: What a call touches: a promise, not a sandbox. "none" and "read" calls may run
            side by side, and run again if their worker dies. None is undeclared.
        idempotent: Whether a call is safe to repeat with the same `ctx.idempotency_key`.
        capabilities: Permissions that a call needs, beyond those for the tool's name and effects.
        timeout: Seconds that one try may take. Then an async tool is cancelled. A sync one runs
            on, and `ctx.cancelled` turns true.
        isolation: "process" runs each call in a child process, which is killed at the timeout.
            It is for code that may crash, hold the GIL or never return.
        version: An approval holds for one version.
        queue: Sends calls to the workers whose `--queues` has this name. None is "stepwell".
        max_call_cost_micros: Reserved before each call, and charged in full unless the tool calls
            `ctx.report_cost`. 0 is free.
        available: A predicate on the `Context`, sync or async. Where it is false or fails, the
            run's model is not offered the tool, and a call is refused.
        max_concurrency: The most calls at once, over all workers. Others wait, and hold no worker.
        calls_per_minute: The most calls in a sliding minute, over all workers, retries included.
    """
    if function is None:
        return lambda decorated: define_tool(decorated, **options)
    if not callable(function) or isinstance(function, Tool):
        raise invalid_config("define_tool", f"decorate a plain function, not {function!r}.")
    try:
        if any(isinstance(layer, Tool) for layer in layers(function)):
            raise ValueError("it wraps a tool, and would skip its approval. Wrap tool.function")
    except ValueError as problem:
        raise invalid_config("define_tool", f"{problem}.") from None
    name = options.pop("name", None)
    name = name_of(function) if name is None else name
    refuse_unknown_options(f"tool {name!r}", options, _build)
    return _build(function, name, **options)


def _build(
    function: Callable[..., Any],
    name: str,
    *,
    description: str | None = None,
    needs_approval: NeedsApproval = False,
    approvers: ApproversOption = None,
    effects: Effects | None = None,
    idempotent: bool = False,
    capabilities: Iterable[str] = (),
    timeout: float = 30,
    isolation: Isolation = "thread",
    version: str = "1",
    queue: str | None = None,
    max_call_cost_micros: int = 0,
    available: ByRun[bool] | None = None,
    max_concurrency: int | None = None,
    calls_per_minute: int | None = None,
) -> Tool[..., Any]:
    place = f"tool {name!r}"
    check_name(f"{place}: name", name)
    if not name[0].isalpha():
        raise invalid_config(f"{place}: name", "start it with a letter.")
    description = checked_description(f"{place}: description", function, description)
    if not callable(needs_approval):
        check_choice(f"{place}: needs_approval", needs_approval, (True, False))
    if approvers is not None:
        if not isinstance(approvers, Approvers) and (
            not callable(approvers) or isinstance(approvers, type)
        ):
            cure = "give an Approvers(...), or a function of the input that returns one."
            raise invalid_config(f"{place}: approvers", cure)
        needs_approval = needs_approval or True
    check_choice(f"{place}: effects", effects, (*get_args(Effects), None))
    check_choice(f"{place}: idempotent", idempotent, (True, False))
    check_seconds(f"{place}: timeout", timeout)
    check_choice(f"{place}: isolation", isolation, get_args(Isolation))
    check_name(f"{place}: version", version)
    check_micros(f"{place}: max_call_cost_micros", max_call_cost_micros)
    if queue is not None:
        check_name(f"{place}: queue", queue)
    if available is not None:
        check_takes_a_context(f"{place}: available", available)
    if max_concurrency is not None:
        check_count(f"{place}: max_concurrency", max_concurrency, 1)
    if calls_per_minute is not None:
        check_count(f"{place}: calls_per_minute", calls_per_minute, 1)
    first = first_to_run(function)
    if inspect.isgeneratorfunction(first) or inspect.isasyncgenfunction(first):
        raise invalid_config(place, _RETURN_NOT_YIELD)
    with checking_types(f"{place}: annotations", "use module-level types"):
        signature = open_signature(function)
        hints = hints_of(function, signature)
        parameters = parameters_of(place, name, signature, hints)
        parameters.input.schema  # noqa: B018 - raises now if the input has no JSON schema
        output: Shape[Any] = Shape(_without_wait(hints.get("return", Any)))
    return Tool(
        name=name,
        description=description,
        version=version,
        needs_approval=needs_approval,
        approvers=approvers,
        effects=effects,
        idempotent=idempotent,
        capabilities=checked_items(f"{place}: capabilities", capabilities, str, "strings"),
        timeout=timeout,
        isolation=isolation,
        queue=queue,
        max_call_cost_micros=max_call_cost_micros,
        available=available,
        max_concurrency=max_concurrency,
        calls_per_minute=calls_per_minute,
        function=function,
        is_async=inspect.iscoroutinefunction(first),
        parameters=parameters,
        output=output,
    )


def _without_wait(returned: Any) -> Any:
    """Return the type of the results that a tool gives itself. A `Wait` has a type of its own."""
    members = get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)
    if Wait not in members:
        return returned
    others = tuple(member for member in members if member is not Wait)
    return Union[others] if others else Any  # noqa: UP007
