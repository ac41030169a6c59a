"""A run as Redis held it, so that the same code reads it wherever it is."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from stepwell_broker.redis.formats import ENTRY_FIELD, OUTCOME_ENTRY
from stepwell_shared.values import to_json

# Each is a column. The head has the fields that are small, and `fields` those kept for a step.
Piece = Literal["head", "outcome", "input", "fields", "events", "messages"]
PIECES: tuple[Piece, ...] = ("head", "outcome", "input", "fields", "events", "messages")

PART_BYTES = 4 * 1024 * 1024

_INPUT = "input:"
# These say where a run stands in Redis, and would be untrue of one that is put back.
_LEFT_OUT = {"agent", "labels", "once", "checked", "copied", "owed", "expires", "held", _INPUT}
_decode_fields = msgspec.json.Decoder(dict[str, str]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


class RunRecord(Struct):
    """Its hash, its transcript and its stream. Event N is `events[N - 1]`."""

    fields: dict[str, bytes] = {}
    messages: list[bytes] = []
    events: list[bytes] = []
    outcome: bytes = b""

    def entries(self, after: int = 0) -> list[Any]:
        """Return its stream past event `after`, as Redis would."""
        numbered, field = enumerate(self.events[after:], after + 1), ENTRY_FIELD.encode()
        return [
            *((b"0-%d" % n, (field, one)) for n, one in numbered),
            (OUTCOME_ENTRY.encode(), (field, self.outcome)),
        ]

    def add(self, piece: Piece, stored: str) -> None:
        if piece == "outcome":
            self.outcome = stored.encode()
        elif piece == "input":
            self.fields[_INPUT] = stored.encode()
        elif piece in ("head", "fields"):
            self.fields |= {name: one.encode() for name, one in _decode_fields(stored).items()}
        else:
            getattr(self, piece).extend(map(bytes, _decode_items(stored)))

    def parts(self) -> Iterator[dict[Piece, str | None]]:
        """Yield its rows. Most runs have one, and no row grows with a run's length."""
        kept = [(name, one) for name, one in self.fields.items() if name not in _LEFT_OUT]
        head = {name: one.decode() for name, one in kept if ":" not in name}
        others = [_member(name, one) for name, one in kept if ":" in name]
        fields, events = _joined(others, b"{%s}"), _joined(self.events, b"[%s]")
        messages, input = _joined(self.messages, b"[%s]"), self.fields.get(_INPUT)
        row: dict[Piece, str | None] = {
            "head": to_json(head),
            "outcome": self.outcome.decode(),
            "input": input.decode() if input else None,
        }
        while True:
            row["fields"], row["events"] = next(fields, None), next(events, None)
            row["messages"] = next(messages, None)
            if not any(row.values()):
                return
            yield row
            row = {"head": None, "outcome": None, "input": None}


class FileRecord(NamedTuple):
    """`record` is as in its owner's hash. `url` is its store's, if its bytes are not in SQL."""

    id: str
    record: bytes
    url: str | None


def piece_with(field: str) -> Piece:
    return "input" if field == _INPUT else "fields" if ":" in field else "head"


def in_groups(items: Iterable[bytes], most_bytes: int, most: int) -> Iterator[Sequence[bytes]]:
    group: list[bytes] = []
    size = 0
    for item in items:
        group.append(item)
        if (size := size + len(item)) >= most_bytes or len(group) == most:
            yield group
            group, size = [], 0
    if group:
        yield group


def _member(name: str, value: bytes) -> bytes:
    return msgspec.json.encode({name: value.decode()})[1:-1]


def _joined(items: Iterable[bytes], brackets: bytes) -> Iterator[str]:
    for group in in_groups(items, PART_BYTES, 100_000):
        yield (brackets % b",".join(group)).decode()
