"""The forms that `redis_url` may take. No message quotes a URL, which may hold a password."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

SENTINEL_PORT = 26379

_SENTINEL_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<service>[^/?#]+)(?P<rest>(/\d*)?(\?[^#]*)?)"
)
_SENTINEL_FORM = "write it as redis+sentinel://[user:password@]host:port,host:port/service[/db]"


class SentinelUrl(NamedTuple):
    """`master` is a plain URL with all that the master needs but its address."""

    sentinels: tuple[tuple[str, int], ...]
    service: str
    master: str


def split_sentinel_url(url: str) -> SentinelUrl | None:
    """Return None for a URL of another kind. Raise ValueError for a broken one."""
    if not url.startswith(("redis+sentinel:", "rediss+sentinel:")):
        return None
    if not (parts := _SENTINEL_URL.fullmatch(url)):
        raise ValueError(_SENTINEL_FORM)
    sentinels = tuple(dict.fromkeys(map(_address, parts["hosts"].split(","))))
    master = f"{parts['scheme']}://{parts['login'] or ''}{parts['rest']}"
    return SentinelUrl(sentinels, unquote(parts["service"]), master)


def _address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port != 0:
            return parts.hostname, parts.port or SENTINEL_PORT
    except ValueError:
        pass
    raise ValueError(_SENTINEL_FORM)


def check_redis_url(url: str) -> None:
    if sentinel := split_sentinel_url(url):
        url = sentinel.master
    try:
        parts = urlsplit(url)
        fits = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
    except ValueError:
        fits = False
    if not fits:
        raise ValueError(
            "give a redis://, rediss://, unix:// or redis+sentinel:// URL: redis://localhost:6379/0"
        )


def without_password(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", re.split(r"[?#]", url)[0], count=1)
