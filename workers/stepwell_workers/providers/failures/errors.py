"""What a provider's error means, whether it came as a status or inside a 200 reply."""

import re
from collections.abc import Collection, Mapping
from http.client import responses as status_phrases
from typing import Any

import msgspec

from stepwell_shared.definitions.models import ModelError, Reason
from stepwell_shared.values import to_json
from stepwell_workers.providers.failures import overflow
from stepwell_workers.providers.failures.retry_after import retry_after
from stepwell_workers.providers.parts import Spent

MAX_ERROR_BYTES = 1024 * 1024
_MAX_MESSAGE = 400
_KEY_PIECE = 8
_UNKNOWN = Spent()

_BY_NAME: dict[str, Reason] = {
    "authentication_error": "authentication",
    "permission_error": "authentication",
    "invalid_api_key": "authentication",
    "rate_limit_error": "rate limit",
    "rate_limit_exceeded": "rate limit",
    "overloaded_error": "unavailable",
    "server_error": "unavailable",
    "timeout_error": "timeout",
    "invalid_request_error": "rejected",
    "not_found_error": "rejected",
    "model_not_found": "rejected",
    "billing_error": "rejected",
    "invalid_prompt": "rejected",
}
# These say more than the status that they come with.
_OVER_STATUS: dict[str, Reason] = {
    "insufficient_quota": "rejected",
    "content_filter": "refused",
    "content_policy_violation": "refused",
    "bio_policy": "refused",
    "misalignment_policy_violation": "refused",
    "tool_use_failed": "invalid reply",
    "json_validate_failed": "invalid reply",
}
_UNKNOWN_MODEL = re.compile(
    r"HTTP 404: model: |(unknown|invalid|not a valid|no such) model|no endpoints found for"
    r"|(model|deployment)s?\b.{0,160}(not found|not exist|is gone|is invalid|decommissioned|retired"
    r"|no longer available|has been deprecated|end of its life)",
    re.IGNORECASE,
)
# Gemini and xAI say this with a 400.
_BAD_KEY = re.compile(r"API key (not valid|expired)|(valid|incorrect) API key", re.IGNORECASE)
_EMPTY_ACCOUNT = re.compile(
    r"HTTP 402|credit balance|exceeded your current quota|insufficient (balance|credit)",
    re.IGNORECASE,
)
# A gateway that gave up waiting can't say whether the model behind it ran.
_GATEWAY_TIMEOUTS = (504, 524)


def status_failure(status: int, headers: Mapping[bytes, bytes], body: str) -> ModelError:
    try:
        error = _innermost(msgspec.json.decode(body))
    except (msgspec.DecodeError, RecursionError):
        error = {"message": "" if body.lstrip().startswith("<") else body}
    detail = _message(error) or status_phrases.get(status, "no reason given")
    if 300 <= status < 400:
        detail = "redirects are not followed. Set base_url to the final address."
    reason = _named(error, _OVER_STATUS) or _by_status(status)
    if status == 400 and _BAD_KEY.search(detail):
        reason = "authentication"
    if status == 413 or _is_overflow(error, reason):
        return ModelError("rejected", f"HTTP {status}: {detail}", billed=False, overflow=True)
    return ModelError(
        reason,
        f"HTTP {status}: {detail}",
        retryable={b"true": True, b"false": False}.get(headers.get(b"x-should-retry", b"")),
        retry_after=retry_after(headers, body, reason == "rate limit"),
        billed=status in _GATEWAY_TIMEOUTS,
    )


def reported_failure(reported: Any, *, begun: bool, spent: Spent = _UNKNOWN) -> ModelError:
    """Explain an error inside a 200 reply. Unless the model had `begun`, nothing was billed."""
    error = _innermost(reported)
    status = error.get("status_code") or error.get("code")
    reason = _named(error, _OVER_STATUS) or (
        _by_status(status) if type(status) is int and status >= 400 else _named(error, _BY_NAME)
    )
    is_overflow = _is_overflow(error, reason)
    return ModelError(
        "rejected" if is_overflow else reason or "unavailable",
        _message(error) or "the provider reported an error and gave no reason.",
        retry_after=retry_after({}, to_json(error), reason == "rate limit"),
        billed=begun or spent != _UNKNOWN,
        usage=spent.usage,
        cost_micros=spent.cost,
        overflow=is_overflow,
    )


def cut_off() -> ModelError:
    return ModelError("invalid reply", "the stream ended before the reply was complete.")


def refusal(detail: str, spent: Spent) -> ModelError:
    return spoilt("refused", detail or "the provider's content filter stopped it.", spent)


def spoilt(reason: Reason, detail: str, spent: Spent) -> ModelError:
    """Explain a reply that was written and paid for, and can't be used."""
    return ModelError(reason, detail, usage=spent.usage, cost_micros=spent.cost)


def filled_the_context(spent: Spent) -> ModelError:
    error = spoilt("rejected", "the reply filled the model's context window.", spent)
    error.overflow = True
    return error


def names_an_unknown_model(error: ModelError) -> bool:
    return error.reason == "rejected" and bool(_UNKNOWN_MODEL.search(error.message))


def names_an_empty_account(error: ModelError) -> bool:
    return error.reason == "rejected" and bool(_EMPTY_ACCOUNT.search(error.message))


def _is_overflow(error: Mapping[str, Any], reason: Reason | None) -> bool:
    is_named = any(error.get(key) in overflow.CODES for key in ("code", "type"))
    return is_named or overflow.says_too_large(_message(error), reason in ("rejected", None))


def _by_status(status: int) -> Reason:
    if status in (401, 403, 407):
        return "authentication"
    if status == 429:
        return "rate limit"
    if status == 408 or status in _GATEWAY_TIMEOUTS:
        return "timeout"
    return "unavailable" if status == 409 or status >= 500 else "rejected"


def _innermost(reported: Any) -> dict[str, Any]:
    match reported:
        case [first, *_] | {"error": dict() | str() as first}:
            return _innermost(first)
        case dict():
            return reported
    return {"message": reported}


def _named(error: Mapping[str, Any], reasons: Mapping[str, Reason]) -> Reason | None:
    return reasons.get(str(error.get("code"))) or reasons.get(str(error.get("type")))


def _message(error: Mapping[str, Any]) -> str:
    message = str(error.get("message") or error.get("detail") or "")
    match error:
        case {"metadata": {"raw": str(upstream)}}:
            return f"{message}: {upstream}"
    return message


def scrubbed(error: ModelError, keys: Collection[str]) -> ModelError:
    """Return `error` as one short printable line, without any word that shows part of a key."""
    text = "".join(c if c.isprintable() else " " for c in error.message[: 10 * _MAX_MESSAGE])
    message = " ".join(
        "[key]" if any(key and _shows(key, word) for key in keys) else word for word in text.split()
    )
    return ModelError(
        error.reason,
        message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + "...",
        retryable=error.retryable,
        retry_after=error.retry_after,
        billed=error.billed,
        usage=error.usage,
        cost_micros=error.cost_micros,
        overflow=error.overflow,
    )


def _shows(key: str, word: str) -> bool:
    if len(key) < _KEY_PIECE:
        return re.search(rf"(?<!\w){re.escape(key)}(?!\w)", word) is not None
    # Providers echo a masked key as its first few and last four characters.
    masked = re.search(r"\*|\.\.|…|xxx", word) and (key[-4:] in word or key[:4] in word)
    return bool(masked) or any(
        word[start : start + _KEY_PIECE] in key for start in range(len(word) - _KEY_PIECE + 1)
    )
