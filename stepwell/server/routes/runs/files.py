"""Uploading files, and reading those of a run or a session."""

import asyncio
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from stepwell.server.access.roles import ReaderOrUser, SubmitterOrUser
from stepwell.server.backend import TheBackend, TheClient, TheStore
from stepwell.server.errors import documented
from stepwell.server.replies import messages as replies
from stepwell.server.requests import AgentName, Label, Whose
from stepwell_broker.files.reading import files_of_run
from stepwell_broker.files.uploads import upload_for
from stepwell_shared.files.file import MAX_NAME, File

router = APIRouter(tags=["files"])

_BYTES = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
_A_FILE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"description": "The file.", "content": _BYTES}, **documented(404, 501)},
}


@router.post(
    "/files",
    status_code=201,
    response_model=replies.File,
    responses=documented(413, 429, 501),
    openapi_extra={"requestBody": {"required": True, "content": _BYTES}},
)
async def upload_file(
    caller: SubmitterOrUser,
    backend: TheBackend,
    request: Request,
    name: Annotated[str | None, Query(min_length=1, max_length=MAX_NAME)] = None,
) -> object:
    """Keep the body as a file for an hour, in which a submit with the same token may name it."""
    data = await request.body()
    await asyncio.to_thread(caller.count_file, backend.store, len(data))
    file = await asyncio.to_thread(File, data, name)
    return await asyncio.to_thread(upload_for, backend.store, caller.name, file)


@router.get("/runs/{id}/files/{file_id}", **_A_FILE)
async def read_run_file(
    caller: ReaderOrUser, client: TheClient, store: TheStore, id: str, file_id: str
) -> Response:
    """Read a file of the run's tree or session."""
    await caller.check_run(store, id)
    return download(await client.run(id).file(file_id))


@router.get(
    "/runs/{id}/files/{file_id}/info", response_model=replies.File, responses=documented(404)
)
async def describe_run_file(caller: ReaderOrUser, store: TheStore, id: str, file_id: str) -> object:
    """Tell a file's name, type and size, such as for an id in an approval's input."""
    await caller.check_run(store, id)
    return await asyncio.to_thread(lambda: files_of_run(store, id).info(file_id))


@router.get("/session-files/{file_id}", **_A_FILE)
async def read_session_file(
    caller: ReaderOrUser,
    client: TheClient,
    file_id: str,
    agent: AgentName,
    session_id: Label,
    user_id: Label | None = None,
    tenant: Whose = None,
) -> Response:
    """Read a file of a session's finished turns."""
    caller.check_agent(agent)
    user_id = caller.whose(user_id)
    return download(await client.sessions.file(agent, session_id, file_id, user_id, tenant=tenant))


def download(file: File) -> Response:
    """A browser saves it and never opens it. If one did, it would have no origin and no script."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name or file.id, '')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return Response(file.data, headers=headers, media_type=file.media_type)
