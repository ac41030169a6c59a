"""What models put round a typed answer: their thinking before it, and a code fence."""

import re

import msgspec

_END_OF_THINKING = re.compile(r"</(think|thinking|thought|reasoning)>|\[/THINK\]")
_FENCE = re.compile(r"(`{3,}|~{3,})[ \t]*(?:json[c5]?)?", re.IGNORECASE)


def bare_answer(text: str) -> str:
    """Return the one JSON value that `text` gives as its answer, or else `text`."""
    if _is_json(text):
        return text
    candidates = [text]
    # Some chat templates write the opening tag themselves, so only the closing one is sure.
    if thought := _END_OF_THINKING.search(text):
        candidates.insert(0, text[thought.end() :])
    for candidate in candidates:
        if _is_json(answer := _unfenced(candidate.strip())):
            return answer
    return text


def _unfenced(text: str) -> str:
    opening = _FENCE.search(text)
    if opening is None or not text.endswith(opening[1]):
        return text
    # A few words may introduce it, but nothing that could be another answer or open a thought.
    if re.search(r"[{\[<]", text[: opening.start()]):
        return text
    return text[opening.end() : -len(opening[1])].strip()


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return False
    return True
