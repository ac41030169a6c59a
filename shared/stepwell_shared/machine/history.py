"""A transcript as the history that a workflow is replayed from, and that any run is resumed from.

An `Entry` is a message with more fields. Whoever needs only the conversation reads it as a message.
"""

from typing import Any, Literal

from msgspec import field
from msgspec.structs import asdict

from stepwell_shared.machine.state import Call, Ending, Record, Session, Spending
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import Outcome

# "withdrawn" is what its workflow no longer wanted, and "unfinished" what the run's end cut short.
CallStatus = Literal["ok", "error", "rejected", "expired", "withdrawn", "unfinished"]

# The name of a call that is only a wait. No tool can have it.
WAIT = "flow:wait"
# The results of a delegate that a limit refused.
TOO_DEEP = '{"error": "delegation_depth_exceeded"}'
TOO_MANY = '{"error": "delegation_descendants_exceeded"}'


class Unfinished(Record, frozen=True):
    """A call that a resume may go on with, as it stood in the run that has its kept values."""

    run_id: str
    call: Call


class Issue(Record, frozen=True):
    """What one step of a workflow decided. `steps` and `paths` go with its entry's calls.

    By then its code had been given `fed` entries, and had asked for `asked` calls in all.
    `uncaught` are the steps whose failure ended the code, and after its end `asked` is left at 0.
    """

    fed: int = 0
    asked: int = 0
    steps: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    withdrawn: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    uncaught: tuple[str, ...] = ()


class Restart(Record, frozen=True):
    """Where a workflow was resumed or forked. The results at `void` don't stand.

    `unchanged` are the changes that came too late for it, however its calls are now ordered.
    `timeouts` name, by a call's step, the timer that had it withdrawn.
    """

    void: tuple[int, ...] = ()
    unchanged: tuple[str, ...] = ()
    is_fork: bool = False
    timeouts: dict[str, str] = field(default_factory=dict)


class Entry(Message, frozen=True, omit_defaults=True):
    """`at` is in ms. One with nothing else tells a workflow that time has passed."""

    at: int = 0
    # Of a turn's input in a shared session: whose it is, so that it can be erased.
    user_id: str = ""
    # Of a workflow's input, or of its fork.
    seed: str = ""
    issue: Issue | None = None
    restart: Restart | None = None
    # Of a call's result. `ending` says why the call ended its workflow, if it did.
    step: str = ""
    status: CallStatus = "ok"
    took_effect: bool = False
    is_from_a_wait: bool = False
    outcome: Outcome[Any] | None = None
    unfinished: Unfinished | None = None
    spent: Spending | None = None
    overran: bool = False
    ending: Ending | None = None


def marked(message: Message, session: Session | None, user_id: str | None) -> Message:
    """Return a message as its session is to have it."""
    if user_id and session and session.owner is None and message.opens_turn:
        return Entry(**asdict(message), user_id=user_id)
    return message


_NO_ANSWER = "[No answer: the run ended as "


def no_answer(ending: Ending, now: int) -> Entry:
    """Return the last entry of a run that did not succeed. Format 1 gave it no time."""
    return Entry("assistant", f"{_NO_ANSWER}{ending.status}.]", at=now)


def unanswered_as(message: Message) -> str | None:
    """Return the status of the run, if this is the message that `no_answer` gave it."""
    if message.role != "assistant" or not message.content.startswith(_NO_ANSWER):
        return None
    return message.content.removeprefix(_NO_ANSWER).removesuffix(".]")
