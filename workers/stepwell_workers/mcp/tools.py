"""An MCP server's tool, joined to what the user declared of it."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import jsonschema
from mcp import MCPError, types
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError
from referencing import Registry

from stepwell_shared.definitions.context import Context
from stepwell_shared.definitions.tools import HARMLESS_EFFECTS, Tool, define_tool
from stepwell_shared.errors import StepwellError, ToolError, invalid_config, suggest
from stepwell_shared.values import BadValue, to_json
from stepwell_workers.mcp.dialects import translated
from stepwell_workers.mcp.outages import ServerDown
from stepwell_workers.mcp.patterns import SlowPattern, Validator
from stepwell_workers.mcp.results import as_text, files_in
from stepwell_workers.mcp.session import Session

log = logging.getLogger(__name__)

_MAX_PROBLEMS = 8


class McpCallFailed(Exception):
    """The call was sent, and may have had its effect."""


def connected(
    declared: Tool[..., Any],
    session: Session,
    remote_name: str,
    description: str | None,
    errors_change_nothing: bool,
) -> Tool[..., Any]:
    joined = partial(_joined, declared, session, remote_name, description, errors_change_nothing)
    try:
        offered = session.tools()
    except ServerDown as down:

        async def call_if_back(arguments: Any, ctx: Context | None) -> Any:
            try:
                tool = joined(await session.tools_now())
                checked = tool.parameters.input.load(arguments.model_extra)
            except StepwellError as error:
                raise ToolError(error.message) from None
            except BadValue as problem:
                raise ToolError(f"Invalid arguments: {problem}") from None
            return await tool.function(checked, ctx)

        words = f"{description or remote_name}\n\nIts server is down, so a call may fail."
        down.stand_in = _with_function(declared, call_if_back, words, {"type": "object"})
        raise
    return joined(offered)


def _joined(
    declared: Tool[..., Any],
    session: Session,
    remote_name: str,
    description: str | None,
    errors_change_nothing: bool,
    offered: dict[str, types.Tool],
) -> Tool[..., Any]:
    if remote_name not in offered:
        problem = f"{session.label} has no tool {remote_name!r}.{suggest(remote_name, offered)}"
        raise invalid_config(f"tool {declared.name!r}", problem)
    remote = offered[remote_name]
    is_read = declared.effects in HARMLESS_EFFECTS
    # Servers report a crash halfway through just as they report a refusal.
    reported = ToolError if is_read or errors_change_nothing else McpCallFailed

    async def call(arguments: Any, ctx: Context | None) -> Any:
        key = ctx.idempotency_key if ctx else ""
        try:
            result = await session.call(remote_name, arguments.model_extra, key, is_read=is_read)
        except ToolError:
            raise
        except Exception as error:
            is_refusal = isinstance(error, MCPError) and error.code == types.INVALID_PARAMS
            failure = reported if is_refusal else McpCallFailed
            raise failure(f"{session.label}: {session.explain(error)}") from None
        is_text = result.is_error or all(block.type == "text" for block in result.content)
        files = {} if is_text else await asyncio.to_thread(files_in, result)
        text = session.scrubbed(as_text(result, without=files))
        if result.is_error:
            raise reported(text or f"{session.label} reported an error.")
        return {"text": text, "files": [*files.values()]} if files else text

    try:
        schema, left_out = translated(remote.input_schema)
    except Exception:
        # Such as one that is nested too deeply to walk.
        schema, left_out = {"type": "object"}, ["the whole schema"]
    if left_out:
        log.info("Only the server of tool %s checks %s", declared.name, ", ".join(left_out))
    words = description or session.scrubbed(remote.description or "").strip() or remote_name
    return _with_function(declared, call, words, schema)


def _with_function(
    declared: Tool[..., Any], call: Callable[..., Any], description: str, schema: dict[str, Any]
) -> Tool[..., Any]:
    call.__annotations__["arguments"] = _input_type(schema)
    made: Tool[..., Any] = define_tool(call, description=description)
    made.parameters.input.schema = schema
    return replace(
        declared,
        description=made.description,
        function=call,
        is_async=True,
        parameters=made.parameters,
        output=made.output,
    )


def _input_type(schema: dict[str, Any]) -> type[BaseModel]:
    """Return a model whose attributes are the arguments, checked by the server's schema."""
    # With the default registry, a reference in a server's schema would be fetched from the network.
    validator = Validator(schema, registry=Registry())

    class Arguments(BaseModel):
        model_config = ConfigDict(extra="allow")

        @model_validator(mode="after")
        def _fits(self) -> "Arguments":
            try:
                found = list(islice(validator.iter_errors(self.model_extra), _MAX_PROBLEMS))
            except SlowPattern as slow:
                # Such a text all but never matches, and would hold up the server too.
                rule = f"each text must fit its pattern, and one takes too long to match {slow}"
                raise PydanticCustomError("schema", "{rule}", {"rule": rule[:200]}) from None
            except Exception:
                # The schema is at fault, as with a reference to itself. The server decides.
                return self
            if problems := [_problem(error) for error in found]:
                raise ValidationError.from_exception_data("arguments", problems)
            return self

    return Arguments


def _problem(error: jsonschema.ValidationError) -> InitErrorDetails:
    # The library's other messages repeat the value.
    names_keys = error.validator in ("required", "additionalProperties")
    rule = (
        error.message
        if names_keys
        else f"must fit {to_json({error.validator or 'schema': error.validator_value})}"
    )
    kind = PydanticCustomError("schema", "{rule}", {"rule": rule[:200]})
    return InitErrorDetails(type=kind, loc=tuple(error.absolute_path), input=None)
