"""The server's life: its socket, what it prints, and how it stops."""

import ipaddress
import logging
import re
import secrets
import signal
import socket
from contextlib import closing

import uvicorn

from stepwell.server.app import make_app
from stepwell.server.backend import Backend
from stepwell.server.tokens import ADMIN, Keyring
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import load_settings
from stepwell_workers.telemetry import tracing

log = logging.getLogger("stepwell.server")

SECONDS_TO_FINISH = 5


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, backend: Backend, greeting: str) -> None:
        super().__init__(config)
        self._backend = backend
        self._greeting = greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        print(self._greeting, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._backend.stopping.set()
        await super().shutdown(sockets)
        await self._backend.client.close()


def run_server(host: str, port: int, flower_url: str | None) -> None:
    if flower_url is not None and not re.fullmatch(r"https?://\S+", flower_url):
        raise invalid_config("Flower's URL", "give one that starts with http:// or https://.")
    settings = load_settings()
    keyring = Keyring(settings.server)
    made_up = None
    if keyring.is_empty:
        made_up = secrets.token_urlsafe(24)
        keyring.add_secret(ADMIN, made_up, "the token")

    with _listen(host, port) as listener, closing(Backend(settings, flower_url)) as backend:
        config = uvicorn.Config(
            make_app(backend, keyring, settings.server.max_body_bytes),
            log_config=None,
            log_level="warning",
            # Addresses hold users' and sessions' ids. Changes are logged instead, with their actor.
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=SECONDS_TO_FINISH,
        )
        server = _Server(config, backend, _greeting(listener, made_up))
        # Having stopped, uvicorn raises the signal again. Left to the default handler, that
        # would end the process before it lets go of the private Redis.
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(stop) != signal.SIG_IGN:
                signal.signal(stop, server.handle_exit)
        tracing.start()
        server.run([listener])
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
