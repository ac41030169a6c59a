"""The Vercel AI SDK's UI messages, and their stream."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, Literal

from pydantic import Field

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
)
from stepwell.server.chat.threads import History, Position, Thread
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.messages import Message

HEADERS = {"X-Vercel-AI-UI-Message-Stream": "v1"}


class UiApproval(Loose):
    id: str
    approved: bool | None = None
    reason: str = ""


class UiPart(Loose):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    toolCallId: str | None = None
    state: str | None = None
    output: Any = None
    errorText: str = ""
    approval: UiApproval | None = None


class UiMessage(Loose):
    id: str
    role: str
    parts: list[UiPart]


class VercelRequest(Loose):
    """What the SDK's DefaultChatTransport sends."""

    id: ThreadId
    messages: list[UiMessage] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"

    def post(self) -> Post:
        last = self.messages[-1]
        held = [part.toolCallId for one in self.messages for part in one.parts if part.toolCallId]
        if last.role != "user":
            last_step = takewhile(lambda part: part.type != "step-start", reversed(last.parts))
            responses = [one for part in last_step if (one := _response_in(part))]
            calls = frozenset(part.toolCallId for part in last.parts if part.toolCallId)
            return Post(None, responses, held, calls)
        text = "\n".join(part.text for part in last.parts if part.type == "text")
        files = [file_at(part.url, part.filename) for part in last.parts if part.type == "file"]
        return Post(Said(last.id, text, files, self.trigger == "regenerate-message"), held=held)


def _response_in(part: UiPart) -> Response | None:
    match part:
        case UiPart(state="approval-responded", approval=UiApproval() as approval):
            return Response(approval.id, True, approval.model_dump(exclude={"id"}))
        case UiPart(state="output-available", toolCallId=str(id)):
            return Response(id, True, part.output)
        case UiPart(state="output-error", toolCallId=str(id)):
            return Response(id, False, reason=part.errorText)
    return None


async def stream(
    thread: Thread, position: Position, post: Post, continued: str | None = None
) -> AsyncIterator[Json]:
    """`continued` is the id of the assistant's message that the browser is adding to."""
    writer = _Writer(thread, position.run_id)
    message_id = continued or OUR_PREFIX + position.name
    yield {"type": "start", "messageId": message_id, "messageMetadata": {"runId": position.run_id}}
    async for part in parts.Reply(thread, position, post.open).parts():
        for chunk in writer.write(part):
            yield chunk


class _Writer:
    """Each of the assistant's messages is a step."""

    def __init__(self, thread: Thread, run_id: str) -> None:
        self._thread, self._run_id = thread, run_id
        self._is_in_a_step = self._is_in_text = False

    def write(self, part: parts.Part) -> Iterator[Json]:
        match part:
            case parts.Text(place, text):
                yield from self._enter_step()
                if not self._is_in_text:
                    self._is_in_text = True
                    yield {"type": "text-start", "id": str(place)}
                yield {"type": "text-delta", "id": str(place), "delta": text}
            case parts.Retraction():
                self._is_in_text = False
                yield {"type": "reset-step"}
            case parts.Whole(place, calls):
                yield from self._enter_step()
                if self._is_in_text:
                    yield {"type": "text-end", "id": str(place)}
                for call in calls:
                    yield _input(call.id, call.name, call.arguments, is_the_server_s=True)
                self._is_in_a_step = self._is_in_text = False
                yield {"type": "finish-step"}
            case parts.Result(_, message):
                state, fields = _result(self._thread, message)
                yield {"type": f"tool-{state}", "toolCallId": message.call_id, **fields}
                yield from _files(self._thread, message, self._run_id)
            case parts.Awaited(id, tool, status):
                yield {"type": "data-approval", "id": id, "data": {"tool": tool, "status": status}}
            case parts.Pause(requests, calls):
                for request in requests:
                    if (own := calls.get(request.call_id)) and request.kind == "question":
                        yield _input(own.id, own.name, own.arguments, is_the_server_s=False)
                    yield _request(request, is_shown=own is not None)
                yield _finish("tool-calls", "waiting")
            case parts.End(status, error):
                if error and status != "cancelled":
                    ending = {"status": status, "code": error.code}
                    yield {"type": "message-metadata", "messageMetadata": ending}
                    yield {"type": "error", "errorText": error.message}
                else:
                    yield _finish("other" if error else "stop", status)

    def _enter_step(self) -> Iterator[Json]:
        if not self._is_in_a_step:
            self._is_in_a_step = True
            yield {"type": "start-step"}


def _input(id: str, name: str, input: object, is_the_server_s: bool) -> Json:
    """A call that is not the server's is one that the SDK lets the page answer."""
    call = {"toolCallId": id, "toolName": name, "input": input}
    return {"type": "tool-input-available", **call, "providerExecuted": is_the_server_s}


def _request(request: Approval, is_shown: bool) -> Json:
    if request.kind != "question":
        ids = {"approvalId": request.id, "toolCallId": request.call_id}
        return {"type": "tool-approval-request", **ids}
    asked = {
        "question": request.question,
        "options": request.options,
        "schema": request.answer_schema,
        "error": request.error,
        "toolCallId": request.call_id if is_shown else None,
    }
    return {"type": "data-question", "id": request.id, "data": asked}


def _finish(reason: str, status: str) -> Json:
    return {"type": "finish", "finishReason": reason, "messageMetadata": {"status": status}}


def _result(thread: Thread, message: Message) -> tuple[str, Json]:
    if message.is_error:
        return "output-error", {"errorText": message.content or FAILED, "providerExecuted": True}
    output: Any = message.content if thread.view.shows_tool(message.name) else None
    if message.content.startswith(("{", "[")):
        # Python reads NaN, and writes what no browser reads.
        with suppress(ValueError, RecursionError):
            parsed = json.loads(message.content)
            json.dumps(parsed, allow_nan=False)
            output = parsed
    return "output-available", {"output": output, "providerExecuted": True}


def _files(thread: Thread, message: Message, run_id: str | None) -> Iterator[Json]:
    for file in message.files:
        named = {"filename": file.name} if file.name else {}
        url = thread.address_of(file, run_id)
        yield {"type": "file", "mediaType": file.media_type, "url": url, **named}


def messages_in(thread: Thread, history: History) -> list[Json]:
    """All that the assistant does between two messages of the user's is one message."""
    shown: list[Json] = []
    calls: dict[str, Json] = {}
    for message, run_id in history.messages:
        role = "user" if message.role == "user" else "assistant"
        if role == "user" or not shown or shown[-1]["role"] != role:
            shown.append({"id": f"{OUR_PREFIX}earlier-{len(shown)}", "role": role, "parts": []})
        content = shown[-1]["parts"]
        if message.role == "assistant":
            content.append({"type": "step-start"})
        content += _files(thread, message, run_id)
        if message.role == "tool":
            state, fields = _result(thread, message)
            calls.get(message.call_id, {}).update(fields, state=state)
        elif message.content:
            content.append({"type": "text", "text": message.content, "state": "done"})
        for call in message.calls:
            named = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments}
            calls[call.id] = {**named, "state": "input-available", "providerExecuted": True}
            content.append(calls[call.id])
    return shown
