"""The words of a run, and of a search. They are split here, so that both databases agree."""

import re
import unicodedata

SEARCHED_BYTES = 64 * 1024
LONGEST_WORD = 100
# PostgreSQL takes a megabyte of them.
_MOST_WORDS = 20_000

_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\.")


def words_in(text: str) -> list[str]:
    found = dict.fromkeys(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))
    return [word[:LONGEST_WORD] for word in found]


def words_of_json(*values: bytes) -> str:
    """Return those at the start of each value, which is not decoded, since it may be huge."""
    texts = (one[:SEARCHED_BYTES].decode(errors="ignore") for one in values if one != b"null")
    return " ".join(words_in(" ".join(_ESCAPE.sub(" ", one) for one in texts))[:_MOST_WORDS])
