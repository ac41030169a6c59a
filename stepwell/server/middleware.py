"""What every request passes before a route sees it, and every reply on its way out."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell.server.access.callers import Caller, EndUser
from stepwell.server.access.tokens import Keyring
from stepwell.server.chat import vercel
from stepwell.server.errors import Refused, reply_to
from stepwell_shared.settings import Server

# With Trusted Types on and no policy, the browser refuses to parse any string as HTML.
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_SAFEGUARDS = {
    "Content-Security-Policy": CONTENT_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# All else needs a token, so a route can't be left open by an oversight.
_OPEN_PATHS = ("/", "/healthz", "/openapi.json")
_OPEN_FOLDER = "/console/"
_UPLOADS, _CHATS = "/v1/files", "/v1/chat/"
_LEAST_BYTES_FOR_A_VALUE = 8
# Anyone may be able to sign up, and a stream holds its connection for as long as its run waits.
MOST_FOR_AN_END_USER = 32


class RequestChecks:
    """Checks the token before it reads any of the body.

    A token is taken from one header alone, never from a cookie or an address, and only the listed
    origins may send that header. So another site can't make a request in an operator's name.
    """

    def __init__(
        self, app: ASGIApp, keyring: Keyring, settings: Server, max_file_bytes: int
    ) -> None:
        self._app = app
        self._keyring = keyring
        self._max_body_bytes = settings.max_body_bytes
        self._max_file_bytes = max_file_bytes
        self._under_way = Counter[tuple[str | None, str]]()
        self._serve: ASGIApp = self._check
        if settings.cors_origins:
            # Around the checks, so that a page can read why it was refused.
            self._serve = CORSMiddleware(
                self._check,
                allow_origins=settings.cors_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["Location", "Retry-After", *vercel.HEADERS],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = _is_open(scope)

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SAFEGUARDS.items():
                    headers.setdefault(name, value)
                headers.setdefault("Cache-Control", "no-cache" if is_open else "no-store")
            await send(message)

        if is_open or scope["method"] == "OPTIONS":
            scope["state"]["connection"].note_request(has_token=False)
        await self._serve(scope, receive, send_safely)

    async def _check(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _is_open(scope):
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        with ExitStack() as serving:
            try:
                request.state.caller = caller = await self._identify(request)
                serving.enter_context(self._counted(caller, self._weight_of(request)))
                serving.enter_context(caller.asking())
                receive = _replaying(await self._read_body(request), receive)
            except Refused as refusal:
                return await reply_to(refusal)(scope, receive, send)
            except ClientDisconnect:
                return None
            return await self._app(scope, receive, send)

    async def _identify(self, request: Request) -> Caller:
        caller = None
        try:
            caller = await self._keyring.identify(request.headers.get("authorization", ""))
            if (
                isinstance(caller, EndUser)
                and self._under_way[caller.tenant, caller.name] >= MOST_FOR_AN_END_USER
            ):
                caller = None
                problem = "this user has too many requests under way."
                raise Refused(429, f"{problem} Close one, or let it end.")
        finally:
            request.state.connection.note_request(has_token=caller is not None)
        return caller

    def _weight_of(self, request: Request) -> int:
        """A body with a file counts as several requests, since it is held in memory."""
        size = int(request.headers.get("content-length", 0))
        if "transfer-encoding" in request.headers:
            size = self._max_file_bytes
        return min(1 + size // self._max_body_bytes, MOST_FOR_AN_END_USER // 2)

    @contextmanager
    def _counted(self, caller: Caller, weight: int) -> Iterator[None]:
        self._under_way[caller.tenant, caller.name] += weight
        try:
            yield
        finally:
            self._under_way[caller.tenant, caller.name] -= weight
            if not self._under_way[caller.tenant, caller.name]:
                del self._under_way[caller.tenant, caller.name]

    async def _read_body(self, request: Request) -> bytes:
        is_upload = request.scope["path"] == _UPLOADS
        check_size = self._check_file_size if is_upload else self._check_size
        if request.scope["path"].startswith(_CHATS):
            check_size = self._check_chat_size
        check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            check_size(len(body))
        if body and not is_upload and _media_type(request.headers) != "application/json":
            raise Refused(415, "send JSON, with the header `Content-Type: application/json`.")
        if not is_upload and len(body) > self._max_body_bytes:
            # Parsing takes its time by the values in a body, of which a file is only one.
            self._check_size(_LEAST_BYTES_FOR_A_VALUE * sum(map(body.count, (b",", b"[", b"{"))))
        return bytes(body)

    def _check_file_size(self, size: int) -> None:
        if size > self._max_file_bytes:
            problem = f"the file is over {self._max_file_bytes:,} bytes."
            raise Refused(413, f"{problem} Shrink it, or raise files.max_bytes.")

    def _check_chat_size(self, size: int) -> None:
        """Front ends put files in the message, as base64."""
        if size > (most := self._max_body_bytes + self._max_file_bytes * 4 // 3):
            cure = "Send only the newest messages, or upload their files to /v1/files first."
            raise Refused(413, f"the body is over {most:,} bytes. {cure}")

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            problem = f"the body is over {self._max_body_bytes:,} bytes."
            raise Refused(413, f"{problem} Send less, or raise server.max_body_bytes.")


def _is_open(scope: Scope) -> bool:
    return bool(scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDER))


def _media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
