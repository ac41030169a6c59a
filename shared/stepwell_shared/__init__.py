"""Definitions, messages, settings and the rules of a run. Nothing here does I/O."""
