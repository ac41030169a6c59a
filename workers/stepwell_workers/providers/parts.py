"""A reply as the ordered parts that every API has, and how it is sent back later.

Providers want reasoning back in its place between the texts and calls. A message stores the text
and calls; its opaque data is the layout around them, and holds neither.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from stepwell_shared.records.messages import Message, Opaque
from stepwell_shared.records.usage import Usage
from stepwell_shared.values import as_text

Json: TypeAlias = dict[str, Any]
Tokens: TypeAlias = Annotated[int, Meta(ge=0, le=10**9)] | None

# APIs refuse a message with nothing in it.
EMPTY = "(empty)"


class Text(Struct):
    text: str
    extra: Json | None = None


class Call(Struct):
    name: str
    arguments: Any  # Text in a reply, an object in a history.
    extra: Json | None = None
    id: str = ""


class Kept(Struct):
    """Reasoning, or anything else that only its provider understands."""

    block: Json


Part: TypeAlias = Text | Call | Kept


class Spent(Struct, frozen=True):
    """What a reply says of its tokens, and of its cost in micros. None is not known."""

    usage: Usage | None = None
    cost: int | None = None

    def over(self, earlier: "Spent") -> "Spent":
        return Spent(self.usage or earlier.usage, earlier.cost if self.cost is None else self.cost)


class Completion(Struct):
    """What a model wrote in one call, as any of the APIs gives it."""

    parts: list[Part]
    spent: Spent
    truncated: bool = False


def layout(parts: Sequence[Part], origin: str) -> Opaque | None:
    if not any(isinstance(part, Kept) or part.extra for part in parts):
        return None
    places: list[Json] = []
    for part in parts:
        match part:
            case Text(text, extra):
                places.append({"text": len(text), "extra": extra})
            case Call(extra=extra):
                places.append({"call": True, "extra": extra})
            case Kept(block):
                places.append({"kept": block})
    return Opaque(origin, places)


def replay(message: Message, origin: str) -> Iterator[Part]:
    """Yield an assistant message's parts, with their opaque data only if `origin` made them."""
    places = message.opaque.data if message.opaque and message.opaque.origin == origin else []
    text, calls = message.content, iter(message.calls)
    texts_left = sum("text" in place for place in places)
    if text.strip() and not texts_left:
        places, texts_left = _with_a_text(places), 1
    for place in places:
        if "kept" in place:
            yield Kept(place["kept"])
        elif "text" in place:
            texts_left -= 1
            # The last takes the rest: a guard may have changed the length.
            size = place["text"] if texts_left else len(text)
            piece, text = text[:size], text[size:]
            if piece.strip():
                yield Text(piece, place["extra"])
        elif call := next(calls, None):
            yield Call(call.name, call.arguments, place["extra"], call.id)
    for call in calls:
        yield Call(call.name, call.arguments, None, call.id)


def _with_a_text(places: list[Json]) -> list[Json]:
    at = next((index for index, place in enumerate(places) if "call" in place), len(places))
    return [*places[:at], {"text": 0, "extra": None}, *places[at:]]


def arguments_text(given: object) -> str:
    """Return a call's arguments as text, whether the server sent text or JSON."""
    return "" if given is None else as_text(given)


def filled(text: str) -> str:
    return text if text.strip() else EMPTY
