"""Which messages a summary stands for, and where the next one would end.

A summary is stored with the first reply after it, which says how far back it ends. So it is found
in the session's newest messages, in whichever store, and the stored history stays whole.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stepwell_shared.definitions.agent_options import Compact
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message
from stepwell_shared.values import size_of
from stepwell_workers.models.backends import BYTES_IN_A_TOKEN

# What is usual, and not a ceiling: too high a figure would have files summarized away early.
_PIXELS_IN_A_TOKEN, _TOKENS_IN_A_PICTURE = 750, 1600


class Covered(NamedTuple):
    """A summary of the messages before `start`. With none, `text` is empty."""

    text: str = ""
    start: int = 0


def last_summary(messages: Sequence[Message]) -> Covered | None:
    """Its `start` is below 0 if it ends before these messages begin."""
    for index in reversed(range(len(messages))):
        if summary := messages[index].summary:
            return Covered(summary.text, index - summary.kept)
    return None


def next_start(
    messages: Sequence[Message], covered: Covered, compact: Compact, fixed_bytes: int, cap: int
) -> int | None:
    """Return where a new summary would end, or None if none is due or could help.

    One is due when the request is too large, or when `cap` would leave out what none covers.
    """
    room = compact.at_tokens * BYTES_IN_A_TOKEN - fixed_bytes - len(covered.text)
    turns = [index for index, message in enumerate(messages) if message.opens_turn]
    # The run's input is sent wherever the summary ends. If its files counted, large ones would
    # call for a summary before every call.
    input_at = turns[-1]
    sizes = [
        size_of(message) + (sum(map(_weight, message.files)) if at != input_at else 0)
        for at, message in enumerate(messages)
    ]

    def fits(start: int, most: int) -> bool:
        size = sum(sizes[start:]) + (sizes[input_at] if start > input_at else 0)
        return size <= room and (start >= input_at or len(messages) - start <= most)

    if fits(covered.start, cap):
        return None
    replies = [at for at in range(input_at + 2, len(messages)) if messages[at].role == "assistant"]
    starts = [*turns[-compact.keep_turns - 1 :], *replies[-max(1, compact.keep_turns) :]]
    starts = [start for start in starts if start > covered.start]
    # Half, or the next turn would pass the cap again.
    return next(
        (start for start in starts if fits(start, cap // 2)), starts[-1] if starts else None
    )


def _weight(file: FileInfo) -> int:
    """Return the bytes of text that take about as many tokens as the file does."""
    if file.kind == "text":
        return file.size
    image = min(file.width * file.height // _PIXELS_IN_A_TOKEN, _TOKENS_IN_A_PICTURE)
    return (image + file.pages * _TOKENS_IN_A_PICTURE) * BYTES_IN_A_TOKEN + file.text_bytes


def with_summary(text: str, messages: Sequence[Message]) -> Sequence[Message]:
    """It goes with a user's message, since not every model takes two in a row."""
    if not text:
        return messages
    note = f"[A summary of the conversation so far, in place of its older messages:]\n{text}"
    first, *rest = messages
    if first.role != "user":
        return [Message("user", note), *messages]
    return [replace(first, content=f"{note}\n[The summary ends.]\n\n{first.content}"), *rest]
