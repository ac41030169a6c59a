"""Calling and pricing a model, whether a provider's or a user's adapter."""
