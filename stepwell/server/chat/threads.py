"""A chat's thread: the session behind it, as one caller may use it. Its methods block."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from stepwell.server.access.callers import Caller, EndUser
from stepwell.server.backend import Backend
from stepwell.server.chat.posts import Post, Response, Said
from stepwell.server.errors import Refused
from stepwell_broker.runs.following.news import News, read_news
from stepwell_broker.runs.records import no_such_run, read_kept, read_run
from stepwell_broker.sessions.turns import live_turns
from stepwell_broker.submit.requests import keyed_by_user
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.machine.history import unanswered_as
from stepwell_shared.machine.state import Run
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message, in_call_order
from stepwell_shared.values import as_text

HISTORY_SHOWN = 200
MOST_LIVE_TURNS = 100
_SENT_A_FILE = "The user sent a file instead. It comes with their next message, once you reply."


@dataclass(frozen=True)
class Position:
    """Where a reply starts: at this message of the run, and past `unread` more of the user's."""

    run_id: str
    start: int
    unread: int
    # The same for every reader who starts here, so that a browser knows a reply that it has.
    name: str


@dataclass(frozen=True)
class History:
    """What comes before the live reply. Each message is beside the live run that has it, if any."""

    messages: list[tuple[Message, str | None]]
    live: Position | None


class Thread:
    def __init__(
        self,
        backend: Backend,
        caller: Caller,
        agent: str,
        id: str,
        user_id: str | None,
        tenant: str | None,
    ) -> None:
        caller.check_agent(agent)
        self.caller, self.agent, self.id = caller, agent, id
        self.backend, self._store = backend, backend.patient_store
        self._client = backend.blocking_client
        self.view = caller.view_of(backend.catalogue, agent)
        self._user_id = caller.whose(user_id or caller.user_id)
        with self._by_user():
            self._session, self._kept = backend.locate_session(agent, id, self._user_id, tenant)

    def take(self, post: Post) -> Position | None:
        """Act on a request. Return where its reply starts, or None if it has nothing new."""
        run_id = self._respond(post)
        if post.said:
            run_id = self._say(post.said)
        elif run_id is None and post.responses and post.held:
            # Somebody else was first, or time ran out. The browser still lacks what came of it.
            run_id = self._run_with(post.held[-1])
        return self._position(run_id, post.held) if run_id else None

    def live_reply(self, run_id: str | None = None) -> Position | None:
        """Return the start of the newest reply of the live turn, or of a given turn."""
        if run_id is not None and not self._is_a_turn(run_id):
            raise no_such_run(run_id)
        for turn in [run_id] if run_id else self._live_turns()[-1:]:
            return self._position(turn, [])
        return None

    def history(self, most: int = HISTORY_SHOWN) -> History:
        while True:
            turns = self._live_turns()
            earlier = self._kept.tail(self._session, most, turns[0] if turns else "")
            live = [read_news(self._store, turn, 0, None) for turn in turns]
            # Or a turn that ended meanwhile would be shown twice, or not at all.
            if self._live_turns()[:1] == turns[:1]:
                break
        if live and (replaced := live[0].run.replaced_messages):
            # A resume has the messages of the turn that it goes on from.
            earlier = earlier[:-replaced]
        first = next((place for place, one in enumerate(earlier) if one.opens_turn), 0)
        parts: list[tuple[list[Message], str | None]] = [(list(earlier[first:]), None)]
        position = _position_in(live[-1], []) if live else None
        for news in live:
            stop = position.start if position and news is live[-1] else None
            parts.append(([*news.messages[:stop], *self._unread(news.run)], news.run.spec.id))
        shown = [
            (message, run_id)
            for messages, run_id in parts
            for message in self.view.messages(in_call_order(messages))
            if not unanswered_as(message)
        ]
        return History(shown, position)

    def stop(self) -> bool:
        """Cancel the newest first, so that none starts because the one before it has ended."""
        cancelled = [one for one in reversed(self._live_turns()) if self._client.run(one).cancel()]
        for run_id in cancelled:
            self.caller.did(f"cancelled {run_id}")
        return bool(cancelled)

    def turns_before_files(self, run_id: str) -> list[str]:
        """Return the turns that this one waits for, if it is the caller's message with files."""
        turns = self._live_turns()
        may_speak = isinstance(self.caller, EndUser) or "submit" in self.caller.roles
        if may_speak and run_id in turns[1:] and read_run(self._store, run_id).spec.files:
            return turns[: turns.index(run_id)]
        return []

    def decline_questions(self, run_id: str) -> None:
        """Or the user's files would wait for an answer, while the user waits for a reply."""
        for question in self._client.approvals.list(run_id, kind="question"):
            with _unless_decided():
                self._decide(question, Response(question.id, False, reason=_SENT_A_FILE))

    def may_decide(self, approval: Approval) -> bool:
        """Whether the caller's word on a call that has not run would count, and is still wanted."""
        caller, rule = self.caller, approval.approvers
        if approval.kind != "approval" or "approve" not in caller.roles:
            return False
        has_voted = any(vote.actor == caller.name for vote in approval.votes)
        return rule is None or (
            rule.allow_submitter and rule.group in (None, *caller.groups) and not has_voted
        )

    def address_of(self, file: FileInfo, run_id: str | None) -> str:
        if run_id:
            return f"/v1/runs/{run_id}/files/{file.id}"
        owner = {"user_id": self._session.owner} if self._session.owner else {}
        owner |= {"tenant": self._session.tenant} if self._session.tenant else {}
        query = urlencode({"agent": self.agent, "session_id": self.id, **owner})
        return f"/v1/session-files/{file.id}?{query}"

    @contextmanager
    def _by_user(self) -> Iterator[None]:
        """A thread's id comes from a browser, even where a backend passes it on."""
        before = keyed_by_user.set(self._user_id is not None)
        try:
            yield
        finally:
            keyed_by_user.reset(before)

    def _live_turns(self) -> list[str]:
        return live_turns(self._store, self._session, MOST_LIVE_TURNS)

    def _pending(self) -> list[Approval]:
        return [one for turn in self._live_turns()[:1] for one in self._client.approvals.list(turn)]

    def _say(self, said: Said) -> str:
        if not (said.text.strip() or said.files):
            raise invalid_input("messages", "the newest has no text and no file.")
        file_ids = [one if isinstance(one, str) else one.id for one in said.files]
        key: str | None = None
        # To ask again is a new turn, unless it is only the connection that failed.
        if not said.is_asked_again or self._live_turns():
            parts = ascii([self.id, said.id, said.text, file_ids])
            key = f"chat-{hashlib.sha256(parts.encode()).hexdigest()[:40]}"
        # Only text can steer, so a message with files is a turn of its own.
        asked: dict[str, Any] = {"session_id": self.id, "user_id": self._user_id}
        asked["tenant"] = self._session.tenant
        asked |= {"files": said.files} if said.files else {"if_busy": "steer"}
        options = self.caller.submit_options(self.agent, asked)
        if size := sum(one.info.size for one in said.files if not isinstance(one, str)):
            self.caller.count_file(self._store, size)
        with self._by_user(), self.caller.submitting():
            run = self._client.submit(self.agent, said.text, idempotency_key=key, **options)
        return run.id

    def _respond(self, post: Post) -> str | None:
        responses, run_id = {one.id: one for one in post.responses}, None
        for request in self._pending() if responses else ():
            is_asked = request.kind == "question"
            response = responses.get(request.id) or (is_asked and responses.get(request.call_id))
            # A message that comes with a dismissal is itself the answer.
            if response and not (is_asked and post.said and not response.is_yes):
                run_id = request.root_run_id
                with _unless_decided():
                    self._decide(request, response)
        return run_id

    def _decide(self, request: Approval, response: Response) -> None:
        approvals, caller = self._client.approvals, self.caller
        if request.kind != "question" and "approve" not in caller.roles:
            raise Refused(403, "only a token with the role 'approve' decides an approval.")
        if request.kind == "question" and response.is_yes:
            decision = approvals.answer(request.id, actor=caller.name, answer=response.value)
        else:
            is_approved, reason = _verdict(response)
            decide = approvals.approve if is_approved else approvals.reject
            decision = decide(request.id, actor=caller.name, reason=reason, groups=caller.groups)
        caller.did(f"decided {request.id} in a chat: {decision.action}")

    def _run_with(self, call_id: str) -> str | None:
        origin, _ = ids.place_of_call_id(call_id)
        for turn in self._live_turns()[:1]:
            if (resumes := read_run(self._store, turn).spec.resumes) and resumes.origin == origin:
                return turn
        return origin if self._is_a_turn(origin) else None

    def _is_a_turn(self, run_id: str) -> bool:
        if not ids.is_run_id(run_id):
            return False
        try:
            found, ours = read_run(self._store, run_id).spec.session, self._session
        except StepwellError as error:
            if error.code != "NOT_FOUND":
                raise
            return False
        address = found and (found.agent, found.id, found.owner, found.tenant)
        return address == (ours.agent, ours.id, ours.owner, ours.tenant)

    def _position(self, run_id: str, held: list[str]) -> Position:
        return _position_in(read_news(self._store, run_id, 0, None), held)

    def _unread(self, run: Run) -> list[Message]:
        """The user's messages that no worker has yet put in the run's history."""
        places: list[tuple[Any, str]] = [("steering", one) for one in run.steering]
        places = places if run.has_input else [("input", ""), *places]
        kept = (read_kept(self._store, run.spec.id, *place) for place in places)
        return [Message("user", as_text(one)) for one in kept if one is not None]


def _position_in(news: News, held: list[str]) -> Position:
    """After the user's newest message, and after the newest reply whose calls the browser has."""
    shown, start, number, midway = set(held), 0, 0, ""
    for place, message in enumerate(news.messages, 1):
        if is_the_user_s(message):
            start, number, midway = place, number + 1, ""
        elif any(call.id in shown for call in message.calls):
            start, midway = place, f"-{place}"
    unread = len(news.run.steering) + (not news.run.has_input)
    if unread:
        start, midway = len(news.messages), ""
    run_id = news.run.spec.id
    return Position(run_id, start, unread, f"{run_id}-{number + unread}{midway}")


def _verdict(response: Response) -> tuple[bool, str]:
    match response:
        case Response(is_yes=False):
            return False, response.reason
        case Response(value={"approved": bool(is_approved), **rest}) if set(rest) <= {"reason"}:
            return is_approved, str(rest.get("reason") or "")
    # An edit that was ignored would let the call run as the model wrote it.
    raise invalid_input("payload", 'give {"approved": true} or false, and at most a "reason".')


def is_the_user_s(message: Message) -> bool:
    return message.role == "user" and not message.is_error


@contextmanager
def _unless_decided() -> Iterator[None]:
    try:
        yield
    except StepwellError as error:
        if error.code != "CONFLICT":
            raise
