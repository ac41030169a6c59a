"""Making messages fit in fewer bytes. Whatever is left out is marked, so that the model knows."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from stepwell_shared.records.messages import Message
from stepwell_shared.values import size_of

Fits = Callable[[Sequence[Message]], bool]

# In characters: what a long text keeps in an earlier turn, in this one, and as a last resort.
_KEPT_IN_AN_EARLIER_TURN = 2000
_KEPT_IN_THIS_TURN = 1000
_KEPT_AT_LAST = 200
_MARK = "\n[{:,} characters are cut here, for lack of room.]\n"
# Few lengths are tried, so that a cut stays the same from call to call and can be cached.
_LENGTHS = [round(_KEPT_AT_LAST * 1.25**power) for power in range(52, -1, -1)]


def newest_turns(earlier: Sequence[Message], fits: Fits) -> Sequence[Message]:
    """Return the newest turns that fit. No turn that is over may keep a later one from running."""
    if not earlier or fits(earlier):
        return earlier
    starts = [index for index, message in enumerate(earlier) if message.opens_turn]
    messages: list[Message] = []
    for start, stop in pairwise([*starts, len(earlier)]):
        turn = earlier[start:stop]
        messages += turn if fits(turn) else _cut(turn, _Cut(_KEPT_IN_AN_EARLIER_TURN))
    first = bisect_left(starts, True, key=lambda start: fits(messages[start:]))
    return messages[starts[first] :] if first < len(starts) else []


def shortened(turn: Sequence[Message], room: int) -> Sequence[Message]:
    """Return as much of a live turn as fits in `room` bytes, or else the least that can be sent.

    First the middle of long results goes, then the oldest replies, and last the middle of the
    input. An input that is still the newest message is never cut.
    """
    if len(turn) == 1 or size_of(turn) <= room:
        return turn
    older = _older_replies(turn)
    cuts = [
        *(_Cut(length) for length in _LENGTHS if length > _KEPT_IN_THIS_TURN),
        *(_Cut(_KEPT_IN_THIS_TURN, replies) for replies in range(older + 1)),
        *(_Cut(min(length, _KEPT_IN_THIS_TURN), older, length) for length in _LENGTHS),
    ]
    first = bisect_left(cuts, True, key=lambda cut: size_of(_cut(turn, cut)) <= room)
    return _cut(turn, cuts[min(first, len(cuts) - 1)])


def least_with_its_input(turn: Sequence[Message]) -> int:
    """Return the fewest bytes in which `shortened` keeps the turn's input whole."""
    return min(size_of(turn), size_of(_cut(turn, _Cut(_KEPT_IN_THIS_TURN, _older_replies(turn)))))


class _Cut(NamedTuple):
    longest: int
    dropped_replies: int = 0
    longest_input: int | None = None


def _older_replies(turn: Sequence[Message]) -> int:
    return max(0, sum(message.role == "assistant" for message in turn) - 1)


def _cut(turn: Sequence[Message], cut: _Cut) -> list[Message]:
    opening, *rest = turn
    replies = [index for index, message in enumerate(rest) if message.role == "assistant"]
    if not replies:
        return list(turn)
    text = middle_cut(opening.content, cut.longest_input or len(opening.content))
    start = replies[cut.dropped_replies] if cut.dropped_replies else 0
    messages = [replace(opening, content=text + note_on(rest[:start]))]
    for index, message in enumerate(rest[start:], start):
        # The reasoning that led to the newest calls is what a model most wants back.
        is_spared = index == replies[-1] and cut.longest_input is None
        opaque = message.opaque
        calls = tuple(
            replace(call, arguments=_texts_cut(call.arguments, cut.longest))
            for call in message.calls
        )
        if opaque and not is_spared and size_of(opaque) > cut.longest:
            opaque = None
        content = middle_cut(message.content, cut.longest)
        messages.append(replace(message, content=content, calls=calls, opaque=opaque))
    return messages


def note_on(dropped: Sequence[Message]) -> str:
    """Name the calls that are left out, or the model might make them again."""
    if not dropped:
        return ""
    made = Counter(
        f"{message.name}{' (failed)' if message.is_error else ''}"
        for message in dropped
        if message.role == "tool"
    )
    calls = ", ".join(f"{name} x{count}" for name, count in made.items()) or "none"
    return f"\n\n[Your first replies are left out, for lack of room. Calls already made: {calls}.]"


def middle_cut(text: str, longest: int) -> str:
    mark = _MARK.format(len(text) - longest)
    if len(text) <= longest + len(mark):
        return text
    return text[: longest - longest // 2] + mark + text[len(text) - longest // 2 :]


def _texts_cut(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {name: _texts_cut(member, longest) for name, member in value.items()}
    if isinstance(value, list):
        return [_texts_cut(member, longest) for member in value]
    return middle_cut(value, longest) if isinstance(value, str) else value
