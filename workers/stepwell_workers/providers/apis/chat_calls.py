"""A chat reply's tool calls, put together from pieces that servers number in many ways.

An index may be missing, the same for every call, or new in every piece, and so may an id. So
neither is trusted alone: a piece's name, and whether the arguments so far are whole, count too.
"""

from typing import Any

import msgspec
from msgspec import Struct, field

from stepwell_workers.providers.api import OnArguments
from stepwell_workers.providers.parts import Call, Json, arguments_text


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class CallPiece(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None

    @property
    def name(self) -> str:
        return (self.function and self.function.name) or ""

    @property
    def arguments(self) -> str:
        return arguments_text(self.function and self.function.arguments)


class _OpenCall(Struct):
    position: int
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json | None = None

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def is_whole(self) -> bool:
        if not self.pieces or self.pieces[-1].rstrip()[-1:] not in ("}", ""):
            return False
        try:
            msgspec.json.decode(self.arguments, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError):
            return False
        return True


class ChatCalls:
    def __init__(self, on_arguments: OnArguments) -> None:
        self._on_arguments = on_arguments
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int | None, _OpenCall] = {}
        self._by_id: dict[str | None, _OpenCall] = {}

    @property
    def calls(self) -> list[Call]:
        return [Call(call.name, call.arguments, call.extra, call.id) for call in self._calls]

    def add(self, piece: CallPiece, whole: bool) -> None:
        call = None if whole else self._continued_by(piece)
        if call is None:
            call = _OpenCall(len(self._calls), piece.id or "")
            self._calls.append(call)
        self._by_index[piece.index] = self._by_index[None] = call
        if piece.id:
            self._by_id[piece.id] = call
        call.name = call.name or piece.name
        if piece.extra_content:
            call.extra = {"extra_content": piece.extra_content}
        if _opens_an_object(piece) and call.is_whole:
            if _same_json(call.arguments, piece.arguments):
                return
            if call.arguments.strip() == "{}":  # It only held the place.
                call.pieces.clear()
        if piece.arguments:
            call.pieces.append(piece.arguments)
            self._on_arguments(call.position, call.name, piece.arguments)

    def _continued_by(self, piece: CallPiece) -> _OpenCall | None:
        at_index, with_id = self._by_index.get(piece.index), self._by_id.get(piece.id)
        if at_index is None:
            last = with_id or self._by_index.get(None)
            if last is None or (piece.id and not with_id):
                return None
            if piece.name:
                return last if with_id and _is_mid_object(last, piece) else None
            return last if with_id or (piece.arguments and not last.is_whole) else None
        call = at_index if with_id is None or at_index.id == piece.id else with_id
        return None if _starts_another(call, piece) else call


def _starts_another(call: _OpenCall, piece: CallPiece) -> bool:
    if not (piece.name and call.name):
        return False
    if piece.name != call.name:
        return True
    if piece.id and call.id and piece.id != call.id:
        return not _is_mid_object(call, piece)
    if not (_opens_an_object(piece) and call.is_whole):
        return False
    # One object after another. Unless nothing ties them, the second may only restate the first.
    if piece.index is None and not piece.id:
        return True
    is_placeholder = bool(piece.id) and call.arguments.strip() == "{}"
    return not (is_placeholder or _same_json(call.arguments, piece.arguments))


def _is_mid_object(call: _OpenCall, piece: CallPiece) -> bool:
    goes_on = bool(call.pieces and piece.arguments) and not _opens_an_object(piece)
    return goes_on and piece.name == call.name and not call.is_whole


def _opens_an_object(piece: CallPiece) -> bool:
    return piece.arguments.lstrip().startswith("{")


def _same_json(first: str, second: str) -> bool:
    try:
        return bool(msgspec.json.decode(first) == msgspec.json.decode(second))
    except (msgspec.DecodeError, RecursionError):
        return False
