"""The AG-UI protocol, version 1.0."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Literal

from pydantic import ConfigDict

from stepwell.server.chat import following as parts
from stepwell.server.chat.posts import (
    FAILED,
    OUR_PREFIX,
    Json,
    Loose,
    Post,
    Response,
    Said,
    ThreadId,
    file_at,
    file_of,
)
from stepwell.server.chat.threads import History, Position, Thread
from stepwell_shared.files.file import File
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.values import to_json

VERSION = "1.0"
_YES_OR_NO = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _Echoed(Loose):
    """It is kept whole, since to take text back is to send the browser its other messages."""

    model_config = ConfigDict(extra="allow")


class AgUiSource(_Echoed):
    type: str
    value: str


class AgUiPart(_Echoed):
    type: str
    text: str = ""
    source: AgUiSource | None = None
    metadata: Any = None


class AgUiCall(_Echoed):
    id: str


class AgUiMessage(_Echoed):
    id: str
    role: str
    content: str | list[AgUiPart] | Json | None = None
    toolCalls: list[AgUiCall] | None = None


class AgUiResume(Loose):
    interruptId: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiRequest(Loose):
    """A RunAgentInput. Its `tools`, `context`, `state` and `forwardedProps` are not used."""

    threadId: ThreadId
    runId: str
    messages: list[AgUiMessage]
    resume: list[AgUiResume] | None = None

    def post(self) -> Post:
        held = [call.id for one in self.messages for call in one.toolCalls or ()]
        responses = [
            Response(one.interruptId, one.status == "resolved", one.payload)
            for one in self.resume or ()
        ]
        last = self.messages[-1] if self.messages else None
        is_new = last and last.role == "user" and not last.id.startswith(OUR_PREFIX)
        return Post(_said(last) if last and is_new else None, responses, held, frozenset(held))


def _said(message: AgUiMessage) -> Said:
    if not isinstance(content := message.content, list):
        return Said(message.id, content if isinstance(content, str) else "", [])
    text = "\n".join(part.text for part in content if part.type == "text")
    return Said(message.id, text, [_file_in(part) for part in content if part.type != "text"])


def _file_in(part: AgUiPart) -> File | str:
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    if part.source and part.source.type == "data":
        return file_of(part.source.value, name)
    return file_at(part.source.value if part.source else "", name)


async def stream(
    thread: Thread, request: AgUiRequest, start: Position | History, post: Post
) -> AsyncIterator[Json]:
    """Given a history, send it in place of the browser's, and then the live reply."""
    ids = {"threadId": request.threadId, "runId": request.runId}
    yield {"type": "RUN_STARTED", **ids, "protocolVersion": VERSION}
    if isinstance(start, History):
        shown, position = _messages_in(thread, start), start.live
        yield {"type": "MESSAGES_SNAPSHOT", "messages": shown}
        open_calls = frozenset(call.id for message, _ in start.messages for call in message.calls)
    else:
        shown = [one.model_dump(exclude_unset=True) for one in request.messages]
        position, open_calls = start, post.open
    if position is None:
        yield {"type": "RUN_FINISHED", **ids}
        return
    writer = _Writer(thread, position.run_id, ids, shown)
    async for part in parts.Reply(thread, position, open_calls).parts():
        for event in writer.write(part):
            yield event


class _Writer:
    def __init__(self, thread: Thread, run_id: str, ids: Json, shown: list[Json]) -> None:
        self._thread, self._run_id, self._ids = thread, run_id, ids
        self._shown = shown
        self._answered = {one.get("toolCallId") for one in shown if one["role"] == "tool"}
        self._open_id: str | None = None
        self._text = ""

    def write(self, part: parts.Part) -> Iterator[Json]:
        match part:
            case parts.Text(place, text):
                if self._open_id is None:
                    self._open_id = id = self._id(place)
                    if any(one["id"] == id for one in self._shown):
                        yield self._without(id)
                    yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}
                self._text += text
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._open_id, "delta": text}
            case parts.Retraction(place):
                yield from self._end_text()
                yield self._without(self._id(place))
            case parts.Whole(place, calls):
                message = Message("assistant", self._text, calls)
                self._shown.append(_message(self._thread, self._id(place), message, None))
                yield from self._end_text()
                for call in calls:
                    yield from _call_events(call, self._id(place))
            case parts.Result(place, message) if message.call_id not in self._answered:
                result = _message(self._thread, self._id(place), message, self._run_id)
                self._shown.append(result)
                fields = {name: result[name] for name in ("toolCallId", "content", "role")}
                yield {"type": "TOOL_CALL_RESULT", "messageId": result["id"], **fields}
            case parts.Awaited(id, tool, status):
                value = {"id": id, "tool": tool, "status": status}
                yield {"type": "CUSTOM", "name": "approval", "value": value}
            case parts.Pause(requests, calls):
                interrupts = [_interrupt(one, one.call_id in calls) for one in requests]
                yield from self._finish("waiting", {"type": "interrupt", "interrupts": interrupts})
            case parts.End("cancelled"):
                yield from self._finish("cancelled", {"type": "cancelled"})
            case parts.End(status, None, output):
                yield from self._finish(status, {"type": "success"}, output)
            case parts.End(_, error) if error:
                yield {"type": "RUN_ERROR", "message": error.message, "code": error.code}

    def _id(self, place: int) -> str:
        return f"{OUR_PREFIX}{self._run_id}-{place}"

    def _without(self, id: str) -> Json:
        self._shown = [one for one in self._shown if one["id"] != id]
        return {"type": "MESSAGES_SNAPSHOT", "messages": self._shown}

    def _end_text(self) -> Iterator[Json]:
        if self._open_id:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._open_id}
        self._open_id, self._text = None, ""

    def _finish(self, status: str, outcome: Json, result: object = None) -> Iterator[Json]:
        yield from self._end_text()
        ours = {"metadata": {"runId": self._run_id, "status": status}, "outcome": outcome}
        given = {} if result is None else {"result": result}
        yield {"type": "RUN_FINISHED", **self._ids, **ours, **given}


def _call_events(call: ToolCall, message_id: str) -> Iterator[Json]:
    named = {"toolCallName": call.name, "parentMessageId": message_id}
    yield {"type": "TOOL_CALL_START", "toolCallId": call.id, **named}
    yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": to_json(call.arguments)}
    yield {"type": "TOOL_CALL_END", "toolCallId": call.id}


def _interrupt(request: Approval, is_shown: bool) -> Json:
    fields: Json = {"id": request.id, "expiresAt": request.expires_at.isoformat()}
    fields |= {"toolCallId": request.call_id} if is_shown else {}
    fields |= {"metadata": {"error": request.error}} if request.error else {}
    if request.kind == "question":
        asked = {"message": request.question, "responseSchema": request.answer_schema}
        return {**fields, "reason": "input_required", **asked}
    asked = {"message": f"Allow {request.tool}?", "responseSchema": _YES_OR_NO}
    return {**fields, "reason": "tool_call", **asked}


def _messages_in(thread: Thread, history: History) -> list[Json]:
    return [
        _message(thread, f"{OUR_PREFIX}earlier-{place}", message, run_id)
        for place, (message, run_id) in enumerate(history.messages)
    ]


def _message(thread: Thread, id: str, message: Message, run_id: str | None) -> Json:
    text = message.content or (FAILED if message.is_error else "")
    shown: Json = {"id": id, "role": message.role, "content": text}
    if message.files:
        shown["content"] = [{"type": "text", "text": text}] if text else []
        for file in message.files:
            url = thread.address_of(file, run_id)
            source = {"type": "url", "value": url, "mimeType": file.media_type}
            kind = "image" if file.kind == "images" else "document"
            shown["content"].append(
                {"type": kind, "source": source, "metadata": {"filename": file.name}}
            )
    if message.role == "tool":
        shown["toolCallId"] = message.call_id
    if message.calls:
        shown["toolCalls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": to_json(call.arguments)},
            }
            for call in message.calls
        ]
    return shown
