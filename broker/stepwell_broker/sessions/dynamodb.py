"""Sessions' messages in the user's DynamoDB table. docs/guides/sessions.md gives the layout.

A session is one partition: a head, and an item for each message. The head says which *generation*
is current and how many of its messages count, and is written last. So a copy that stops half way
shows nothing, and doing it again writes the same items.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import boto3
import msgspec
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ProfileNotFound
from msgspec.structs import replace

from stepwell_broker.files.owners import release_files, renew_files
from stepwell_broker.redis.formats import FORMAT, check_format
from stepwell_broker.redis.indexes.pages import Page, check_cursor
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import created_at, decode_message, stored_transcript
from stepwell_broker.sessions.managed import RedisSessions
from stepwell_broker.sessions.stores import MAX_EXTERNAL_MESSAGE, SessionInfo, has_a_live_turn
from stepwell_broker.sessions.turns import first_turn, forget_last_turn, live_turn
from stepwell_shared.errors import Code, StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message
from stepwell_shared.settings import AgentSessions

Item = dict[str, Any]

HEAD = "head"
_BATCH = 25
# A request may be 16 MB. This leaves room for what surrounds its items.
_BATCH_BYTES = 15_900_000
_FIRST_PAUSE = 0.05
# DynamoDB allows a partition key 2,048 bytes.
LONGEST_KEY = 1024
# In seconds: how long an import whose process died keeps others off its session.
LONGEST_IMPORT = 60
_CONFIG = Config(
    connect_timeout=3, read_timeout=10, max_pool_connections=64, retries={"mode": "standard"}
)
# What no second try will mend.
_MISCONFIGURED = {
    "AccessDeniedException",
    "ResourceNotFoundException",
    "UnrecognizedClientException",
    "ValidationException",
}


class DynamoSessions:
    def __init__(self, store: Store, config: AgentSessions) -> None:
        self._store = store
        self._table = config.table
        with self._explained():
            account = boto3.Session(profile_name=config.auth, region_name=config.region)
            self._db = account.client("dynamodb", endpoint_url=config.endpoint_url, config=_CONFIG)

    def check(self) -> None:
        """Raise INVALID_CONFIG if the table is missing, closed to us or keyed otherwise."""
        try:
            self._head(Session("", ""))
        except StepwellError as error:
            if error.code == "INVALID_CONFIG":
                raise

    def tail(self, session: Session, count: int, run_id: str) -> Sequence[Message]:
        # Idleness ends when the turn is submitted, however long it then lives.
        at = created_at(self._store, run_id) if run_id else self._store.read_clock()
        head = self._current(self._head(session), at)
        messages = self._range(session, head, max(0, _count(head) - count), _count(head))
        if len(messages) < min(count, _count(head)) and self._head(session) != head:
            # An erasure has written the session anew.
            return self.tail(session, count, run_id)
        return messages

    def page(self, session: Session, cursor: str | None, limit: int) -> Page[Message]:
        start = int(check_cursor(cursor) or 0)
        turn = live_turn(self._store, session)
        at = created_at(self._store, turn) if turn else self._store.read_clock()
        head = self._current(self._head(session), at)
        stop = min(start + limit, _count(head))
        messages = self._range(session, head, start, stop)
        return Page(list(messages), str(stop) if stop < _count(head) else None)

    def list(
        self,
        agent: str,
        owner: str | None,
        cursor: str | None,
        limit: int,
        tenant: str | None = None,
    ) -> Page[SessionInfo]:
        raise StepwellError(
            "INVALID_CONFIG",
            "the DynamoDB store can't list sessions. Keep their ids yourself, or use "
            'agent_sessions.store = "managed".',
        )

    def delete(self, session: Session) -> bool:
        if turn := live_turn(self._store, session):
            raise has_a_live_turn(session, turn)
        head = self._head(session)
        # Listed first, so that the messages of a turn submitted meanwhile are left alone.
        keys = self._message_keys(session)
        forget_last_turn(self._store, session)
        if head:
            self._call("delete_item", Key=self._key(session, HEAD), **if_unchanged(head))
        self._remove(keys)
        release_files(self._store, session)
        return self._current(head, self._store.read_clock()) is not None

    def append(self, session: Session, run_id: str, replaced: int = 0) -> None:
        """Copy a finished turn. Safe to repeat, and for a thawed worker to repeat late."""
        if not session.external:
            # A turn stays with the store that it was submitted to, whatever was deployed since.
            RedisSessions(self._store).append(session, run_id, replaced)
            return
        if self._store.call("EXISTS", self._import_key(session)):
            raise StepwellError("UNAVAILABLE", f"{_being_added_to(session)} The turn comes next.")
        turn = stored_transcript(self._store, run_id)
        stored = self._head(session)
        if stored and stored["turn"]["S"] == run_id:
            return
        if first_turn(self._store, session) != run_id:
            return
        head = self._current(stored, created_at(self._store, run_id))
        try:
            self._extend(session, stored, head, turn, run_id, replaced)
        finally:
            if first_turn(self._store, session) != run_id:
                self._take_back(
                    session, stored, head["generation"]["S"] if head else run_id, run_id
                )

    def _take_back(
        self, session: Session, stored: Item | None, generation: str, run_id: str
    ) -> None:
        """Remove what a late copy wrote to a session that was erased or deleted meanwhile."""
        head = self._head(session)
        is_ours = not stored and head and head["turn"]["S"] == run_id
        if is_ours and self._store.call("EXISTS", self._store.keys.unsaved_turn(run_id)):
            self._call("delete_item", Key=self._key(session, HEAD), **if_unchanged(head))
        elif head and head["generation"]["S"] == generation:
            return
        self._remove(self._message_keys(session, generation))

    def add(self, session: Session, messages: Sequence[Message]) -> None:
        live_turn(self._store, session)
        encoded = [msgspec.json.encode(message) for message in messages]
        if max(map(len, encoded)) > MAX_EXTERNAL_MESSAGE:
            problem = f"messages: DynamoDB holds {MAX_EXTERNAL_MESSAGE:,} bytes of each."
            raise StepwellError("LIMIT_EXCEEDED", f"{problem} Shorten the longest.")
        # So that an outage is met while the last turn can still be resumed.
        self._head(session)
        with self._importing(session) as name:
            forget_last_turn(self._store, session)
            stored = self._head(session)
            head = self._current(stored, self._store.read_clock())
            self._extend(session, stored, head, encoded, name, 0)
        renew_files(self._store, session)

    @contextmanager
    def _importing(self, session: Session) -> Iterator[str]:
        """Keep off other imports and turns' copies, which would write to the same items."""
        key, name = self._import_key(session), f"added_{secrets.token_hex(10)}"
        holder = self._store.call("SET", key, name, "NX", "GET", "EX", LONGEST_IMPORT)
        if holder not in (None, name.encode()):
            raise StepwellError("CONFLICT", f"{_being_added_to(session)} Try again after that.")
        try:
            yield name
        finally:
            self._store.call("DEL", key)

    def _import_key(self, session: Session) -> str:
        return self._store.keys.session_import(self._store.keys.session(session))

    def _extend(
        self,
        session: Session,
        stored: Item | None,
        head: Item | None,
        turn: Sequence[bytes],
        run_id: str,
        replaced: int,
    ) -> None:
        """`head` is the `stored` one, unless that has expired."""
        generation = head["generation"]["S"] if head else run_id
        start = max(0, _count(head) - replaced)
        self._put_messages(session, generation, start, turn)
        new_head = self._key(session, HEAD) | {"v": {"N": str(FORMAT)}}
        if len(key := self._store.keys.session(session)) > LONGEST_KEY:
            new_head["whole_key"] = {"S": key}
        new_head["generation"], new_head["turn"] = {"S": generation}, {"S": run_id}
        new_head["count"] = {"N": str(start + len(turn))}
        if session.ttl:
            new_head["idle_at"] = {"N": str(self._store.read_clock() + round(session.ttl * 1000))}
        if stored and not head:
            self._remove(self._message_keys(session, stored["generation"]["S"]))
        self._call("put_item", Item=new_head, **if_unchanged(stored))

    def _put_messages(
        self, session: Session, generation: str, start: int, messages: Sequence[bytes]
    ) -> None:
        self._write(
            {
                "PutRequest": {
                    "Item": self._key(session, position(generation, index))
                    | {"v": {"N": str(FORMAT)}, "message": {"S": _fitted(message).decode()}}
                }
            }
            for index, message in enumerate(messages, start)
        )

    def _key(self, session: Session, sort_key: str) -> Item:
        return {"pk": {"S": self._partition(session)}, "sk": {"S": sort_key}}

    def _partition(self, session: Session) -> str:
        key = self._store.keys.session(session)
        if len(key) <= LONGEST_KEY:
            return key
        return f"{key[:LONGEST_KEY]}#{hashlib.sha256(key.encode()).hexdigest()}"

    def _head(self, session: Session) -> Item | None:
        reply = self._call("get_item", Key=self._key(session, HEAD), ConsistentRead=True)
        head: Item | None = reply.get("Item")
        check_format(head["v"]["N"] if head else None, f"session {session.id!r}")
        return head

    @staticmethod
    def _current(head: Item | None, at: int) -> Item | None:
        return None if head and "idle_at" in head and int(head["idle_at"]["N"]) <= at else head

    def _range(
        self, session: Session, head: Item | None, start: int, stop: int
    ) -> Sequence[Message]:
        if head is None or start >= stop:
            return []
        first, last = (position(head["generation"]["S"], index) for index in (start, stop - 1))
        return [decode_message(item["message"]["S"]) for item in self._query(session, first, last)]

    def _message_keys(self, session: Session, generation: str = "") -> Sequence[Item]:
        return [*self._query(session, f"m/{generation}", f"m/{generation}~", "pk, sk")]

    def _remove(self, keys: Iterable[Item]) -> None:
        self._write({"DeleteRequest": {"Key": key}} for key in keys)

    def _query(self, session: Session, first: str, last: str, only: str = "") -> Iterator[Item]:
        query: Item = {
            "KeyConditionExpression": "pk = :pk AND sk BETWEEN :first AND :last",
            "ExpressionAttributeValues": {
                ":pk": {"S": self._partition(session)},
                ":first": {"S": first},
                ":last": {"S": last},
            },
            "ConsistentRead": True,
        } | ({"ProjectionExpression": only} if only else {})
        with self._explained():
            for page in self._db.get_paginator("query").paginate(TableName=self._table, **query):
                yield from page["Items"]

    def _write(self, requests: Iterator[Item]) -> None:
        for batch in _batches(requests):
            pause = _FIRST_PAUSE
            while left := self._write_some(batch):
                # Giving up while writes get through would begin a large turn again, for ever.
                pause = _FIRST_PAUSE if len(left) < len(batch) else 2 * pause
                if pause > 5:
                    raise self._failure("UNAVAILABLE", "it is throttling writes")
                time.sleep(pause)
                batch = left

    def _write_some(self, batch: Sequence[Item]) -> Sequence[Item]:
        with self._explained():
            reply = self._db.batch_write_item(RequestItems={self._table: batch})
        return [request for left in reply["UnprocessedItems"].values() for request in left]

    def _call(self, operation: str, **arguments: Any) -> Any:
        with self._explained():
            return getattr(self._db, operation)(TableName=self._table, **arguments)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (NoCredentialsError, ProfileNotFound) as error:
            raise self._failure("INVALID_CONFIG", error) from None
        except ClientError as error:
            lasting = error.response.get("Error", {}).get("Code") in _MISCONFIGURED
            raise self._failure("INVALID_CONFIG" if lasting else "UNAVAILABLE", error) from None
        except BotoCoreError as error:
            raise self._failure("UNAVAILABLE", error) from None

    def _failure(self, code: Code, problem: object) -> StepwellError:
        cure = self._store.settings.reword("Check [agent_sessions], the table and its permissions.")
        said = str(problem).rstrip(".")
        return StepwellError(code, f"DynamoDB table {self._table!r}: {said}. {cure}")


def _being_added_to(session: Session) -> str:
    return f"messages are being added to session {session.id!r}."


def _batches(requests: Iterable[Item]) -> Iterator[Sequence[Item]]:
    batch: list[Item] = []
    total = 0
    for request in requests:
        # As boto3 sends it: escapes make text that is not ASCII up to three times its stored size.
        size = len(json.dumps(request))
        if len(batch) == _BATCH or total + size > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(request)
        total += size
    if batch:
        yield batch


def _fitted(stored: bytes) -> bytes:
    """Keep the place of a result that was too large. The run failed over it, and says so."""
    if len(stored) <= MAX_EXTERNAL_MESSAGE:
        return stored
    return msgspec.json.encode(replace(decode_message(stored), content="[Too large to store.]"))


def if_unchanged(head: Item | None) -> Item:
    if head is None:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    return {
        "ConditionExpression": "turn = :turn AND generation = :generation",
        "ExpressionAttributeValues": {":turn": head["turn"], ":generation": head["generation"]},
    }


def _count(head: Item | None) -> int:
    return int(head["count"]["N"]) if head else 0


def position(generation: str, index: int) -> str:
    return f"m/{generation}/{index:012}"
