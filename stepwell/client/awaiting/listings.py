"""`Listing` for asyncio."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, TypeVar

from stepwell.client.awaiting.threads import awaited
from stepwell.client.listings import PAGE_SIZE, Listing
from stepwell_broker.redis.indexes.pages import Page

P = ParamSpec("P")
T = TypeVar("T")


class AsyncListing(Generic[T]):
    """Iterate it with `async for`, await it for a whole list, or read one `page`."""

    def __init__(self, listing: Callable[[], Listing[T]]) -> None:
        self._listing = listing
        self._items = self._all()

    async def page(self, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[T]:
        """Read one page, whatever has been iterated.

        Args:
            cursor: The `next` of an earlier page. None reads the first.
            limit: The most items to return, from 1 to 1,000.
        """
        return await awaited(lambda: self._listing().page(cursor, limit))()

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    def __anext__(self) -> Awaitable[T]:
        return anext(self._items)

    def __await__(self) -> Generator[Any, None, list[T]]:
        return awaited(lambda: list(self._listing()))().__await__()

    async def _all(self) -> AsyncIterator[T]:
        page = await self.page()
        while True:
            for item in page.items:
                yield item
            if page.next is None:
                return
            page = await self.page(page.next)


def listed(method: Callable[P, Listing[T]]) -> Callable[P, AsyncListing[T]]:
    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> AsyncListing[T]:
        return AsyncListing(partial(method, *args, **kwargs))

    return call
