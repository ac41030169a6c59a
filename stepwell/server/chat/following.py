"""A run as the parts of one reply, which ends with the run or when it is the person's turn.

The run's messages are the truth. Streamed text goes ahead of them, and is taken back if the
message turns out otherwise. So a reader who comes late gets the same as one who was there.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool

from stepwell.server.access.views import without_corrections
from stepwell.server.chat.threads import Position, Thread, is_the_user_s
from stepwell_broker.runs.following.news import News, read_news
from stepwell_broker.waits.approvals import read_approvals
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.history import unanswered_as
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.records.outcomes import Event, FinalStatus, RunError


@dataclass(frozen=True)
class Text:
    """More of the assistant's message at this place in the run."""

    place: int
    text: str


@dataclass(frozen=True)
class Retraction:
    """The text so far at this place is void."""

    place: int


@dataclass(frozen=True)
class Whole:
    """The assistant's message at this place has all its text, and makes these calls."""

    place: int
    calls: tuple[ToolCall, ...]


@dataclass(frozen=True)
class Result:
    place: int
    message: Message


@dataclass(frozen=True)
class Awaited:
    """Somebody else must decide on a call, or has."""

    id: str
    tool: str
    status: Literal["awaited", "settled"]


@dataclass(frozen=True)
class Pause:
    """The reply's last part: these requests wait for the caller. `calls` are those it shows."""

    requests: list[Approval]
    calls: dict[str, ToolCall]


@dataclass(frozen=True)
class End:
    """The reply's last part. After "steered", the run's next reply is to a newer message."""

    status: FinalStatus | Literal["steered", "disconnected"]
    error: RunError | None = None
    output: Any = None


Part = Text | Retraction | Whole | Result | Awaited | Pause | End


class Reply:
    def __init__(self, thread: Thread, position: Position, open_calls: frozenset[str]) -> None:
        self._thread, self._view = thread, thread.view
        self._store, self._run_id = thread.backend.patient_store, position.run_id
        self._start, self._unread = position.start, position.unread
        self._open = set(open_calls)
        self._calls: dict[str, ToolCall] = {}
        self._messages_seen = self._events_seen = 0
        # The text that has been sent of a message that is not yet whole, and its place.
        self._text, self._place = "", 0
        # The tool of each pending request, by its id, and those that the reader has been told of.
        self._pending: dict[str, str] = {}
        self._told: dict[str, str] = {}

    async def parts(self) -> AsyncIterator[Part]:
        try:
            async for part in self._follow():
                yield part
                if isinstance(part, Pause | End):
                    return
        except StepwellError as error:
            # The status has gone out. The run goes on, and the reader can connect again.
            shown = self._view.refusal(error)
            yield End("disconnected", RunError(shown.code, shown.message))

    async def _follow(self) -> AsyncIterator[Part]:
        thread = self._thread
        for turn in await run_in_threadpool(thread.turns_before_files, self._run_id):
            async for event in thread.backend.client.run(turn).events():
                if event.type == "approval.requested" and event.data["kind"] == "question":
                    await run_in_threadpool(thread.decline_questions, turn)
        for part in await run_in_threadpool(self._catch_up):
            yield part
        async for event in thread.backend.client.run(self._run_id).events(self._events_seen):
            if event.number <= self._events_seen:
                continue
            if event.type == "output.delta" and not self._unread:
                self._events_seen = event.number
                parts = list(self._show(self._messages_seen, self._text + event.data["text"]))
            else:
                parts = await run_in_threadpool(self._catch_up)
            for part in parts:
                yield part

    def _catch_up(self) -> list[Part]:
        news = read_news(self._store, self._run_id, self._messages_seen, self._events_seen)
        return list(self._tell(news))

    def _tell(self, news: News) -> Iterator[Part]:
        first = self._messages_seen
        self._messages_seen += len(news.messages)
        self._events_seen = news.events[-1].number if news.events else self._events_seen
        for place, message in without_corrections(news.messages, first):
            yield from self._tell_of(place, self._view.message(message))
        if news.outcome:
            yield from self._show(self._messages_seen, "")
        elif not self._unread:
            has_replied = any(one.role == "assistant" for one in news.messages)
            yield from self._show(self._messages_seen, self._streamed(news.events, has_replied))
        yield from self._tell_of_requests(news.events)
        if outcome := news.outcome:
            error = outcome.error and self._view.error(outcome.error)
            yield End(outcome.status, error, outcome.output)

    def _tell_of(self, place: int, message: Message) -> Iterator[Part]:
        is_shown = place >= self._start and not self._unread
        if message.role == "tool":
            # One from before the start is sent again, since it may have come between two replies.
            if message.call_id in self._open:
                yield Result(place, message)
        elif is_the_user_s(message):
            if is_shown:
                yield End("steered")
            elif place >= self._start:
                self._unread -= 1
        elif not unanswered_as(message):
            self._calls |= {call.id: call for call in message.calls}
            if is_shown:
                yield from self._show(place, message.content)
                yield Whole(place, message.calls)
                self._open |= {call.id for call in message.calls}
                self._text = ""

    def _streamed(self, events: list[Event], has_replied: bool) -> str:
        """Return the text of the model call under way, without that of those that are messages."""
        text = "" if has_replied else self._text
        for event in events:
            if event.type == "output.delta":
                text += event.data["text"]
            elif event.type == "output.reset" or (has_replied and event.type == "model.completed"):
                text = ""
        return text

    def _show(self, place: int, text: str) -> Iterator[Part]:
        if self._text and (place != self._place or not text.startswith(self._text)):
            self._text = ""
            yield Retraction(self._place)
        if more := text[len(self._text) :]:
            self._place, self._text = place, text
            yield Text(place, more)

    def _tell_of_requests(self, events: list[Event]) -> Iterator[Part]:
        for event in filter(None, map(self._view.event, events)):
            if event.type == "approval.requested":
                self._pending[event.data["id"]] = event.data["tool"]
            elif event.type == "approval.resolved":
                self._pending.pop(event.data["id"], None)
        for id in [one for one in self._told if one not in self._pending]:
            yield Awaited(id, self._told.pop(id), "settled")
        theirs = []
        new = [one for one in self._pending if one not in self._told]
        for request, decision in read_approvals(self._store, new) if new else ():
            can_decide = request.call_id in self._open and self._thread.may_decide(request)
            if decision is None and (request.kind == "question" or can_decide):
                theirs.append(request)
            elif decision is None:
                self._told[request.id] = request.tool
                yield Awaited(request.id, request.tool, "awaited")
        if theirs:
            yield Pause(theirs, {id: call for id, call in self._calls.items() if id in self._open})
