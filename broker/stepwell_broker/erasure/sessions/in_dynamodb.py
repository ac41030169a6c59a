"""Sessions in DynamoDB. It imports boto3, so others import it only on demand."""

import secrets
from collections.abc import Callable, Iterator, Sequence

from stepwell_broker.erasure.jobs import Job
from stepwell_broker.erasure.sessions.turns import Changes
from stepwell_broker.redis.store import Store
from stepwell_broker.sessions.dynamodb import (
    HEAD,
    LONGEST_KEY,
    DynamoSessions,
    Item,
    if_unchanged,
    position,
)
from stepwell_broker.sessions.turns import first_turn
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.settings import AgentSessions


class DynamoMessages(DynamoSessions):
    """The store, with what only an erasure does to it."""

    def __init__(self, store: Store, config: AgentSessions, erasure_id: str) -> None:
        super().__init__(store, config)
        self._renewed = f"erased_{erasure_id}_"

    @property
    def name(self) -> str:
        return f"{self._db.meta.endpoint_url}/{self._table}"

    def find(self, job: Job, text: str | None) -> Iterator[str]:
        """Yield the keys of their own sessions, and of those with `text`. It scans the table."""
        keys, whose = self._store.keys, job.whose
        start = keys.like(whose.tenant, "session:")
        query: Item = {
            "FilterExpression": "begins_with(pk, :start)",
            "ExpressionAttributeValues": {":start": {"S": start[:LONGEST_KEY]}},
            "ProjectionExpression": "pk, whole_key",
            "ConsistentRead": True,
        }
        if whose.user_id is not None:
            wanted = (
                "contains(pk, :owner) OR contains(message, :text) OR attribute_exists(whole_key)"
            )
            query["FilterExpression"] += f" AND ({wanted})"
            owner = f":{keys.part(whose.user_id)}:"
            query["ExpressionAttributeValues"] |= {":owner": {"S": owner}, ":text": {"S": text}}
        with self._explained():
            for page in self._db.get_paginator("scan").paginate(TableName=self._table, **query):
                job.check()
                for key in {item.get("whole_key", item["pk"])["S"] for item in page["Items"]}:
                    # One that was cut short is told by its head.
                    if key.startswith(start) and "#" not in key:
                        yield key

    def erase(self, session: Session) -> None:
        self._remove(self._message_keys(session))
        self._call("delete_item", Key=self._key(session, HEAD))

    def edit(self, session: Session, plan: Callable[[Sequence[bytes]], Changes]) -> bool:
        """Say whether it needed no change. What stays is written as a new generation."""
        # Listed first, so that what a turn writes meanwhile is left alone.
        before, turn, head = (
            self._message_keys(session),
            first_turn(self._store, session),
            self._head(session),
        )
        generation, count = (head["generation"]["S"], int(head["count"]["N"])) if head else ("", 0)
        first, end = position(generation, 0), position(generation, count)
        items = [*self._query(session, first, position(generation, count - 1))] if count else []
        if len(items) < count:
            return False
        stored = [item["message"]["S"].encode() for item in items]
        changes = plan(stored)
        # A copy that stopped half way leaves items that the head doesn't count.
        strays = [key for key in before if not first <= key["sk"]["S"] < end]
        if head is None:
            strays = [key for key in strays if not key["sk"]["S"].startswith(f"m/{turn}/")]
            self._remove(strays)
            return not strays
        # Even with no change: a frozen worker may yet write a turn of theirs to the old one.
        if changes or strays or not generation.startswith(self._renewed):
            left = [one for at, old in enumerate(stored) if (one := changes.get(at, old))]
            if self._replace(session, head, left):
                self._remove(before)
            return False
        return True

    def _replace(self, session: Session, head: Item, messages: Sequence[bytes]) -> bool:
        """Say whether the head was still as it was read."""
        generation = self._renewed + secrets.token_hex(4)
        self._put_messages(session, generation, 0, messages)
        new_head = head | {"generation": {"S": generation}, "count": {"N": str(len(messages))}}
        try:
            if messages:
                self._call("put_item", Item=new_head, **if_unchanged(head))
            else:
                self._call("delete_item", Key=self._key(session, HEAD), **if_unchanged(head))
        except StepwellError:
            if self._head(session) == head:
                raise
            # The next pass removes whichever generation the head doesn't name.
            return False
        return True
