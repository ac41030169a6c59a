"""Accepting new runs."""
