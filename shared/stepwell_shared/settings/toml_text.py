"""Reading TOML, with mistakes told by line. No line is quoted, since it may hold a password."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any

from stepwell_shared.errors import invalid_config

_QUOTES = "a quote is not closed. End the text on this line with the quote that began it."
_BACKSLASH = "a backslash in \"double quotes\" begins an escape. Use 'single quotes', or double it."
_TWICE = "this key or table was given before. Keep one of the two."
# By how the parser's own message begins.
_PLAIN_WORDS = {
    "Invalid value": (
        'a value is missing or can\'t be read. Put text in "double quotes", write true and false '
        "in lower case, and close each [list]."
    ),
    "Expected newline": (
        'something follows the value. Put text in "double quotes", and write a number with no '
        "unit or comma, as in 1_000 or 0.5."
    ),
    "Expected '='": "a key has no = after it. Write key = value, with no space inside the key.",
    "Expected ']": "a table's name is not closed. End it with ], and put no space in it.",
    "Invalid statement": "it is not key = value, a [table] or a comment. Begin a comment with #.",
    "Invalid initial": "a key is missing. Keep {braces} on one line, with no comma at their end.",
    "Unclosed array": "a list is not closed. Put commas between its items, and ] after the last.",
    "Unclosed inline": "a { is not closed. Put commas between its entries, and } on the same line.",
    "Illegal character '\\n'": _QUOTES,
    "Found invalid character '\\n'": _QUOTES,
    "Unterminated string": _QUOTES,
    "Expected \"'": _QUOTES,
    "Unescaped": _BACKSLASH,
    "Invalid hex": _BACKSLASH,
    "Cannot": _TWICE,
    "Duplicate": _TWICE,
}
_CURLY_QUOTE = re.compile("[\u2018\u2019\u201c\u201d\u201e]")
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f\xa0\u2000-\u200f\u202f\u3000\ufeff]")


def parse_toml(name: str, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        said = str(error)
    lines = text.split("\n")
    if place := re.search(r"\(at line (\d+), column (\d+)\)$", said):
        number = int(place[1])
        met = lines[number - 1][int(place[2]) - 1 :][:1]
    else:
        # The parser reached the end, looking for the close of what began here.
        number, met = _first_line_without(lines, None), ""
    problem = next(
        (words for start, words in _PLAIN_WORDS.items() if said.startswith(start)),
        f"it is not TOML ({said.partition(' (at ')[0]}).",
    )
    if _CURLY_QUOTE.match(met):
        problem = 'it has curly quotes. Type straight ones, as in "text".'
    elif _UNSEEN.match(met):
        problem = f"it has an invisible character, U+{ord(met):04X}. Type the line again."
    raise invalid_config(f"{name}, line {number}", problem)


def line_of(text: str, path: Sequence[str]) -> int | None:
    """Return the line of a key in valid TOML or, if it is missing, that of its table."""
    whole = tomllib.loads(text)
    while path and not _has(whole, path):
        path = path[:-1]
    return _first_line_without(text.split("\n"), path) if path else None


def _first_line_without(lines: list[str], path: Sequence[str] | None) -> int:
    """Return the line after the longest start of the text that is valid and lacks `path`."""
    # tomllib keeps no places.
    for count in reversed(range(len(lines))):
        try:
            start = tomllib.loads("\n".join(lines[:count]))
        except tomllib.TOMLDecodeError:
            continue
        if path is None or not _has(start, path):
            return count + 1
    return 1


def _has(table: Any, path: Sequence[str]) -> bool:
    for key in path:
        if not isinstance(table, dict) or key not in table:
            return False
        table = table[key]
    return True
