"""Tool names as every API takes them: at most 64 letters, digits, underscores and hyphens."""

import re
from collections.abc import Iterable
from hashlib import sha256

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._to_wire: dict[str, str] = {}
        self._from_wire: dict[str, str] = {}
        # Legal names go first, so that they keep themselves.
        for name in sorted(names, key=lambda name: (not _LEGAL.fullmatch(name), name)):
            wire = self.to_wire(name)
            self._to_wire[name], self._from_wire[wire] = wire, name

    def to_wire(self, name: str) -> str:
        """Map a tool's name. One that a history alone knows gets no current tool's name."""
        if known := self._to_wire.get(name):
            return known
        wire = stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        while wire in self._from_wire or not _LEGAL.fullmatch(wire):
            digest = sha256(f"{name} {wire}".encode()).hexdigest()[:8]
            wire = f"{stem if stem[:1].isalpha() else 't' + stem}"[:55] + f"_{digest}"
        return wire

    def from_wire(self, wire: str) -> str:
        return self._from_wire.get(wire, wire)
