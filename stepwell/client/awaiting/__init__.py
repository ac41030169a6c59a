"""The client for asyncio: the same methods, awaited. Calls borrow a thread; waits share a few."""
