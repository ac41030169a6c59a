"""Every failure as one shape of JSON, with Stepwell's code and a fitting status."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from stepwell.server.replies.common import Failure
from stepwell_shared.errors import Code, NoRoom, StepwellError
from stepwell_shared.values import printable

_MAX_PROBLEMS = 8

# Each status with its usual code, and what the OpenAPI document says of it.
_STATUSES: dict[int, tuple[Code, str]] = {
    400: ("INVALID_INPUT", "The body is not JSON."),
    401: ("PERMISSION_DENIED", "The token is missing or unknown."),
    403: ("PERMISSION_DENIED", "The token lacks the role, or is tied to another tenant."),
    404: ("NOT_FOUND", "Something that the request names doesn't exist."),
    405: ("INVALID_INPUT", "The route has no such method."),
    409: ("CONFLICT", "It clashes with what was already done."),
    413: ("LIMIT_EXCEEDED", "The body, or a value in it, is too large."),
    415: ("INVALID_INPUT", "The body is not marked as application/json."),
    422: ("INVALID_INPUT", "A value doesn't fit."),
    429: ("LIMIT_EXCEEDED", "There is no room for more now. Try again later."),
    501: ("INVALID_CONFIG", "This server, as it is set up, can't do that."),
    503: ("UNAVAILABLE", "Redis, the history or the session store is out of reach."),
}
_STATUS_BY_CODE: dict[Code, int] = {
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "CONFLICT": 409,
    "LIMIT_EXCEEDED": 413,
    "INVALID_INPUT": 422,
    "UNAVAILABLE": 503,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "5"},
}


class Refused(StepwellError):
    """A request that is turned away for what it is as HTTP."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(_STATUSES[status][0], message)
        self.status = status


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure, "description": _STATUSES[status][1]} for status in statuses}


def reply_to(error: StepwellError, headers: Mapping[str, str] | None = None) -> JSONResponse:
    if isinstance(error, Refused):
        status = error.status
    else:
        status = 429 if isinstance(error, NoRoom) else _STATUS_BY_CODE.get(error.code, 501)
    body = {"error": {"code": error.code, "message": printable(error.message)}}
    return JSONResponse(body, status, headers or _HEADERS.get(status))


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(StepwellError)
    async def on_misuse(request: Request, error: StepwellError) -> JSONResponse:
        caller = getattr(request.state, "caller", None)
        return reply_to(caller.view.refusal(error) if caller else error)

    @app.exception_handler(RequestValidationError)
    async def on_misfit(_: Request, error: RequestValidationError) -> JSONResponse:
        problems = error.errors()
        if problems[0]["type"] == "json_invalid":
            why, place = problems[0]["ctx"]["error"], problems[0]["loc"][-1]
            return reply_to(Refused(400, f"the body is not JSON: {why}, at character {place}."))
        return reply_to(Refused(422, "; ".join(map(_describe, problems[:_MAX_PROBLEMS])) + "."))

    @app.exception_handler(HTTPException)
    async def on_the_frameworks(request: Request, error: HTTPException) -> JSONResponse:
        if error.status_code == 400:
            return reply_to(Refused(400, "the body is not JSON in UTF-8, or it nests too deeply."))
        problem = f"there is no route {request.method} {request.scope['path']:.200}."
        status = 405 if error.status_code == 405 else 404
        return reply_to(Refused(status, f"{problem} /openapi.json lists them."), error.headers)

    @app.exception_handler(Exception)
    async def on_a_bug(_: Request, error: Exception) -> JSONResponse:
        # Starlette raises it again afterwards, which puts it in the log.
        message = "the server failed. Its log has the cause."
        return JSONResponse({"error": {"code": "UNAVAILABLE", "message": message}}, 500)


def _describe(problem: Mapping[str, Any]) -> str:
    source, *path = problem["loc"]
    place = ".".join(map(str, path))[:200] or source
    if problem["type"] == "extra_forbidden":
        return f"{place}: there is no such field"
    return f"{place}: {problem['msg']}"
