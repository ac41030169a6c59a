"""Models behind the three HTTP APIs. A call is one attempt: retries belong to the engine."""
