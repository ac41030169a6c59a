"""What a workflow's code acts on the world through."""

from collections.abc import Coroutine, Mapping, Sequence
from datetime import datetime
from random import Random
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, overload
from uuid import UUID

from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.context import Context
from stepwell_shared.definitions.tools import RemoteTool, Tool
from stepwell_shared.definitions.waits import Wait
from stepwell_shared.records.outcomes import Outcome

P = ParamSpec("P")
R = TypeVar("R")
In = TypeVar("In")
Out = TypeVar("Out")

Callee = Tool[..., Any] | RemoteTool | str


class CallFailed(Exception):
    """A workflow's call, delegate or wait gave no result. It is never a call in doubt.

    Args:
        status: "rejected" is a person's no, "expired" a wait that timed out, "error" any other.
        took_effect: Whether the call changed something, or may have.
        outcome: How a delegate's run ended.
        step: The call's step.
    """

    def __init__(
        self,
        message: str,
        status: Literal["error", "rejected", "expired"] = "error",
        took_effect: bool = False,
        outcome: Outcome[Any] | None = None,
        step: str = "",
    ) -> None:
        super().__init__(message)
        self.status = status
        """"rejected" is a person's no, "expired" a wait that timed out, and "error" any other."""
        self.took_effect = took_effect
        """Whether the call changed something, or may have. If so, don't make it again."""
        self.outcome = outcome
        """How a delegate's run ended. None for any other call."""
        self.step = step
        """The call's step, as events and reports name it."""


class Runtime(Protocol):
    """What carries out a flow's requests, or replays them."""

    context: Context

    async def call(self, tool: Callee, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...
    async def delegate(self, agent: Agent[Any, Any] | str, input: object) -> Any: ...
    async def wait(self, wait: Wait) -> Any: ...
    def now(self) -> datetime: ...
    def random(self) -> Random: ...
    def uuid(self) -> UUID: ...
    def changed(self, name: str) -> bool: ...


class Flow:
    """Given to a workflow's function. Whatever a replay must find the same comes from it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @overload
    async def call(
        self, tool: Tool[Concatenate[Context, P], Wait], /, *args: P.args, **kwargs: P.kwargs
    ) -> Any: ...
    @overload
    async def call(
        self,
        tool: Tool[Concatenate[Context, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R: ...
    @overload
    async def call(
        self, tool: Tool[Concatenate[Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def call(self, tool: Tool[P, Wait], /, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    async def call(
        self, tool: Tool[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def call(self, tool: RemoteTool | str, /, **kwargs: Any) -> Any: ...
    async def call(self, tool: Callee, /, *args: Any, **kwargs: Any) -> Any:
        """Have one of the workflow's tools called, and return its result. Raise `CallFailed`."""
        return await self._runtime.call(tool, args, kwargs)

    @overload
    async def delegate(self, agent: Agent[In, Out], input: In) -> Out: ...
    @overload
    async def delegate(self, agent: str, input: object) -> Any: ...
    async def delegate(self, agent: Agent[Any, Any] | str, input: object) -> Any:
        """Have one of the workflow's agents run, and return its output. Raise `CallFailed`."""
        return await self._runtime.delegate(agent, input)

    async def wait(self, wait: Wait) -> Any:
        """Return a notification's data or an answer, or None after a sleep. Raise `CallFailed`."""
        return await self._runtime.wait(wait)

    def now(self) -> datetime:
        """Return the time, in UTC, of the latest result or timer that has reached the workflow."""
        return self._runtime.now()

    @property
    def random(self) -> Random:
        """A generator that draws the same in every replay. Each task has its own."""
        return self._runtime.random()

    def uuid(self) -> UUID:
        """Return a random UUID that is the same in every replay."""
        return self._runtime.uuid()

    def changed(self, name: str) -> bool:
        """Return True, except in a run that passed this point before the change was deployed."""
        return self._runtime.changed(name)

    @property
    def context(self) -> Context:
        """Has the run's `user_id`, `tenant` and `tags`. A call may give it as a tool's Context."""
        return self._runtime.context
