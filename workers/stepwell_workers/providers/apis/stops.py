"""Why a model stopped. Servers and gateways add reasons of their own, so words are looked for."""

import re

from stepwell_workers.providers.failures.errors import filled_the_context, refusal, spoilt
from stepwell_workers.providers.parts import Call, Completion, Part, Spent, Text

_BROKEN_CALL = re.compile(r"malformed|function_call_filter|unexpected_tool|too_many_tool")
_FILTERED = re.compile(
    r"filter|refus|safety|recitation|block|prohibited|spii|guardrail|sensitive|moderat"
)
_UNFINISHED = re.compile(r"schema_enforcement_failed|pause_turn")
_GAVE_UP = re.compile(r"error|abort|fail|cancel|timeout|insufficient")
_WINDOW_FULL = re.compile(r"context_window|model_length")
_CAP_REACHED = re.compile(r"length|max_(output_)?tokens")
# After any other reason, a reply with nothing in it has lost something.
_ENDED = re.compile(r"|stop|stop_sequence|end_turn|eos|eos_token|completed?")
# In these no word need be looked for.
_USUAL = frozenset({"", "stop", "tool_calls", "end_turn", "tool_use", "completed"})


def completion(parts: list[Part], spent: Spent, reason: str, explanation: str = "") -> Completion:
    """Return the reply, or raise ModelError if `reason` marks it as failed or filtered."""
    if reason in _USUAL and any(map(_says_something, parts)):
        return Completion(parts, spent)
    why = reason.lower()
    if _BROKEN_CALL.search(why):
        raise spoilt("invalid reply", f"the provider dropped a broken tool call ({reason}).", spent)
    if _FILTERED.search(why):
        kind = "" if why in ("content_filter", "refusal") else f" ({reason})"
        raise refusal(explanation or f"the provider's content filter stopped it{kind}.", spent)
    if _UNFINISHED.search(why):
        raise spoilt("invalid reply", f"the provider left it unfinished ({reason}).", spent)
    if _GAVE_UP.search(why):
        raise spoilt("unavailable", f"the provider gave up mid-reply ({reason}).", spent)
    if _WINDOW_FULL.search(why):
        raise filled_the_context(spent)
    if _CAP_REACHED.search(why):
        return Completion(parts, spent, truncated=True)
    if not _ENDED.fullmatch(why) and not any(map(_says_something, parts)):
        raise spoilt("invalid reply", f"it is empty, and stopped with {reason!r}.", spent)
    return Completion(parts, spent)


def is_a_failure(reason: str) -> bool:
    kinds = (_BROKEN_CALL, _FILTERED, _GAVE_UP)
    return reason not in _USUAL and any(kind.search(reason.lower()) for kind in kinds)


def _says_something(part: Part) -> bool:
    return isinstance(part, Call) or (isinstance(part, Text) and bool(part.text.strip()))
