"""One string field of a JSON object, decoded while the object is still being written."""

import json
import re
from enum import Enum, auto

from stepwell_shared.values import printable

_STRUCTURE = re.compile(r'["{}\[\],:]')
# A run of whole characters. The first half of a surrogate pair waits to see what follows it.
_CHARACTERS = re.compile(
    r"""(?: [^"\\]++
          | \\["\\/bfnrt]
          | \\u[dD][89abAB][0-9a-fA-F]{2} \\u[0-9a-fA-F]{4}(?<=[dD][c-fC-F]..)
          | \\u[dD][89abAB][0-9a-fA-F]{2} (?=[^\\]|\\[^u]|\\u....)
          | \\u(?![dD][89abAB])[0-9a-fA-F]{4}
        )*+""",
    re.VERBOSE | re.DOTALL,
)
_UNFINISHED_ESCAPE = re.compile(r"(\\u[0-9a-fA-F]{4})?(\\(u.{0,3})?)?", re.DOTALL)


class _In(Enum):
    STRUCTURE = auto()
    KEY = auto()
    FIELD = auto()
    OTHER_STRING = auto()
    NOTHING_MORE = auto()


class FieldStream:
    """Feed it the pieces of an object's text. Text that isn't JSON just ends the field."""

    def __init__(self, field: str) -> None:
        self._field = field
        self._in = _In.STRUCTURE
        self._depth = 0
        self._last_mark = ""
        self._key = ""
        self._held = ""

    def feed(self, chunk: str) -> str:
        """Return what `chunk` adds to the field."""
        text, self._held = self._held + chunk, ""
        added, at = "", 0
        while at < len(text) and self._in is not _In.NOTHING_MORE:
            if self._in is _In.STRUCTURE:
                if not (mark := _STRUCTURE.search(text, at)):
                    break
                self._pass(mark[0])
                at = mark.end()
                continue
            run = _CHARACTERS.match(text, at)
            assert run is not None
            at = run.end()
            if self._in is _In.FIELD:
                added = _decoded(run[0])
            elif self._in is _In.KEY and len(self._key) <= len(self._field):
                self._key += _decoded(run[0])
            if text.startswith('"', at):
                self._in = _In.NOTHING_MORE if self._in is _In.FIELD else _In.STRUCTURE
                at += 1
            elif _UNFINISHED_ESCAPE.fullmatch(text, at):
                self._held = text[at:]
                break
            else:
                self._in = _In.NOTHING_MORE
        return added

    def _pass(self, mark: str) -> None:
        if mark == "{" or (mark == "[" and self._depth):
            self._depth += 1
        elif not self._depth:
            # Words or a code fence may come before the object, but a list is no object.
            if mark == "[":
                self._in = _In.NOTHING_MORE
        elif mark in "}]":
            self._depth -= 1
            if not self._depth:
                self._in = _In.NOTHING_MORE
        elif mark == '"':
            self._in = _In.OTHER_STRING
            if self._depth == 1 and self._last_mark in "{,":
                self._in, self._key = _In.KEY, ""
            elif self._depth == 1 and self._last_mark == ":" and self._key == self._field:
                self._in = _In.FIELD
        self._last_mark = mark


def _decoded(characters: str) -> str:
    return printable(json.loads(f'"{characters}"', strict=False))
