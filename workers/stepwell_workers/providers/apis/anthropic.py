"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec
from msgspec import Struct, field
from msgspec.json import Decoder

from stepwell_shared.definitions.models import ModelRequest, OnText, ToolSpec
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message
from stepwell_workers.providers import attachments, schemas
from stepwell_workers.providers.api import Api, OnArguments
from stepwell_workers.providers.apis import stops
from stepwell_workers.providers.apis.usage import Counts
from stepwell_workers.providers.failures.errors import cut_off, reported_failure
from stepwell_workers.providers.names import ToolNames
from stepwell_workers.providers.parts import (
    Call,
    Completion,
    Json,
    Kept,
    Part,
    Text,
    arguments_text,
    filled,
    replay,
)
from stepwell_workers.providers.transport.bodies import convert, decode, unexpected

API_VERSION = "2026-10-21"
# That version has none of these. The one before it does, for the models that still take them.
SAMPLING = ("temperature", "top_p", "top_k")
_VERSION_WITH_SAMPLING = "2023-06-01"


class _Block(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class _Message(Struct):
    content: list[Json] | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None
    usage: Json | None = None
    error: Any = None


class _Delta(Struct):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _Event(Struct):
    type: str = ""
    index: int = 0
    message: _Message | None = None
    content_block: Json = field(default_factory=dict)
    delta: _Delta = field(default_factory=_Delta)
    usage: Json | None = None
    error: Any = None


_MESSAGE = Decoder(_Message)
_EVENT = Decoder(_Event)


class Anthropic(Api):
    path = "/v1/messages"
    schema_field = ("output_config", "format")

    @property
    def url(self) -> httpx2.URL:
        if self.provider.cloud == "vertex":
            return self._at_vertex("rawPredict")
        # Anthropic's own base URL has no /v1, and everyone else's has.
        stem = self.base_url.path.rstrip("/").removesuffix(self.path).removesuffix("/v1")
        return self.base_url.copy_with(path=stem + self.path)

    @property
    def stream_url(self) -> httpx2.URL:
        return self._at_vertex("streamRawPredict") if self.provider.cloud == "vertex" else self.url

    def _at_vertex(self, method: str) -> httpx2.URL:
        name = quote(self.model.id, safe="@")
        path = f"{self.base_url.path.rstrip('/')}/models/{name}:{method}"
        return self.base_url.copy_with(path=path)

    @property
    def version(self) -> str:
        given = {name.lower(): value for name, value in self.provider.headers.items()}
        usual = _VERSION_WITH_SAMPLING if self.model.settings.keys() & SAMPLING else API_VERSION
        return given.get("anthropic-version", usual)

    @property
    def model_fields(self) -> Json:
        if self.provider.cloud != "vertex":
            return super().model_fields
        is_old = self.version == _VERSION_WITH_SAMPLING
        return {"anthropic_version": "vertex-2023-10-16" if is_old else self.version}

    def headers(self, key: str) -> dict[str, str]:
        as_bearer = not key or self.provider.cloud in ("bedrock", "vertex")
        keyed = super().headers(key) if as_bearer else {"x-api-key": key}
        return {"anthropic-version": self.version} | keyed

    def tool_fields(self, tools: Sequence[ToolSpec]) -> Json:
        return {"tools": [msgspec.structs.asdict(tool) for tool in tools]}

    def schema_format(self, schema: Json) -> Json | None:
        with suppress(schemas.NoStrictForm):
            closed = schemas.strict(schema, "anthropic")
            if schemas.is_simple_enough_for_claude(closed):
                return {"type": "json_schema", "schema": closed}
        return None

    def conversation(self, request: ModelRequest, names: ToolNames, stream: bool) -> Json:
        messages: list[Json] = []
        for message in request.messages:
            role = "assistant" if message.role == "assistant" else "user"
            blocks = list(self._blocks(message, names))
            if files := [*attachments.blocks(request, message, "text", _file)]:
                if message.role == "tool":
                    blocks[0]["content"] = [{"type": "text", "text": blocks[0]["content"]}, *files]
                else:
                    blocks = [*files, *blocks]
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": blocks})
        fields: Json = {"messages": messages, "max_tokens": request.max_output_tokens}
        # Two marks: the one on the instructions serves every run, the other this conversation.
        mark = self.model.settings.get("cache_control", {"type": "ephemeral"})
        cached = {"cache_control": mark} if self.provider.prompt_cache else {}
        if request.instructions.strip():
            fields["system"] = [{"type": "text", "text": request.instructions, **cached}]
        if cached and self.provider.cloud:
            # A mark on a block is taken everywhere, which one on the whole request is not.
            messages[-1]["content"][-1] |= cached
            cached = {}
        return fields | cached | ({"stream": True} if stream else {})

    def _blocks(self, message: Message, names: ToolNames) -> Iterator[Json]:
        if message.role == "tool":
            result = {"tool_use_id": message.call_id, "content": filled(message.content)}
            yield {"type": "tool_result", **result, "is_error": message.is_error}
        elif message.role == "user" or not (message.calls or message.content.strip()):
            yield {"type": "text", "text": filled(message.content)}
        else:
            for part in replay(message, self.origin):
                match part:
                    case Text(text):
                        yield {"type": "text", "text": text}
                    case Kept(block):
                        yield block
                    case Call(name, arguments, _, call_id):
                        called = {"name": names.to_wire(name), "input": arguments}
                        yield {"type": "tool_use", "id": call_id, **called}

    def read(self, body: str) -> Completion:
        message = decode(body, _MESSAGE)
        if message.error:
            raise reported_failure(message.error, begun=False)
        if message.content is None:
            raise unexpected("it has no content")
        return _completion(message, self.keeps_cache_long)

    def read_stream(
        self, events: Iterable[str], on_text: OnText, on_arguments: OnArguments
    ) -> Completion:
        message = _Message()
        opening: Json = {}
        blocks: list[Json] = []
        # By the server's index, which some servers use again once a block has stopped.
        positions: dict[int, int] = {}
        stopped: set[int] = set()
        pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        for data in events:
            event = decode(data, _EVENT)
            delta = event.delta
            if event.error or event.type == "error":
                raise reported_failure(event.error, begun=bool(opening or blocks))
            if event.type == "content_block_delta":
                if (position := positions.get(event.index)) is None:
                    raise unexpected("a block went on that had not begun")
                block = blocks[position]
                for key in ("text", "partial_json", "thinking", "signature"):
                    if piece := getattr(delta, key):
                        pieces[position, key].append(piece)
                if delta.text and block.get("type") == "text":
                    on_text(delta.text)
                elif delta.partial_json and block.get("type") == "tool_use":
                    on_arguments(position, str(block.get("name")), delta.partial_json)
            elif event.type == "content_block_start":
                if event.index in positions and event.index not in stopped:
                    raise unexpected("a block began twice")
                stopped.discard(event.index)
                positions[event.index] = len(blocks)
                blocks.append(event.content_block)
                if (begun := convert(event.content_block, _Block)).type == "text":
                    on_text(begun.text)
            elif event.type == "content_block_stop":
                stopped.add(event.index)
            elif event.type == "message_start" and event.message:
                opening = event.message.usage or {}
            elif event.type == "message_delta":
                message.stop_reason = delta.stop_reason or message.stop_reason
                message.stop_details = delta.stop_details
                if event.usage:
                    message.usage = opening = _updated(opening, event.usage)
            elif event.type == "message_stop":
                break
        else:
            if not message.stop_reason:
                raise cut_off()
        for (index, key), texts in pieces.items():
            _complete(blocks[index], key, "".join(texts))
        message.content = blocks
        return _completion(message, self.keeps_cache_long)


def _file(file: FileInfo, data: str) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": data}
    return {"type": "document" if file.pages else "image", "source": source}


def _complete(block: Json, key: str, text: str) -> None:
    if key != "partial_json":
        block[key] = f"{block.get(key) or ''}{text}"
    elif block["type"] == "tool_use":
        block["input"] = text
    else:
        with suppress(msgspec.DecodeError, RecursionError):
            block["input"] = msgspec.json.decode(text)


def _updated(opening: Json, closing: Json) -> Json:
    """Lay a stream's closing counts over its opening ones, which alone are too low."""
    counts = {name: count for name, count in closing.items() if count is not None}
    if not convert(counts, Counts).counts_a_prompt:
        # Gateways fill in zeros for what they said at the start.
        counts = {name: count for name, count in counts.items() if "input_tokens" not in name}
    return opening | counts


def _completion(message: _Message, keeps_cache_long: bool) -> Completion:
    spent = convert(message.usage or {}, Counts).exclusive(keeps_cache_long)
    parts: list[Part] = []
    for raw in message.content or ():
        block = convert(raw, _Block)
        if block.type == "text":
            parts.append(Text(block.text))
        elif block.type == "tool_use":
            parts.append(Call(block.name, arguments_text(block.input), None, block.id))
        else:
            parts.append(Kept(raw))
    explanation = str((message.stop_details or {}).get("explanation") or "")
    return stops.completion(parts, spent, message.stop_reason or "", explanation)
