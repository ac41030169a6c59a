"""An MCP server's tool, joined to what the user declared of it."""

from dataclasses import replace
from itertools import islice
from typing import Any

import jsonschema
from mcp import MCPError, types
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError
from referencing import Registry

from stepwell_shared.definitions.context import Context
from stepwell_shared.definitions.tools import Tool, define_tool
from stepwell_shared.errors import ToolError, invalid_config, suggest
from stepwell_shared.values import to_json
from stepwell_workers.mcp.session import Session
from stepwell_workers.providers.schemas import references, target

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
    place = f"tool {declared.name!r}"
    offered = session.tools()
    if remote_name not in offered:
        raise invalid_config(
            place, f"{session.label} has no tool {remote_name!r}.{suggest(remote_name, offered)}"
        )
    remote = offered[remote_name]
    is_read = declared.effects in ("none", "read")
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
        text = session.scrubbed(_as_text(result))
        if result.is_error:
            raise reported(text or f"{session.label} reported an error.")
        return text

    call.__annotations__["arguments"] = _input_type(place, remote.input_schema)
    made: Tool[..., Any] = define_tool(
        call, description=description or (remote.description or "").strip() or remote_name
    )
    made.parameters.input.schema = remote.input_schema
    return replace(
        declared,
        description=made.description,
        function=call,
        is_async=True,
        parameters=made.parameters,
        output=made.output,
    )


def _input_type(place: str, schema: dict[str, Any]) -> type[BaseModel]:
    """Return a model whose attributes are the arguments, checked by the server's schema."""
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        draft.check_schema(schema)
    except jsonschema.SchemaError as error:
        problem = f"the server's input schema is not valid: {error.message[:200]}."
        raise invalid_config(place, problem) from None
    for reference in references(schema):
        if target(schema, reference) is None:
            raise invalid_config(place, f"the server's schema refers outside itself: {reference}")
    # With the default registry, a reference in a server's schema would be fetched from the network.
    validator = draft(schema, registry=Registry())

    class Arguments(BaseModel):
        model_config = ConfigDict(extra="allow")

        @model_validator(mode="after")
        def _fits(self) -> "Arguments":
            found = islice(validator.iter_errors(self.model_extra), _MAX_PROBLEMS)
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


def _as_text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return to_json(result.structured_content)
    return "\n".join(map(_block_text, result.content))


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(uri=uri):
            return str(uri)
    return f"[{block.type} left out]"
