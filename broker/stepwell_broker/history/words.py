"""The words of a run, and of a search. They are split here, so that both databases agree."""

import re
import unicodedata
from functools import cache

SEARCHED_BYTES = 64 * 1024
LONGEST_WORD = 100
# PostgreSQL takes a megabyte of them.
_MOST_WORDS = 20_000

# They say how an emoji or a digit is drawn, and are no part of a word.
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)

_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\.")


def words_in(text: str) -> list[str]:
    # Turkish's capital dotted I folds to an i with a second dot.
    folded = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
    found = (_WORD if folded.isascii() else _word_with_marks()).findall(folded)
    return [word[:LONGEST_WORD] for word in dict.fromkeys(found)]


def words_of_json(*values: bytes) -> str:
    """Return those at the start of each value, which is not decoded, since it may be huge."""
    texts = (one[:SEARCHED_BYTES].decode(errors="ignore") for one in values if one != b"null")
    return " ".join(words_in(" ".join(_ESCAPE.sub(" ", one) for one in texts))[:_MOST_WORDS])


@cache
def _word_with_marks() -> re.Pattern[str]:
    """Many scripts write vowels as marks, which `\\w` lacks. Without them a word falls apart."""
    marks = [one for one in range(0x20000) if unicodedata.category(chr(one)) in ("Mn", "Mc")]
    kept = {*marks} - {*_VARIATION_SELECTORS}
    # As ranges, which `re` tries several times faster.
    firsts, lasts = (sorted(one for one in kept if one + step not in kept) for step in (-1, 1))
    ranges = "".join(f"{chr(a)}-{chr(b)}" for a, b in zip(firsts, lasts, strict=True))
    return re.compile(rf"[^\W_]+(?:[{ranges}]+[^\W_]*)*")
