"""The way to a server: straight there, or through the proxy that the environment names."""

import ssl
from base64 import b64encode
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx2

from stepwell_shared.errors import invalid_config


class Hop(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None


class Route(NamedTuple):
    """`to_proxy` are the header lines that are for the proxy alone."""

    server: Hop
    proxy: Hop | None = None
    to_proxy: bytes = b""

    @property
    def is_forwarded(self) -> bool:
        """Whether a proxy reads each request. With TLS it only opens a tunnel."""
        return bool(self.proxy and not self.server.tls)


def route_to(url: httpx2.URL) -> Route:
    if (proxy := _proxy_for(url)) is None:
        return Route(_hop(url))
    login = proxy.raw_auth and b64encode(b":".join(proxy.raw_auth))
    to_proxy = b"proxy-authorization: Basic %b\r\n" % login if login else b""
    return Route(_hop(url), _hop(proxy.url), to_proxy)


def _hop(url: httpx2.URL) -> Hop:
    tls = tls_context() if url.scheme == "https" else None
    return Hop(url.raw_host.decode(), url.port or (443 if tls else 80), tls)


@cache
def tls_context() -> ssl.SSLContext:
    try:
        context = httpx2.create_ssl_context()
    except OSError as error:
        raise invalid_config("SSL_CERT_FILE", f"{error}. Name a file of certificates.") from None
    context.set_alpn_protocols(["http/1.1"])
    return context


def _proxy_for(url: httpx2.URL) -> httpx2.Proxy | None:
    proxies = getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or proxy_bypass(url.netloc.decode()):
        return None
    address = proxies[scheme]
    with suppress(ValueError, httpx2.InvalidURL):
        proxy = httpx2.Proxy(address if "://" in address else f"http://{address}")
        if proxy.url.scheme in ("http", "https"):
            return proxy
    raise invalid_config(
        f"{scheme.upper()}_PROXY",
        f"give an http:// or https:// URL, or add {url.host} to NO_PROXY.",
    )
