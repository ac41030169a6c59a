"""A Chat Completions reply, gathered from one body or from a stream's chunks."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from stepwell_shared.definitions.models import OnText
from stepwell_workers.providers.api import OnArguments
from stepwell_workers.providers.apis import stops
from stepwell_workers.providers.apis.chat_calls import CallPiece, ChatCalls
from stepwell_workers.providers.apis.usage import Counts
from stepwell_workers.providers.failures.errors import refusal, reported_failure
from stepwell_workers.providers.parts import Completion, Json, Kept, Part, Spent, Text
from stepwell_workers.providers.transport.bodies import decode, unexpected


class _ContentPart(Struct):
    type: str = "text"
    text: str | None = None
    thinking: Any = None  # Mistral


class _Delta(Struct):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[CallPiece] | None = None
    reasoning: Any = None  # Groq, Ollama, OpenRouter, vLLM
    reasoning_content: str | None = None  # DeepSeek, llama.cpp
    reasoning_details: list[Json] | None = None  # OpenRouter
    thinking_blocks: list[Json] | None = None  # LiteLLM
    extra_content: Json | None = None  # Gemini


class _Choice(Struct):
    message: _Delta | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # OpenRouter
    usage: Counts | None = None  # Moonshot
    error: Any = None


class _Groq(Struct):
    usage: Counts | None = None
    error: Any = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: Counts | None = None
    x_groq: _Groq | None = None
    error: Any = None


_CHUNK = Decoder(_Chunk)
# The kinds of block that a stream gives in pieces, and the field that grows.
_GROWING = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}


class ChatReply:
    def __init__(self, on_text: OnText, on_arguments: OnArguments, keeps_cache_long: bool) -> None:
        self.finish_reason = ""
        self._on_text = on_text
        self._keeps_cache_long = keeps_cache_long
        self._begun = False
        self._spent = Spent()
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning = _Reasoning()
        self._calls = ChatCalls(on_arguments)

    def add(self, data: str) -> None:
        chunk = decode(data, _CHUNK)
        choice = chunk.choices[0] if chunk.choices else None
        places = [place for place in (choice, chunk.x_groq, chunk) if place]
        for place in places:
            if place.usage:
                self._spent = place.usage.inclusive(self._keeps_cache_long).over(self._spent)
        if error := next((place.error for place in reversed(places) if place.error), None):
            # Counts from an earlier chunk are of only a part of the call.
            spent = self._spent if any(place.usage for place in places) else Spent()
            raise reported_failure(error, begun=self._begun or choice is not None, spent=spent)
        if choice is None:
            return
        for reason in (choice.finish_reason, choice.native_finish_reason):
            is_news = reason == choice.finish_reason or stops.is_a_failure(reason or "")
            if reason and is_news and not stops.is_a_failure(self.finish_reason):
                self.finish_reason = reason
        if delta := choice.delta or choice.message:
            self._begun = True
            self._add_delta(delta, whole=choice.delta is None)

    def _add_delta(self, delta: _Delta, whole: bool) -> None:
        text = delta.content
        if isinstance(text, list):
            text = "".join(part.text or "" for part in text if part.type == "text")
        if text:
            self._text.append(text)
            self._on_text(text)
        if delta.refusal:
            self._refusal.append(delta.refusal)
        self._reasoning.add(delta, whole)
        for piece in delta.tool_calls or ():
            self._calls.add(piece, whole)

    def completion(self) -> Completion:
        if self._refusal:
            raise refusal("".join(self._refusal), self._spent)
        calls = self._calls.calls
        kept = self._reasoning.fields(has_calls=bool(calls))
        parts: list[Part] = [Kept(kept)] if kept else []
        parts += [Text("".join(self._text)), *calls]
        completion = stops.completion(parts, self._spent, self.finish_reason)
        if not (self._begun or completion.truncated):
            raise unexpected("it has no choices")
        return completion


class _Reasoning:
    """The fields of a message that go back to the provider as they came."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._blocks: dict[str, list[list[Json]]] = {}
        self._others: Json = {}
        self._in_content: list[str] = []

    def add(self, delta: _Delta, whole: bool) -> None:
        for name in ("reasoning", "reasoning_content"):
            if isinstance(piece := getattr(delta, name), str):
                self._texts.setdefault(name, []).append(piece)
        for name in ("reasoning_details", "thinking_blocks"):
            for block in getattr(delta, name) or ():
                blocks = self._blocks.setdefault(name, [])
                if not whole and blocks and _continues(blocks[-1], block):
                    blocks[-1].append(block)
                else:
                    blocks.append([block])
        if delta.extra_content:
            self._others["extra_content"] = delta.extra_content
        for part in delta.content if isinstance(delta.content, list) else ():
            for inner in part.thinking if isinstance(part.thinking, list) else ():
                if isinstance(inner, dict) and isinstance(inner.get("text"), str):
                    self._in_content.append(inner["text"])

    def fields(self, has_calls: bool) -> Json:
        if not (self._texts or self._blocks or self._in_content):
            return self._others
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        # DeepSeek wants even an empty one back beside calls.
        wanted = "reasoning_content" if has_calls else None
        fields: Json = {name: text for name, text in texts.items() if text or name == wanted}
        fields |= {name: list(map(_joined, blocks)) for name, blocks in self._blocks.items()}
        if "reasoning_details" in fields:
            fields.pop("reasoning", None)  # The same words, without their signature.
        if self._in_content:
            thought = [{"type": "text", "text": "".join(self._in_content)}]
            fields["content"] = [{"type": "thinking", "thinking": thought}]
        return fields | self._others


def _continues(pieces: list[Json], block: Json) -> bool:
    first = pieces[0]
    if first.get("type") == "thinking" and pieces[-1].get("signature"):
        return False
    return str(first.get("type")) in _GROWING and all(
        first.get(key) == block.get(key) for key in ("type", "index")
    )


def _joined(pieces: list[Json]) -> Json:
    """Rebuild a block, whose signature covers its whole text."""
    if len(pieces) == 1:
        return pieces[0]
    key = _GROWING[pieces[0]["type"]]
    rest = {name: value for piece in pieces for name, value in piece.items() if value}
    return pieces[0] | rest | {key: "".join(str(piece.get(key) or "") for piece in pieces)}
