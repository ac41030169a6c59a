"""Every key that Stepwell keeps in Redis. The scripts in `lua/` spell the same names."""

import hashlib
from urllib.parse import quote, unquote

from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.outcomes import Status
from stepwell_shared.values import to_json

# The version of every stored record, in its field `v`. Also in lua/base.lua.
FORMAT = 1


def newer_format(record: str) -> StepwellError:
    return StepwellError(
        "UNSUPPORTED_FORMAT", f"{record} was stored by a newer Stepwell. Upgrade to read it."
    )


def check_format(stored: bytes | int | None, record: str) -> None:
    if stored is not None and int(stored) > FORMAT:
        raise newer_format(record)


def _part(text: str) -> str:
    # Users' text can't hold a separator, so it can't name somebody else's key.
    return quote(text, safe="")


class Keys:
    def __init__(self, namespace: str) -> None:
        self.prefix = prefix = f"{namespace}:"
        # Hash: agent name -> its catalogue entry.
        self.agents = f"{prefix}agents"
        # Sorted sets by time: leased steps, delayed steps, signals, retired trees, live workers.
        self.leases = f"{prefix}leases"
        self.delayed = f"{prefix}delayed"
        self.timers = f"{prefix}timers"
        self.retained = f"{prefix}retained"
        self.workers = f"{prefix}workers"
        # Sorted set: each lane, by the send time of the latest message claimed from it.
        self.lanes = f"{prefix}lanes"
        # Sorted set of names, in alphabetical order.
        self.budgets = f"{prefix}budgets"
        # Hash of counters for metrics, which only grow: see tallies.py.
        self.tallies = f"{prefix}tallies"
        # Celery's own keys, of which the list for a lane is `celery + lane`.
        self.celery = f"{prefix}celery:"

    def run(self, run_id: str) -> str:
        """Hash: the state, and beside it inputs, steps, leases, signals and decisions."""
        return f"{self.prefix}run:{run_id}"

    def transcript(self, run_id: str) -> str:
        """List of messages."""
        return f"{self.prefix}run:{run_id}:messages"

    def events(self, run_id: str) -> str:
        """Stream: event N has the id 0-N, and the outcome has 1-0."""
        return f"{self.prefix}run:{run_id}:events"

    def runs(self, status: Status, agent: str | None = None) -> str:
        """Sorted set of run ids, in the order of their creation."""
        return f"{self.prefix}runs:{status}" + (f":{agent}" if agent else "")

    def lane(self, lane: str) -> str:
        """Sorted set: the steps that were published and not yet claimed, by send time."""
        return f"{self.prefix}lane:{lane}"

    def once(self, agent: str, user_id: str | None, idempotency_key: str) -> str:
        """String: the run that an idempotency key gave, and a digest of its input."""
        scoped = to_json([agent, user_id, idempotency_key]).encode()
        return f"{self.prefix}once:{hashlib.sha256(scoped).hexdigest()[:40]}"

    def approvals(self, *, run_id: str | None = None, agent: str | None = None) -> str:
        """Sorted set of pending approval ids, oldest first."""
        narrowed = f":run:{_part(run_id)}" if run_id else f":agent:{_part(agent)}" if agent else ""
        return f"{self.prefix}approvals{narrowed}"

    def budget(self, name: str) -> str:
        """Hash: the limit, and what is spent and reserved in each period."""
        return f"{self.prefix}budget:{_part(name)}"

    def account_name(self, key: str) -> tuple[str, str]:
        """Return whether a key is a "run" or a "budget", and which."""
        kind, _, name = key.removeprefix(self.prefix).partition(":")
        return kind, unquote(name)

    def session(self, session: Session) -> str:
        """Hash, with the lists `:messages` and `:turns` (of live runs, in order) beside it."""
        parts = (session.agent, session.owner or "", session.id)
        return f"{self.prefix}session:{':'.join(map(_part, parts))}"

    def sessions(self, agent: str, owner: str | None) -> str:
        """Sorted set of session keys, in the order of their creation."""
        return f"{self.prefix}sessions:{_part(agent)}:{_part(owner or '')}"

    def gate(self, provider: str) -> str:
        """Hash of a provider's limits, with the sorted sets `:slots`, `:starts` and `:waiting`."""
        return f"{self.prefix}gate:{_part(provider)}"

    def breaker(self, provider: str, model: str) -> str:
        """Hash: a model's failures in a row, and until when it is left alone."""
        return f"{self.prefix}breaker:{_part(provider)}:{_part(model)}"

    def worker(self, worker_id: str) -> str:
        """String, which expires: what a live worker serves."""
        return f"{self.prefix}worker:{_part(worker_id)}"
