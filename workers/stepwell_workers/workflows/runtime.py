"""What stands behind a `Flow`: arguments go out as JSON, and results come back typed."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import datetime
from functools import partial
from random import Random
from typing import Any
from uuid import UUID

import msgspec
from pydantic import BaseModel

from stepwell_shared.checks import check_name
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.context import Context
from stepwell_shared.definitions.tools import Tool, input_for
from stepwell_shared.definitions.waits import Wait
from stepwell_shared.definitions.workflows.flow import Callee, CallFailed, Flow
from stepwell_shared.errors import invalid_config, invalid_input, suggest
from stepwell_shared.files.file import File, FileSource, file_source, noting_files
from stepwell_shared.machine.history import WAIT
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.records.outcomes import moment
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.values import BadValue, Shape, plain, to_json
from stepwell_workers.user_code.wait_requests import request_for
from stepwell_workers.workflows.files import ReplayedFiles
from stepwell_workers.workflows.replay import Diverged, Replay
from stepwell_workers.workflows.requests import HANDLING, Request


def flow_context(spec: RunSpec) -> Context:
    """Only what a resume and a fork keep, since the code must see the same at every replay."""
    return Context(user_id=spec.user_id, tenant=spec.tenant, tags=dict(spec.tags))


def new_replay(workflow: Agent[Any, Any], context: Context) -> Replay:
    return Replay(partial(_main, workflow, context, file_source.get()))


async def _main(
    workflow: Agent[Any, Any],
    context: Context,
    files: FileSource | None,
    replay: Replay,
    input: str,
) -> Any:
    # A stored file never changes, so a replay may read one.
    file_source.set(files and ReplayedFiles(files, replay.loop))
    code = workflow.workflow
    assert code
    try:
        value = workflow.input.parse(input)
    except BadValue as problem:
        raise Diverged(f"the run's input no longer fits the workflow: {problem}") from None
    bound = code.parameters.bind(value, Flow(_Runtime(workflow, context, replay)))
    return await code.function(*bound.args, **bound.kwargs)


class _Runtime:
    def __init__(self, workflow: Agent[Any, Any], context: Context, replay: Replay) -> None:
        self.context, self._replay = context, replay
        self._tools = {tool.name: tool for tool in workflow.tools}
        self._delegates = {one.name: one.tool_name for one in workflow.agents}

    async def call(self, tool: Callee, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = _declared("tools", tool, self._tools)
        declared = self._tools[name]
        if not isinstance(declared, Tool):
            return await self._result(name, name, *_as_json(name, dict(kwargs)), None)
        arguments, files = _as_json(name, input_for(declared, args, kwargs))
        return await self._result(name, name, arguments, files, declared.output)

    async def delegate(self, agent: Agent[Any, Any] | str, input: object) -> Any:
        name = _declared("agents", agent, self._delegates)
        output = agent.output if isinstance(agent, Agent) else None
        arguments, files = _as_json(name, {"input": input})
        return await self._result(name, self._delegates[name], arguments, files, output)

    async def wait(self, wait: Wait) -> Any:
        if not isinstance(wait, Wait):
            raise invalid_input("flow.wait", f"give a Wait(...), not {wait!r:.80}.")
        given = {name: value for name, value in vars(wait).items() if value is not None}
        output: Shape[Any] | None = Shape(given.pop("output")) if "output" in given else None
        return await self._result("the wait", WAIT, plain(given), (), output, request_for(wait))

    def now(self) -> datetime:
        self._replay.earlier.has_told_the_time = True
        return moment(self._replay.now)

    def random(self) -> Random:
        return self._replay.random()

    def uuid(self) -> UUID:
        drawn = UUID(int=self.random().getrandbits(128), version=4)
        if self._replay.earlier.unasked:
            self._replay.earlier.uuids_drawn.add(drawn.hex)
        return drawn

    def changed(self, name: str) -> bool:
        check_name("flow.changed", name)
        return self._replay.changed(name)

    async def _result(
        self,
        what: str,
        name: str,
        arguments: dict[str, Any],
        files: Sequence[File],
        output: Shape[Any] | None,
        wait: WaitRequest | None = None,
    ) -> Any:
        task = self._replay.task()
        path = f"{task.path}#{next(task.calls)}{HANDLING if sys.exception() else ''}"
        result = await self._replay.ask(Request(name, arguments, path, wait, files))
        if (status := result.status) != "ok":
            status = status if status == "rejected" or status == "expired" else "error"
            message = f"{what}: {result.content}"
            raise CallFailed(message, status, result.took_effect, result.outcome, result.step)
        try:
            if output:
                return output.parse(result.content)
        except BadValue as problem:
            # What settles a tool's wait need not be of the type that the tool itself returns.
            if wait or not result.is_from_a_wait:
                words = f"the result of step {result.step}, {what}, no longer fits its type"
                loop = self._replay.loop
                loop.failure = loop.failure or Diverged(f"{words}: {problem}")
                raise loop.failure from None
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(result.content)
        return result.content


def _declared(option: str, callee: object, known: Mapping[str, object]) -> str:
    name = callee if isinstance(callee, str) else getattr(callee, "name", "") or repr(callee)[:80]
    if name not in known:
        cure = f"Add it to define_workflow({option}=[...]).{suggest(name, known)}"
        raise invalid_config(f"flow: {name!r}", f"it is not among the workflow's {option}. {cure}")
    return str(name)


def _as_json(name: str, value: object) -> tuple[dict[str, Any], list[File]]:
    try:
        with noting_files() as noted:
            arguments = plain(value)
        if isinstance(arguments, dict):
            return _with_sets_sorted(value, arguments), list(noted.values())
        raise BadValue("give its model, or its fields by name.")
    except BadValue as problem:
        raise invalid_input(f"the arguments for {name!r}", str(problem)) from None


def _with_sets_sorted(value: Any, stored: Any) -> Any:
    """A set of text has another order in each process, which a replay would take for a change."""
    if isinstance(value, BaseModel):
        with noting_files():
            value = value.model_dump(round_trip=True, warnings=False)
    elif is_dataclass(value):
        value = {one.name: getattr(value, one.name) for one in fields(value)}
    if isinstance(value, set | frozenset) and isinstance(stored, list):
        return sorted(stored, key=to_json)
    if isinstance(value, dict) and isinstance(stored, dict) and len(value) == len(stored):
        members = map(_with_sets_sorted, value.values(), stored.values())
        return dict(zip(stored, members, strict=True))
    if isinstance(value, list | tuple) and isinstance(stored, list) and len(value) == len(stored):
        return [*map(_with_sets_sorted, value, stored)]
    return stored
