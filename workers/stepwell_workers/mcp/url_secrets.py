"""Keys that hosted servers take in their URL, as a value of the query or a part of the path."""

import logging
import re
from collections.abc import Iterator
from contextvars import Context
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from stepwell_workers.telemetry.logs import scrub_record
from stepwell_workers.telemetry.secrets import BLANK, hide_headers

_SECRET_NAME = re.compile(r"auth|key|token|secret|passw|credential|sig|code", re.IGNORECASE)
# Not words and versions such as "search_documents" and "2024-11-05", which results may hold.
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8,}|.*[^\W_]{16}.*")
_SHORTEST_NAMED = 6
# These log the address of a request, in an application that has its own levels and handlers.
_LOGGERS = ("httpx2", "mcp.client.streamable_http", "httpcore2.http11", "httpcore2.http2")


class UrlSecrets(logging.Filter):
    def __init__(self, url: str) -> None:
        super().__init__()
        parts = urlsplit(url)
        # An HTTP library drops a default port.
        host = re.escape(re.sub(":(80|443)?$", "", parts.netloc))
        self._address = re.compile(rf'(://{host}(:80|:443)?)[/?][^\s"]+', re.IGNORECASE)
        found = {*_in_path(parts.path), *_in_query(parts.query)}
        found |= {decode(one) for one in found for decode in (unquote, unquote_plus)}
        found |= {quote(one, safe=safe) for one in found for safe in ("", "%/")}
        self._tokens = sorted(found, key=len, reverse=True)
        # While this context lasts, they are kept from all of a worker's log and spans.
        self._hidden = Context()
        self._hidden.run(hide_headers, {f"token-{n}": one for n, one in enumerate(self._tokens)})
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self)

    def without_tokens(self, text: str) -> str:
        for token in self._tokens:
            text = text.replace(token, BLANK)
        return text

    def without_address(self, text: str) -> str:
        """Keep only the host of the server's URL, whatever the rest looks like."""
        return self.without_tokens(self._address.sub(r"\1/...", text))

    def filter(self, record: logging.LogRecord) -> bool:
        scrub_record(record, self.without_address)
        return True


def _in_path(path: str) -> Iterator[str]:
    return filter(_LIKE_A_TOKEN.fullmatch, path.split("/"))


def _in_query(query: str) -> Iterator[str]:
    for pair in query.split("&"):
        name, _, value = pair.partition("=") if "=" in pair else ("", "", pair)
        is_named = _SECRET_NAME.search(name)
        if _LIKE_A_TOKEN.fullmatch(value) or (is_named and len(value) >= _SHORTEST_NAMED):
            yield value
        elif is_named and value:
            yield pair
