"""How providers say that a request is too large for a model. They have no common code for it."""

import re

CODES = ("context_length_exceeded", "request_too_large", "exceed_context_size_error")

_WORDS = re.compile(
    r"HTTP 413|context[ _](length|window|size|limit)|reduce the length"
    r"|(prompt|input|request|messages?|content|conversation)\W[^.]{0,40}"
    r"(?<!took )(?<!taking )too (long|large)"
    r"|too many (input |total text )?(tokens|bytes)|maximum (prompt length|number of tokens)"
    r"|too large for (the )?model|exceeded model token limit|maximum model length"
    r"|input tokens exceed|range of input length",
    re.IGNORECASE,
)
# Other statuses use such words for other things, as Bedrock's "too many tokens, please wait".
_WORDS_UNDER_ANY_STATUS = re.compile(
    r"request too large for|(prompt|input) is too long|maximum context length"
    r"|exceeds the (available )?context",
    re.IGNORECASE,
)
# Groq speaks of the context window when only the output cap is too high, which no cut cures.
_OUTPUT_CAP = re.compile(r"maximum value for .?max_(completion_)?tokens")
_COUNTS = [
    re.compile(
        pattern.replace("USED", r"(?P<used>\d{1,12})").replace("MOST", r"(?P<most>\d{1,12})")
    )
    for pattern in (
        r"USED tokens > MOST maximum",
        r"\(USED(?: tokens)?\) exceeds the [a-z ]{1,40}\(MOST",
        r"(?:length is|limit of) MOST\D{1,60}(?:resulted in|requested|contains|has)\D{1,9}USED",
        r"Limit MOST, Requested USED",
        r"USED tokens[^\d]{1,50}too large for model with MOST",
    )
]


def says_too_large(message: str, is_a_rejection: bool = True) -> bool:
    words = _WORDS if is_a_rejection else _WORDS_UNDER_ANY_STATUS
    return bool(words.search(message)) and not _OUTPUT_CAP.search(message)


def share_that_fits(message: str) -> float | None:
    """Return the model's limit over the request's size, if the message gives both."""
    for pattern in _COUNTS:
        if (found := pattern.search(message)) and 0 < int(found["most"]) < int(found["used"]):
            return int(found["most"]) / int(found["used"])
    return None
