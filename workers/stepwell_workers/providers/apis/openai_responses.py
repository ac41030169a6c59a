"""OpenAI's Responses API, used without state: each call carries the whole conversation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from stepwell_shared.definitions.models import ModelRequest, OnText, ToolSpec
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message
from stepwell_shared.values import as_text
from stepwell_workers.providers import attachments
from stepwell_workers.providers.api import Api, OnArguments
from stepwell_workers.providers.apis.openai_chat import function, named_schema
from stepwell_workers.providers.apis.usage import Counts
from stepwell_workers.providers.failures.errors import cut_off, refusal, reported_failure, spoilt
from stepwell_workers.providers.names import ToolNames
from stepwell_workers.providers.parts import (
    Call,
    Completion,
    Json,
    Kept,
    Part,
    Spent,
    Text,
    arguments_text,
    filled,
    replay,
)
from stepwell_workers.providers.transport.bodies import convert, decode, unexpected


class _Content(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None


class _Item(Struct):
    type: str
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[_Content] | None = None
    phase: str | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: Counts | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    delta: Any = None
    item: Json = field(default_factory=dict)
    output_index: int | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_RESPONSE = Decoder(_Response)
_EVENT = Decoder(_Event)


class OpenAIResponses(Api):
    path = "/responses"
    schema_field = ("text", "format")

    def tool_fields(self, tools: Sequence[ToolSpec]) -> Json:
        # Left unsaid, strict is on, and makes every optional argument required.
        return {"tools": [{"type": "function", **function(t), "strict": False} for t in tools]}

    def schema_format(self, schema: Json) -> Json | None:
        named = named_schema(schema, self.family)
        return named and {"type": "json_schema", **named}

    def conversation(self, request: ModelRequest, names: ToolNames, stream: bool) -> Json:
        items: list[Json] = []
        for message in request.messages:
            if message.role == "assistant":
                items += self._assistant(message, names)
            elif message.role == "tool":
                result = {"call_id": message.call_id, "output": _content(request, message)}
                items.append({"type": "function_call_output", **result})
            else:
                items.append({"role": "user", "content": _content(request, message)})
        fields = {"input": items, "max_output_tokens": request.max_output_tokens, "store": False}
        if request.instructions:
            fields["instructions"] = request.instructions
        return fields | {"stream": True} if stream else fields

    def _assistant(self, message: Message, names: ToolNames) -> Iterator[Json]:
        # Reasoning is refused without the item that followed it, so it waits for that item.
        reasoning: list[Json] = []
        for part in replay(message, self.origin):
            match part:
                case Kept(block):
                    reasoning.append(block)
                    continue
                case Text(text, extra):
                    item = _message(text, extra or {})
                case Call(name, arguments, extra, call_id):
                    called = {"name": names.to_wire(name), "arguments": as_text(arguments)}
                    item = {"type": "function_call", "call_id": call_id, **called, **(extra or {})}
            yield from (*reasoning, item)
            reasoning = []

    def read(self, body: str) -> Completion:
        response = decode(body, _RESPONSE)
        if response.output is None and not response.error:
            raise unexpected("it has no output")
        begun = response.output is not None
        return _completion(response, response.output or [], self._spent(response), begun)

    def _spent(self, response: _Response) -> Spent:
        return (response.usage or Counts()).inclusive(self.keeps_cache_long)

    def read_stream(
        self, events: Iterable[str], on_text: OnText, on_arguments: OnArguments
    ) -> Completion:
        finished: list[Json] = []
        calling: dict[int | None, tuple[int, str]] = {}
        started = 0
        commenting = False
        for data in events:
            if data.startswith("[DONE]"):
                break
            event = decode(data, _EVENT)
            match event.type, event.delta:
                case "response.output_text.delta", str(piece) if not commenting:
                    on_text(piece)
                case "response.function_call_arguments.delta", str(piece):
                    on_arguments(*calling.get(event.output_index, (0, "")), piece)
                case "response.output_item.added", _:
                    started += 1
                    commenting = event.item.get("phase") == "commentary"
                    calling[event.output_index] = (started, str(event.item.get("name")))
                case "response.output_item.done", _:
                    finished.append(event.item)
                case "response.completed" | "response.incomplete" | "response.failed", _:
                    response = event.response or _Response()
                    if event.type != "response.completed":
                        response.status = event.type.removeprefix("response.")
                    output = response.output or []
                    items = finished if len(finished) >= len(output) else output
                    completion = _completion(response, items, self._spent(response), True)
                    if started and not items and not completion.truncated:
                        raise cut_off()
                    return completion
                case kind, _ if kind == "error" or event.error:
                    error = event.error or {"code": event.code, "message": event.message}
                    raise reported_failure(error, begun=started > 0)
        raise cut_off()


def _content(request: ModelRequest, message: Message) -> str | list[Json]:
    if not message.files:
        return filled(message.content)
    text = {"type": "input_text", "text": filled(message.content)}
    files = attachments.blocks(request, message, "input_text", _file)
    return [text, *files] if message.role == "tool" else [*files, text]


def _file(file: FileInfo, data: str) -> Json:
    if file.pages:
        return {"type": "input_file", **attachments.pdf_fields(file, data)}
    return {"type": "input_image", "image_url": attachments.data_url(file, data), "detail": "auto"}


def _message(text: str, extra: Json) -> Json:
    if "id" not in extra:
        return {"type": "message", "role": "assistant", "content": text, **extra}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    finished = {"type": "message", "role": "assistant", "status": "completed"}
    return {**finished, "content": content, **extra}


def _completion(response: _Response, items: list[Json], spent: Spent, begun: bool) -> Completion:
    if response.error or response.status == "failed":
        raise reported_failure(response.error, begun=begun, spent=spent)
    why = (response.incomplete_details or _Incomplete()).reason
    if why == "content_filter":
        raise refusal("", spent)
    truncated = response.status == "incomplete" and why in (None, "max_output_tokens")
    if response.status not in (None, "completed") and not truncated:
        problem = f"the provider left it unfinished ({why or response.status})."
        raise spoilt("invalid reply", problem, spent)
    parts: list[Part] = []
    reasoned = False
    for raw in items:
        item = convert(raw, _Item)
        # An item's id ties it to the reasoning before it, and is of no use without that.
        extra: Json = {"id": item.id} if reasoned and item.id else {}
        if item.type == "reasoning" and (raw.get("encrypted_content") or item.content):
            reasoned = True
            parts.append(Kept(raw))
        elif item.type == "function_call":
            arguments = arguments_text(item.arguments)
            parts.append(Call(item.name or "", arguments, extra, item.call_id or ""))
        elif item.type == "message":
            for content in item.content or ():
                if content.type == "refusal":
                    raise refusal(content.refusal or "", spent)
            if item.phase:
                extra["phase"] = item.phase
            parts.append(Text("".join(c.text or "" for c in item.content or ()), extra))
    if not any(isinstance(part, Call) for part in parts):
        # Commentary leads up to calls. Beside an answer it would only spoil it.
        answer = [part for part in parts if not _is_commentary(part)]
        parts = answer if any(isinstance(part, Text) for part in answer) else parts
    return Completion(parts, spent, truncated)


def _is_commentary(part: Part) -> bool:
    return isinstance(part, Text) and (part.extra or {}).get("phase") == "commentary"
