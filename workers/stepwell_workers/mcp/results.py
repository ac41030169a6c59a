"""A call's result, as the text and the files that the model gets."""

import json
from base64 import b64decode
from collections.abc import Container
from contextlib import suppress
from typing import Any

from mcp import types
from pydantic import TypeAdapter, ValidationError

from stepwell_shared.errors import StepwellError
from stepwell_shared.files.file import File
from stepwell_shared.values import to_json
from stepwell_workers.providers.parts import Json

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


def readable(result: Json) -> Json:
    """Return a result as the SDK takes it. Refusing one would put a finished write in doubt."""
    blocks, data = result.get("content"), result.get("structuredContent")
    if blocks is None and data is not None:
        blocks = []
    if not isinstance(blocks, list):
        return result
    blocks = list(map(_known, blocks))
    if isinstance(data, dict | None):
        return result | {"content": blocks}
    # Before 2026 the protocol allowed only an object.
    if not _is_repeated(data, [str(block.get("text")) for block in blocks]):
        blocks.append({"type": "text", "text": to_json(data)})
    others = {name: value for name, value in result.items() if name != "structuredContent"}
    return others | {"content": blocks}


def _known(block: Any) -> Any:
    try:
        _BLOCK.validate_python(block)
    except ValidationError:
        kind = block.get("type") if isinstance(block, dict) else None
        return {"type": "text", "text": f"[{kind or 'content'} left out]"}
    return block


def files_in(result: types.CallToolResult) -> dict[int, File]:
    """Return the images and other files, by their blocks' places. A link is never followed."""
    files = {}
    for place, block in enumerate(result.content):
        match block:
            case (
                types.ImageContent(data=data)
                | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data))
            ):
                with suppress(ValueError, StepwellError):
                    file = File(b64decode(data))
                    if block.type != "image" or file.info.kind == "images":
                        files[place] = file
    return files


def as_text(result: types.CallToolResult, without: Container[int] = ()) -> str:
    blocks = (block for place, block in enumerate(result.content) if place not in without)
    texts, data = list(map(_block_text, blocks)), result.structured_content
    if data is not None and not _is_repeated(data, texts):
        texts.append(to_json(data))
    return "\n".join(texts)


def _is_repeated(data: Any, texts: list[str]) -> bool:
    """Most servers send their data as text too, and the model need not pay for it twice."""
    parsed = list(map(_parsed, texts))
    # The official SDKs wrap what is not an object, and send a list as a block for each item.
    said = [*texts, *parsed, texts, parsed]
    return bool(texts) and (data in ({}, *parsed) or any(data == {"result": one} for one in said))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(uri=uri):
            return str(uri)
    return f"[{block.type} left out]"
