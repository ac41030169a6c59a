"""Erasing sessions, and a person's turns in those that are shared."""
