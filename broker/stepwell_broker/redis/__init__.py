"""Talking to Redis: connections, key names, formats and the loading of scripts."""

from collections.abc import Sequence

Command = Sequence[str | bytes | int | float]
