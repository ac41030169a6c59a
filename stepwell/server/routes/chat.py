"""Chat front ends: AG-UI, and the Vercel AI SDK's UI message stream."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from sse_starlette import ServerSentEvent

from stepwell.server.access.roles import ChatterOrUser, ReaderOrUser, SubmitterOrUser
from stepwell.server.backend import TheBackend
from stepwell.server.chat import ag_ui, vercel
from stepwell.server.chat.posts import THREAD_ID, Post
from stepwell.server.chat.threads import HISTORY_SHOWN, Thread
from stepwell.server.errors import Refused, documented
from stepwell.server.event_stream import EventStream
from stepwell.server.replies.runs import Cancelled
from stepwell.server.replies.sessions import ChatHistory
from stepwell.server.requests import Label, LabelInPath, PageSize, Whose
from stepwell_shared.records.labels import MAX_LABEL

router = APIRouter(prefix="/chat", tags=["chat"], responses=documented(404, 501))

ThreadInPath = Annotated[str, Path(max_length=MAX_LABEL, pattern=THREAD_ID)]
OnBehalfOf = Annotated[
    Label | None, Query(description="Whose thread it is. A JWT's own user by default.")
]

_THREAD = "/{agent:any_text}/{thread}"
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"description": "The protocol's events.", "content": {"text/event-stream": {}}}
}
_POSTED: dict[str, Any] = {
    "response_class": Response,
    "responses": _STREAM | documented(400, 409, 413, 415, 429),
}


@router.post("/ag-ui/{agent:any_text}", **_POSTED)
def chat_by_ag_ui(
    caller: ChatterOrUser,
    backend: TheBackend,
    agent: LabelInPath,
    body: ag_ui.AgUiRequest,
    user_id: OnBehalfOf = None,
    tenant: Whose = None,
) -> Response:
    """Take the newest user message, or answers to interrupts, and stream the reply.

    With neither, send the thread's messages, and then follow its live reply.
    """
    thread, post = Thread(backend, caller, agent, body.threadId, user_id, tenant), body.post()
    start = thread.take(post) or thread.history()
    return EventStream(_as_sent(ag_ui.stream(thread, body, start, post)))


@router.post("/vercel/{agent:any_text}", **_POSTED)
def chat_by_vercel(
    caller: ChatterOrUser,
    backend: TheBackend,
    agent: LabelInPath,
    body: vercel.VercelRequest,
    user_id: OnBehalfOf = None,
    tenant: Whose = None,
) -> Response:
    """Take the newest user message, or tools' outputs and approvals, and stream the reply."""
    thread, post = Thread(backend, caller, agent, body.id, user_id, tenant), body.post()
    if (position := thread.take(post)) is None:
        raise Refused(422, "messages: the last is neither the user's, nor an answer to a request.")
    continued = None if post.said else body.messages[-1].id
    return _vercel_stream(vercel.stream(thread, position, post, continued))


@router.get(f"/vercel{_THREAD}/messages", response_model=ChatHistory)
def read_vercel_messages(
    caller: ReaderOrUser,
    backend: TheBackend,
    agent: LabelInPath,
    thread: ThreadInPath,
    user_id: OnBehalfOf = None,
    limit: PageSize = HISTORY_SHOWN,
    tenant: Whose = None,
) -> object:
    """Read a thread's newest messages as UIMessages, up to its live reply."""
    found = Thread(backend, caller, agent, thread, user_id, tenant)
    history = found.history(limit)
    run_id = history.live and history.live.run_id
    return {"messages": vercel.messages_in(found, history), "run_id": run_id}


@router.get(
    f"/vercel{_THREAD}/stream",
    response_class=Response,
    responses=_STREAM | {204: {"description": "The thread has no live turn."}},
)
def resume_vercel_stream(
    caller: ReaderOrUser,
    backend: TheBackend,
    agent: LabelInPath,
    thread: ThreadInPath,
    user_id: OnBehalfOf = None,
    run_id: Annotated[Label | None, Query(description="This turn, even if it has ended.")] = None,
    tenant: Whose = None,
) -> Response:
    """Stream the live reply again from its start, as the SDK's resumeStream expects."""
    found = Thread(backend, caller, agent, thread, user_id, tenant)
    if (position := found.live_reply(run_id)) is None:
        return Response(status_code=204)
    return _vercel_stream(vercel.stream(found, position, Post()))


@router.delete(f"/ag-ui{_THREAD}/stream", response_model=Cancelled, name="stop_ag_ui_chat")
@router.delete(f"/vercel{_THREAD}/stream", response_model=Cancelled, name="stop_vercel_chat")
def stop_chat(
    caller: SubmitterOrUser,
    backend: TheBackend,
    agent: LabelInPath,
    thread: ThreadInPath,
    user_id: OnBehalfOf = None,
    tenant: Whose = None,
) -> object:
    """Cancel the thread's live turns. To hang up doesn't, since a reload hangs up too."""
    return {"cancelled": Thread(backend, caller, agent, thread, user_id, tenant).stop()}


def _vercel_stream(chunks: AsyncIterator[dict[str, Any]]) -> Response:
    return EventStream(_as_sent(chunks, "[DONE]"), vercel.HEADERS)


async def _as_sent(
    events: AsyncIterator[dict[str, Any]], *last: str
) -> AsyncIterator[ServerSentEvent]:
    async for event in events:
        # As ASCII, since what is sent back to a browser may hold half a surrogate pair.
        yield ServerSentEvent(json.dumps(event, separators=(",", ":")), sep="\n")
    for data in last:
        yield ServerSentEvent(data, sep="\n")
