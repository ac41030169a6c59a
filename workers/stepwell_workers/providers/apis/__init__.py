"""The wire format of each provider's API."""
