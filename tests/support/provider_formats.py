"""One scripted reply, as each of the three APIs would send it."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from stepwell_shared.records.usage import Usage


@dataclass
class Reply:
    """`text` may be a list of the pieces to stream; a number or an Event among them is waited for.

    `calls` are (name, arguments) or (name, arguments, id); arguments that are text go as they are.
    `wait` comes before the headers. `breaks` ends a stream after its text, with an overload event
    or with nothing.
    """

    text: str | Sequence = ""
    calls: Sequence[tuple] = ()
    usage: Usage | None = Usage(10, 5)  # noqa: RUF009
    reasoning: str = ""
    stop: Literal["end", "length", "refusal"] = "end"
    wait: float | threading.Event = 0
    breaks: Literal["overloaded", "cut"] | None = None

    @property
    def pieces(self):
        return _split(self.text) if isinstance(self.text, str) else self.text

    @property
    def whole_text(self):
        return "".join(piece for piece in self.pieces if isinstance(piece, str))

    @property
    def waits(self):
        return [piece for piece in self.pieces if not isinstance(piece, str)]

    @property
    def named_calls(self):
        return [
            (given[0] if given else f"c{n}", name, a if isinstance(a, str) else json.dumps(a))
            for n, (name, a, *given) in enumerate(self.calls)
        ]


def objects_in(value):
    """Every object schema, at any depth of a request."""
    if isinstance(value, dict) and value.get("type") == "object":
        yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from objects_in(member)


def _split(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _inclusive(usage, prompt, output):
    if usage is None:
        return None
    total = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    return {
        prompt: total,
        output: usage.output_tokens,
        "total_tokens": total + usage.output_tokens,
        f"{prompt}_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
    }


class Chat:
    def body(self, reply):
        message = {"role": "assistant", "content": reply.whole_text or None}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": given}}
                for call_id, name, given in reply.named_calls
            ]
        ended = "tool_calls" if reply.calls else "stop"
        finish = {"end": ended, "length": "length", "refusal": "content_filter"}[reply.stop]
        return {
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": _inclusive(reply.usage, "prompt_tokens", "completion_tokens"),
        }

    def events(self, reply):
        def delta(**fields):
            return _event({"choices": [{"index": 0, "delta": fields}]})

        yield delta(role="assistant")
        for piece in _split(reply.reasoning):
            yield delta(reasoning_content=piece)
        for piece in reply.pieces:
            yield delta(content=piece) if isinstance(piece, str) else piece
        if reply.breaks == "overloaded":
            yield _event({"error": {"type": "server_error", "message": "Overloaded"}})
        if reply.breaks:
            return
        for index, (call_id, name, arguments) in enumerate(reply.named_calls):
            yield delta(tool_calls=[{"index": index, "id": call_id, "function": {"name": name}}])
            for piece in _split(arguments):
                yield delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        body = self.body(reply)
        finish = body["choices"][0]["finish_reason"]
        yield _event({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        yield _event({"choices": [], "usage": body["usage"]})
        yield b"data: [DONE]\n\n"


class Responses:
    def body(self, reply):
        output = []
        if reply.reasoning:
            secret = {"summary": [], "encrypted_content": reply.reasoning}
            output.append({"type": "reasoning", "id": "rs_1", **secret})
        if reply.whole_text:
            content = [{"type": "output_text", "text": reply.whole_text, "annotations": []}]
            output.append(
                {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
            )
        for call_id, name, arguments in reply.named_calls:
            called = {"call_id": call_id, "name": name, "arguments": arguments}
            output.append({"type": "function_call", "id": f"fc_{len(output)}", **called})
        why = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
        return {
            "status": "incomplete" if why else "completed",
            "incomplete_details": why and {"reason": why},
            "output": output,
            "usage": _inclusive(reply.usage, "input_tokens", "output_tokens"),
        }

    def events(self, reply):
        body = self.body(reply)
        yield _event({"type": "response.created", "response": {"status": "in_progress"}})
        for index, item in enumerate(body["output"]):
            at = {"output_index": index}
            yield _event({"type": "response.output_item.added", "item": item, **at})
            if item["type"] == "message":
                for piece in reply.pieces:
                    delta = {"type": "response.output_text.delta", "delta": piece, **at}
                    yield _event(delta) if isinstance(piece, str) else piece
            for piece in _split(item.get("arguments", "")):
                yield _event(
                    {"type": "response.function_call_arguments.delta", "delta": piece, **at}
                )
            yield _event({"type": "response.output_item.done", "item": item, **at})
        if reply.breaks == "overloaded":
            yield _event({"type": "error", "code": "server_error", "message": "Overloaded"})
        if not reply.breaks:
            yield _event({"type": f"response.{body['status']}", "response": body})


class Anthropic:
    def body(self, reply):
        content = []
        if reply.reasoning:
            content.append({"type": "thinking", "thinking": reply.reasoning, "signature": "signed"})
        if reply.whole_text:
            content.append({"type": "text", "text": reply.whole_text})
        for (call_id, name, _), (_, arguments, *_) in zip(
            reply.named_calls, reply.calls, strict=True
        ):
            content.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        ended = "tool_use" if reply.calls else "end_turn"
        usage = reply.usage and {
            "input_tokens": reply.usage.input_tokens,
            "output_tokens": reply.usage.output_tokens,
            "cache_read_input_tokens": reply.usage.cache_read_tokens,
            "cache_creation_input_tokens": reply.usage.cache_write_tokens,
        }
        stop = {"end": ended, "length": "max_tokens", "refusal": "refusal"}[reply.stop]
        return {"type": "message", "content": content, "stop_reason": stop, "usage": usage}

    def events(self, reply):
        body = self.body(reply)
        opening = body["usage"] and body["usage"] | {"output_tokens": 1}
        yield _event({"type": "message_start", "message": {"content": [], "usage": opening}})
        arguments = iter(given for _, _, given in reply.named_calls)
        for index, block in enumerate(body["content"]):
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [("text", piece) for piece in reply.pieces]
            elif block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [("thinking", piece) for piece in _split(reply.reasoning)]
                deltas.append(("signature", block["signature"]))
            else:
                empty = {"input": {}}
                deltas = [("partial_json", piece) for piece in _split(next(arguments))]
            at = {"index": index}
            yield _event({"type": "content_block_start", "content_block": block | empty, **at})
            for key, piece in deltas:
                delta = {"type": f"{key.replace('partial', 'input')}_delta", key: piece}
                event = {"type": "content_block_delta", "delta": delta, **at}
                yield _event(event) if isinstance(piece, str) else piece
            yield _event({"type": "content_block_stop", **at})
        if reply.breaks == "overloaded":
            error = {"type": "overloaded_error", "message": "Overloaded"}
            yield _event({"type": "error", "error": error})
        if not reply.breaks:
            closing = body["usage"] and {"output_tokens": body["usage"]["output_tokens"]}
            delta = {"stop_reason": body["stop_reason"]}
            yield _event({"type": "message_delta", "delta": delta, "usage": closing})
            yield _event({"type": "message_stop"})


FORMATS = {"openai-chat": Chat(), "openai-responses": Responses(), "anthropic": Anthropic()}
