"""Test agents without a provider. The pytest fixture `stepwell_client` is in `plugin`."""

from stepwell.testing.scripted import scripted_model

__all__ = ["scripted_model"]
