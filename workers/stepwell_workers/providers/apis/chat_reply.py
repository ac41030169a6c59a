"""A Chat Completions reply, gathered from one body or from a stream's chunks."""

from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from stepwell_shared.definitions.models import ModelError, OnText
from stepwell_shared.records.usage import Usage
from stepwell_workers.providers.api import OnArguments
from stepwell_workers.providers.bodies import decode
from stepwell_workers.providers.failures import refusal, reported_failure
from stepwell_workers.providers.parts import (
    CacheCounts,
    Call,
    Completion,
    Json,
    Kept,
    Part,
    Text,
    Tokens,
    arguments_text,
    inclusive_usage,
)


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _CallPiece(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _ContentPart(Struct):
    type: str = "text"
    text: str | None = None


class _Delta(Struct):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[_CallPiece] | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Json | None = None


class _Choice(Struct):
    message: _Delta | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Counts(Struct):
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    total_tokens: Tokens = None
    prompt_tokens_details: CacheCounts | None = None
    prompt_cache_hit_tokens: Tokens = None  # DeepSeek
    num_cached_tokens: Tokens = None  # Mistral

    def usage(self) -> Usage | None:
        cache = self.prompt_tokens_details or CacheCounts(
            self.prompt_cache_hit_tokens or self.num_cached_tokens
        )
        return inclusive_usage(self.prompt_tokens, self.completion_tokens, self.total_tokens, cache)


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    error: Any = None


class _OpenCall(Struct):
    position: int
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json | None = None


_CHUNK = Decoder(_Chunk)
_GROWING_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatReply:
    def __init__(self, on_text: OnText, on_arguments: OnArguments) -> None:
        self.begun = False
        self.finish_reason = ""
        self._on_text = on_text
        self._on_arguments = on_arguments
        self._usage: Usage | None = None
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: list[str] = []
        self._details: list[list[Json]] = []
        self._kept: Json = {}
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int | None, _OpenCall] = {}

    def add(self, data: str) -> None:
        chunk = decode(data, _CHUNK)
        usage = chunk.usage.usage() if chunk.usage else None
        self._usage = usage or self._usage
        choice = chunk.choices[0] if chunk.choices else None
        if error := chunk.error or (choice and choice.error):
            raise reported_failure(error, begun=self.begun or choice is not None, usage=usage)
        if choice is None:
            return
        self.finish_reason = choice.finish_reason or self.finish_reason
        if delta := choice.delta or choice.message:
            self.begun = True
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
        if delta.reasoning_content:
            self._reasoning.append(delta.reasoning_content)
        if delta.extra_content:
            self._kept["extra_content"] = delta.extra_content
        for detail in delta.reasoning_details or ():
            if not whole and self._details and _continues(self._details[-1][0], detail):
                self._details[-1].append(detail)
            else:
                self._details.append([detail])
        for piece in delta.tool_calls or ():
            self._add_to_call(piece, whole)

    def _add_to_call(self, piece: _CallPiece, whole: bool) -> None:
        function = piece.function or _Function()
        call = None if whole else self._by_index.get(piece.index)
        if call is None or _starts_another(call, piece, function):
            call = _OpenCall(len(self._calls), piece.id or "")
            self._calls.append(call)
        self._by_index[piece.index] = self._by_index[None] = call
        call.name = call.name or function.name or ""
        if piece.extra_content:
            call.extra = {"extra_content": piece.extra_content}
        if function.arguments is not None:
            call.arguments.append(arguments_text(function.arguments))
            self._on_arguments(call.position, call.name, call.arguments[-1])

    def completion(self) -> Completion:
        if self._refusal or self.finish_reason == "content_filter":
            raise refusal("".join(self._refusal), self._usage)
        if self.finish_reason in ("error", "abort", "insufficient_system_resource"):
            problem = f"the provider gave up mid-reply ({self.finish_reason})."
            raise ModelError("unavailable", problem, usage=self._usage)
        if self._reasoning:
            self._kept["reasoning_content"] = "".join(self._reasoning)
        if self._details:
            self._kept["reasoning_details"] = [_joined(pieces) for pieces in self._details]
        parts: list[Part] = [Kept(self._kept)] if self._kept else []
        parts.append(Text("".join(self._text)))
        parts += [Call(c.name, "".join(c.arguments), c.extra, c.id) for c in self._calls]
        return Completion(parts, self._usage, self.finish_reason in ("length", "model_length"))


def _starts_another(call: _OpenCall, piece: _CallPiece, function: _Function) -> bool:
    """Tell calls apart on servers that give them all one index, or none."""
    if not (function.name and call.name):
        return False
    if piece.id and call.id:
        return piece.id != call.id
    if function.name != call.name:
        return True
    # Others repeat the name in every piece, so look for one object after another.
    ended = bool(call.arguments) and call.arguments[-1].rstrip().endswith("}")
    return ended and piece.index is None and arguments_text(function.arguments).startswith("{")


def _continues(first: Json, detail: Json) -> bool:
    return str(first.get("type")) in _GROWING_DETAILS and all(
        first.get(key) == detail.get(key) for key in ("type", "index")
    )


def _joined(pieces: list[Json]) -> Json:
    """Rebuild one of OpenRouter's reasoning details, whose signature covers its whole text."""
    if len(pieces) == 1:
        return pieces[0]
    key = _GROWING_DETAILS[pieces[0]["type"]]
    rest = {name: value for piece in pieces for name, value in piece.items() if value}
    return pieces[0] | rest | {key: "".join(str(piece.get(key) or "") for piece in pieces)}
