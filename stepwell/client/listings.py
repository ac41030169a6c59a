"""Lists that are read from Redis a page at a time, as they are iterated."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from stepwell_broker.redis.indexes.pages import Page
from stepwell_shared.errors import invalid_input

T = TypeVar("T")

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000


class Listing(Generic[T]):
    """An iterator. `page` reads one page instead, for a cursor that outlives the process."""

    def __init__(self, read: Callable[[str | None, int], Page[T]]) -> None:
        self._read = read
        self._items = self._all()

    def page(self, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[T]:
        """Read one page, whatever has been iterated.

        Args:
            cursor: The `next` of an earlier page. None reads the first.
            limit: The most items to return, from 1 to 1,000.
        """
        if type(limit) is not int or not 1 <= limit <= MAX_PAGE_SIZE:
            raise invalid_input("limit", f"give a whole number from 1 to {MAX_PAGE_SIZE}.")
        if not isinstance(cursor, str | None):
            raise invalid_input("cursor", "give the `next` of an earlier page.")
        return self._read(cursor, limit)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        return next(self._items)

    def _all(self) -> Iterator[T]:
        page = self.page()
        yield from page.items
        while page.next is not None:
            page = self.page(page.next)
            yield from page.items
