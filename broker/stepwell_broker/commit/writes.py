"""What a commit can write to a run itself. Values are JSON, as they will be stored."""

from collections.abc import Sequence

from msgspec import Struct

from stepwell_broker.redis.batch import Check, Write
from stepwell_shared.records.outcomes import Status


class SetField(Write, frozen=True, tag="set_field"):
    field: str
    value: str


class DeleteFields(Write, frozen=True, tag="delete_fields"):
    fields: Sequence[str]


class DropFiles(Write, frozen=True, tag="drop_files"):
    """Let go of some of the files that the run owns."""

    ids: Sequence[str]


class MoveField(Write, frozen=True, tag="move_field"):
    field: str
    to: str


class AppendMessage(Write, frozen=True, tag="append_message"):
    message: str


class AppendEntry(Write, frozen=True, tag="append_entry"):
    """Add an event or the outcome to the stream of run `to`."""

    to: str
    id: str
    field: str
    entry: str


class SetStatus(Write, frozen=True, tag="set_status"):
    """Move the run from one list to another, and so in its batch's counts."""

    agent: str
    old: Status
    new: Status


class AddBatchCost(Write, frozen=True, tag="add_batch_cost"):
    """Add to the cost of the batch that this tree's `root` is in."""

    root: str
    amount: str


class AddTenantCost(Write, frozen=True, tag="add_tenant_cost"):
    """Add to what the run's tenant, which has this key, has spent."""

    tenant: str
    amount: str


class AddLabels(Write, frozen=True, tag="add_labels"):
    """Put run `to` in the indexes of its labels, unless it has been."""

    to: str
    indexes: Sequence[str]


class EnqueueStep(Write, frozen=True, tag="enqueue_step"):
    """Put a step on the waitlist with this key if there is one, else in its queue after `delay`."""

    step: str
    record: str
    delay: int
    waitlist: str
    need: str


class DropStep(Write, frozen=True, tag="drop_step"):
    """Take a step out of wherever it is, and void its lease."""

    step: str


class UsePlace(Write, frozen=True, tag="use_place"):
    """A step that waited has its permit and its money now, so no place need be kept for it."""

    step: str


class SendSignal(Write, frozen=True, tag="send_signal"):
    to: str
    name: str
    signal: str
    due: str


class CancelSignal(Write, frozen=True, tag="cancel_signal"):
    name: str


class AddPending(Write, frozen=True, tag="add_pending"):
    """Put an approval in these indexes of the pending queue: last, or where field `place` says."""

    id: str
    indexes: Sequence[str]
    place: str = ""


class RemovePending(Write, frozen=True, tag="remove_pending"):
    """Take an approval off the pending queue, and note where it was in field `place`."""

    id: str
    indexes: Sequence[str]
    place: str = ""


class JoinTopic(Write, frozen=True, tag="join_topic"):
    """Put a wait in a topic's line by when it `began`, or give it the oldest kept notification."""

    topic: str
    waiter: str
    began: str


class LeaveTopic(Write, frozen=True, tag="leave_topic"):
    topic: str
    waiter: str


class DescendantCap(Struct, frozen=True):
    run: str
    most: int


class RoomForChild(Check, frozen=True, tag="room_for_child"):
    caps: Sequence[DescendantCap]


class CreateChild(Write, frozen=True, tag="create_child"):
    """Create a run with this one's headers, count it against the caps, and enqueue it."""

    child: str
    root: str
    agent: str
    state: str
    input: str
    record: str
    caps: Sequence[DescendantCap]


class RetainUntil(Write, frozen=True, tag="retain_until"):
    """Have the dispatcher delete this root run's tree at `due`. Any history is owed a copy."""

    due: str


class CopyAgain(Write, frozen=True, tag="copy_again"):
    """The run has changed since it ended, so any copy of it in the history is out of date."""

    root: str


class KeyIsUnused(Check, frozen=True, tag="key_is_unused"):
    """No repeat of a request has had this idempotency key remembered meanwhile."""

    key: str


class RememberKey(Write, frozen=True, tag="remember_key"):
    """Have an idempotency key give this run, for `ttl` ms, though its submit made none."""

    key: str
    value: str
    ttl: str
