"""Paging both ways through the members of an index that pass a test.

The test runs here, on a slice at a time, so Redis is never held for long. A page looks at a bounded
number of members. If it finds too few among them it is short, and its cursor goes on from there.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar

from stepwell_broker.redis.indexes.pages import Page, check_cursor
from stepwell_broker.redis.store import Store

T = TypeVar("T")

MOST_LOOKED_AT = 2000
_AT_ONCE = 100
# In front of a cursor that leads to the page before.
_BACK = "b"

# Given some members, it returns the items of those that pass.
Pick = Callable[[Sequence[str]], Mapping[str, T]]


class TwoWayPage(Page[T], frozen=True):
    """A page of a list that can also be read backwards."""

    previous: str | None = None
    """The cursor of the page before. None on the first."""


def search_index(
    store: Store,
    index: str,
    first: Literal["newest", "oldest"],
    cursor: str | None,
    limit: int,
    pick: Pick[T],
) -> TwoWayPage[T]:
    """The index's scores must be whole numbers, and no two the same."""
    backwards = cursor is not None and cursor.startswith(_BACK)
    start = None if cursor is None else int(check_cursor(cursor.removeprefix(_BACK)) or 0)
    step = 1 if (first == "oldest") != backwards else -1
    items, onwards = _search(store, index, start, step, limit, pick)
    behind = None
    if start is not None and _search(store, index, start + step, -step, 0, pick)[1] is not None:
        behind = max(0, start + step)
    after, before = (behind, onwards) if backwards else (onwards, behind)
    return TwoWayPage(
        items[::-1] if backwards else items,
        None if after is None else str(after),
        None if before is None else f"{_BACK}{before}",
    )


def _search(
    store: Store, index: str, start: int | None, step: int, limit: int, pick: Pick[T]
) -> tuple[list[T], int | None]:
    """Return the items past the score `start`, and the score to go on from if more may follow."""
    command, ends = ("ZRANGEBYSCORE", "-+") if step > 0 else ("ZREVRANGEBYSCORE", "+-")
    items: list[T] = []
    # Without a filter the first slice is the whole page, and nothing more is read.
    count, looked_at = min(limit + 1, _AT_ONCE), 0
    while looked_at < MOST_LOOKED_AT:
        span = (f"{ends[0]}inf" if start is None else f"({start}", f"{ends[1]}inf")
        rows = store.call(command, index, *span, "WITHSCORES", "LIMIT", 0, count)
        members = [member.decode() for member in rows[::2]]
        picked = pick(members)
        for member, score in zip(members, rows[1::2], strict=True):
            if member in picked:
                if len(items) == limit:
                    return items, start
                items.append(picked[member])
            start = int(score)
        if len(members) < count:
            return items, None
        count, looked_at = _AT_ONCE, looked_at + count
    return items, start
