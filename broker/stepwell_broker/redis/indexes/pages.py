"""Reading an index a page at a time."""

from collections.abc import Iterator, Sequence
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import invalid_input

T = TypeVar("T")

_PAGE = Script("redis/indexes/page")


class Page(Struct, Generic[T], frozen=True):
    """One page of a list."""

    items: list[T]
    """At most `limit` items, in the list's order. A short page need not be the last."""
    next: str | None = None
    """The cursor of the following page. None on the last."""


def read_index(
    store: Store,
    indexes: Sequence[str],
    first: Literal["newest", "oldest"],
    cursor: str | None,
    limit: int,
) -> Page[str]:
    rows = store.run(_PAGE, first, check_cursor(cursor) or "", limit + 1, *indexes)
    return page_of([*zip(rows[1::2], map(bytes.decode, rows[::2]), strict=True)], limit)


def walk_index(
    store: Store, indexes: Sequence[str], first: Literal["newest", "oldest"], at_once: int
) -> Iterator[list[str]]:
    """Yield the members of every page."""
    cursor = None
    while True:
        page = read_index(store, indexes, first, cursor, at_once)
        yield page.items
        if (cursor := page.next) is None:
            return


def read_names(
    store: Store, index: str, after: str | None, count: int, end: str = "+"
) -> list[str]:
    """Return the next members of an index that is in alphabetical order."""
    start = "-" if after is None else f"({after}"
    return [one.decode() for one in store.call("ZRANGEBYLEX", index, start, end, "LIMIT", 0, count)]


def page_of(rows: Sequence[tuple[int, T]], limit: int, otherwise: str | None = None) -> Page[T]:
    """Cut a page from items, each after its score. A row beyond `limit` shows that more follow."""
    following = str(rows[limit - 1][0]) if len(rows) > limit else otherwise
    return Page([item for _, item in rows[:limit]], following)


def check_cursor(cursor: str | None, most_digits: int = 15) -> str | None:
    if cursor is not None and not (
        cursor.isascii() and cursor.isdigit() and len(cursor) <= most_digits
    ):
        raise invalid_input("cursor", "give the `next` of an earlier page.")
    return cursor
