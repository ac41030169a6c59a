"""Reading an index a page at a time."""

from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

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
    members = [member.decode() for member in rows[: 2 * limit : 2]]
    return Page(members, str(rows[2 * limit - 1]) if len(rows) > 2 * limit else None)


def check_cursor(cursor: str | None) -> str | None:
    if cursor is not None and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 16):
        raise StepwellError("INVALID_INPUT", "cursor: give the `next` of an earlier page.")
    return cursor
