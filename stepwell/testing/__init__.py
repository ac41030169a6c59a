"""Test agents without a provider. The pytest fixture `stepwell_client` is in `plugin`."""

from typing import TYPE_CHECKING

from stepwell.testing.scripted import scripted_model

if TYPE_CHECKING:
    from stepwell.testing.histories import replay, save_history

__all__ = ["replay", "save_history", "scripted_model"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Every pytest process imports this package, and these bring the whole client with them.
        if name not in __all__:
            raise AttributeError(f"module 'stepwell.testing' has no attribute {name!r}")
        from stepwell.testing import histories

        return getattr(histories, name)
