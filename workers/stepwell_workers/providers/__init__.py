"""Models behind the three HTTP APIs. A call is one attempt: retries belong to the engine."""

from stepwell_workers.providers.http_model import HttpModel, connect

__all__ = ["HttpModel", "connect"]
