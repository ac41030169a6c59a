"""The keys, passwords and runs' headers that this process knows, kept out of what it writes."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus
from weakref import WeakValueDictionary

from stepwell_shared.settings import Settings

BLANK = "[secret]"

# A placeholder such as "none" or "password" would be found in ordinary text, and spoil it.
_PLACEHOLDER = re.compile(r".{0,7}|[a-z-]{0,15}", re.DOTALL)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|passw|cookie|credential", re.IGNORECASE)
_SCHEME = re.compile(r"\s*(bearer|basic|token)\s", re.IGNORECASE)
_SHORTEST_CREDENTIAL = 6
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)
# Of a value whose middle a library has replaced with dots, an end this long is recognised.
_SHORTEST_END = 8
# Python's own errors, such as that of int(), cut a value at 200 characters and add no dots.
_SHORTEST_CUT = 100

_known: list[str] = []


class _Headers:
    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = dict(headers)

    @cached_property
    def forms(self) -> list[str]:
        return _all_forms(one for pair in self._headers.items() for one in _secrets_in(*pair))


_of_this_step: ContextVar[_Headers | None] = ContextVar("stepwell_headers", default=None)
# An entry lasts while any thread or task has the step's context, as an overdue tool does.
_of_any_step: WeakValueDictionary[int, _Headers] = WeakValueDictionary()


def learn_secrets(settings: Settings) -> None:
    variables = [provider.api_key_env for provider in settings.providers.values()]
    found = [os.environ.get(variable, "").strip() for variable in variables if variable]
    for provider in settings.providers.values():
        # The last word, since a scheme such as "Bearer" may come first.
        headers = provider.headers.items()
        found += [value.split()[-1] for name, value in headers if _SECRET_HEADER.search(name)]
    for url in filter(None, (settings.redis_url, settings.history_url)):
        found += _passwords_in(url.get_secret_value())
    forms = _all_forms(secret for secret in found if not _PLACEHOLDER.fullmatch(secret))
    _known[:] = _longest_first([*_known, *forms])


def hide_headers(headers: Mapping[str, str]) -> None:
    """Have a run's headers scrubbed in this context and its copies, in place of any others."""
    hidden = _Headers(headers) if headers else None
    if hidden:
        _of_any_step[id(hidden)] = hidden
    _of_this_step.set(hidden)


def hide_key(key: str, headers: Mapping[str, str]) -> None:
    """Have a model's own key scrubbed as a run's headers are, and kept no longer than they."""
    hide_headers({**headers, "a model's key": key})


def scrub(text: str) -> str:
    """Blank out the process's secrets, and the headers of the step under way."""
    hidden = _of_this_step.get()
    return _blank_out(text, _longest_first([*_known, *hidden.forms]) if hidden else _known)


def scrub_value(value: Any) -> Any:
    """Scrub each text in a plain value."""
    if isinstance(value, dict):
        return {scrub(key): scrub_value(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [scrub_value(member) for member in value]
    return scrub(value) if isinstance(value, str) else value


def scrub_telemetry(text: str) -> str:
    """Blank out every step's headers too: a thread that a tool starts has no step's context."""
    live = [hidden for reference in _of_any_step.valuerefs() if (hidden := reference())]
    return _blank_out(text, _longest_first([*_known, *(f for one in live for f in one.forms)]))


def _passwords_in(url: str) -> Iterator[str]:
    # Not urlsplit, which refuses some lists of hosts.
    if login := re.match(r"[^/]*//[^:/?]*:([^/?]*)@", url):
        yield from (login[1], unquote(login[1]))
    for password in re.findall(r"[?&]\w*password=([^&]*)", url):
        yield from (password, unquote(password), unquote_plus(password))


def _secrets_in(name: str, value: str) -> Iterator[str]:
    """Yield a header's value and its parts that are used alone, unless they are ordinary."""
    parts = [value, value.strip(), *value.splitlines()]
    if _SECRET_HEADER.search(name) or _SCHEME.match(value):
        credential = _SCHEME.sub("", value, 1).strip()
        if len(credential) >= _SHORTEST_CREDENTIAL and credential not in BLANK:
            yield credential
        # Such as the token after a scheme, or one cookie of several.
        for word in re.findall(r"[^\s;,]+", credential):
            parts += [word, word.partition("=")[2].strip('"')]
    yield from (part for part in parts if part.strip() and not _PLACEHOLDER.fullmatch(part))


def _all_forms(secrets: Iterable[str]) -> list[str]:
    forms = set(secrets)
    # Twice, for an error that is quoted in another, or in JSON.
    for _ in range(2):
        forms |= {quoted for form in forms for quoted in _quoted(form)}
    return _longest_first(forms)


def _quoted(text: str) -> Iterator[str]:
    """Yield `text` as it may stand in a repr, in JSON or in a URL."""
    if _NEVER_ESCAPED.fullmatch(text):
        return
    utf8, latin1 = text.encode(errors="replace"), text.encode("latin-1", errors="replace")
    for shown in (repr(text)[1:-1], ascii(text)[1:-1], repr(utf8)[2:-1], repr(latin1)[2:-1]):
        # Whether an apostrophe is escaped depends on the text around it.
        yield from (shown, shown.replace("\\'", "'").replace("'", "\\'"))
    in_json = json.dumps(text)[1:-1]
    yield from (in_json, in_json.replace("/", "\\/"), json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (quote(utf8), quote(utf8, safe=""), quote_plus(utf8))


def _longest_first(forms: Iterable[str]) -> list[str]:
    # Or one that begins another would leave the other's tail.
    return sorted(set(forms), key=len, reverse=True)


def _blank_out(text: str, forms: list[str]) -> str:
    for form in forms:
        text = text.replace(form, BLANK)
    for form in forms:
        if len(form) > _SHORTEST_CUT and form[:_SHORTEST_CUT] in text:
            text = _blank_out_cut(text, form)
    if forms and "..." in text:
        for form in forms:
            text = _blank_out_start(text, form)
            if form[-_SHORTEST_END:] in text:
                text = _blank_out_start(text[::-1], form[::-1], BLANK[::-1])[::-1]
    return text


def _blank_out_cut(text: str, form: str) -> str:
    """Blank out a long start of `form`, unless it goes on as another value, such as a newer JWT."""
    head, tail = form[:_SHORTEST_CUT], form[_SHORTEST_CUT:]
    kept, *pieces = text.split(head)
    for piece in pieces:
        after = piece[sum(takewhile(bool, map(eq, piece, tail))) :]
        kept += head + piece if re.match(r"[\w-]", after) else BLANK + after
    return kept


def _blank_out_start(text: str, form: str, blank: str = BLANK) -> str:
    """Blank out a start of `form` that dots follow, as Pydantic and reprlib shorten a value."""
    head, kept, done = form[:_SHORTEST_END], [], 0
    at = text.find(head)
    while at >= 0:
        dots = text.find("...", at + len(head), at + len(form) + 3)
        if dots >= 0 and at >= done and form.startswith(text[at:dots]):
            kept += [text[done:at], blank]
            done = dots
        at = text.find(head, at + 1)
    return "".join([*kept, text[done:]])
