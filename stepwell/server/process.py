"""The server's life: its socket, what it prints, and how it stops."""

import asyncio
import ipaddress
import logging
import math
import re
import secrets
import signal
import socket
import time
from contextlib import closing
from typing import Any

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from stepwell.server.access.tokens import ADMIN, Keyring
from stepwell.server.app import make_app
from stepwell.server.backend import Backend
from stepwell.server.connections import Acceptor
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import load_settings
from stepwell_workers.telemetry import tracing
from stepwell_workers.telemetry.secrets import learn_secrets

log = logging.getLogger("stepwell.server")

SECONDS_TO_FINISH = 5


class _OnceAMinute(logging.Filter):
    """Anyone can cause these warnings, with no token and as often as they like."""

    def __init__(self) -> None:
        super().__init__()
        self._said_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        # uvicorn's 400 for a broken body collides with another reply, or with HEAD.
        if record.exc_info and isinstance(error := record.exc_info[1], h11.LocalProtocolError):
            record.msg, record.args, record.exc_info = "A reply was not sent: %s", (error,), None
        elif record.levelno != logging.WARNING:
            return True
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now - self._said_at.get(place, -math.inf) < 60:
            return False
        self._said_at[place] = now
        return True


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, backend: Backend, greeting: str
    ) -> None:
        super().__init__(config)
        self._listener = listener
        self._backend = backend
        self._greeting = greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._accepting = asyncio.create_task(Acceptor(self._listener, self._protocol).run())
        print(self._greeting, flush=True)

    def _protocol(self, state: dict[str, Any]) -> asyncio.Protocol:
        # Not httptools, where that is installed: h11 bounds the size of a request's head.
        return H11Protocol(self.config, self.server_state, state)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._backend.stopping.set()
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])
        await self._backend.client.close()


def run_server(host: str, port: int, flower_url: str | None) -> None:
    if flower_url is not None and not re.fullmatch(r"https?://\S+", flower_url):
        raise invalid_config("Flower's URL", "give one that starts with http:// or https://.")
    settings = load_settings()
    learn_secrets(settings)
    keyring = Keyring(settings.server)
    made_up = None
    if keyring.is_empty:
        made_up = secrets.token_urlsafe(24)
        keyring.add_secret(ADMIN, made_up, "the token")

    with _listen(host, port) as listener, closing(Backend(settings, flower_url)) as backend:
        config = uvicorn.Config(
            make_app(backend, keyring, settings.server),
            log_config=None,
            log_level="warning",
            # Addresses hold users' and sessions' ids. Changes are logged instead, with their actor.
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=SECONDS_TO_FINISH,
        )
        server = _Server(config, listener, backend, _greeting(listener, made_up))
        # Having stopped, uvicorn raises the signal again. Left to the default handler, that
        # would end the process before it lets go of the private Redis.
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(stop) != signal.SIG_IGN:
                signal.signal(stop, server.handle_exit)
        for name in ("uvicorn.error", "asyncio", Acceptor.__module__):
            logging.getLogger(name).addFilter(_OnceAMinute())
        tracing.start()
        server.run()
        tracing.stop()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise invalid_config(
            f"can't listen on {host}:{port}",
            f"{cause.partition(' (while')[0].rstrip('.')}. Choose another --port or --host.",
        ) from None
    # Connections inherit it. Without it a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        log.warning("Listening beyond loopback, on plain HTTP. Put a proxy with TLS in front.")
    return listener


def _greeting(listener: socket.socket, made_up: str | None) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "localhost"
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [
        f"Console: {url}/" + (f"#token={made_up}" if made_up else ""),
        f"API:     {url}/v1, described at {url}/openapi.json",
    ]
    if made_up:
        lines += [
            f"Token:   {made_up}",
            "It has every role, until this process ends. Set STEPWELL_SERVER__TOKEN to keep one.",
        ]
    return "\n".join(lines)
