"""Every key that Stepwell keeps in Redis. `keys.lua` has those that scripts name by themselves.

A user's name is only ever a part of a key, or a field of a hash that holds nothing else. So it
can't collide with a name of Stepwell's own.
"""

import hashlib
from urllib.parse import quote, unquote

from stepwell_shared.machine.state import Session
from stepwell_shared.records.outcomes import Status
from stepwell_shared.records.waitlists import Account, Breaker, RateLimit, SpentBudget, Waitlist
from stepwell_shared.values import to_json


def _part(text: str) -> str:
    # Users' text can't hold a separator, so it can't name somebody else's key.
    return quote(text, safe="")


def _under_key(alias: str, key_digest: str) -> str:
    return _part(alias) + (f"@{key_digest}" if key_digest else "")


class Keys:
    def __init__(self, namespace: str) -> None:
        self.prefix = prefix = f"{namespace}:"
        # Hash: agent name -> its catalogue entry.
        self.agents = f"{prefix}agents"
        # Sorted sets by time: leased steps, delayed steps, signals, retired trees, live workers,
        # waitlists to look at, and sessions that will have expired.
        self.leases = f"{prefix}leases"
        self.delayed = f"{prefix}delayed"
        self.timers = f"{prefix}timers"
        self.retained = f"{prefix}retained"
        self.workers = f"{prefix}workers"
        self.waitlists = f"{prefix}waitlists"
        self.idle_sessions = f"{prefix}idle-sessions"
        # Hash, while history is `on`: its `database`, whether any run has `moved`, the last
        # `error`, and how far the `scan` for earlier trees has got. See history/state.py.
        self.history = f"{prefix}history"
        # Sorted set: the roots of the trees that are owed to the history, by when to try them.
        self.uncopied = f"{prefix}uncopied"
        # Sorted set: the acts that are not in the history's audit log yet, by their time.
        self.acts = f"{prefix}acts"
        # Sorted set: the keys of the erasures under way, by when a dispatcher is to take over.
        self.erasures = f"{prefix}erasures"
        # Hash: a root that is being deleted from the history -> what Redis is then to let go.
        self.leaving_history = f"{prefix}leaving-history"
        # Sorted sets by time: owners of files that may be gone, and blobs outside Redis to delete.
        self.file_owners = f"{prefix}file-owners"
        self.unowned_blobs = f"{prefix}unowned-blobs"
        # Sorted set: the keys of all agents' and users' sessions, by their latest submit.
        self.recent_sessions = f"{prefix}recent-sessions"
        # Sorted set: the keys of the schedules that are not paused, by their next tick.
        self.due_schedules = f"{prefix}due-schedules"
        # Sorted set: the keys of batches, in the order of their creation.
        self.batches = f"{prefix}batches"
        # Number: orders runs, approvals and sessions in their lists.
        self.sequence = f"{prefix}sequence"
        # Hash: the places in the sequence `since` and `through` which runs have their labels.
        self.labelling = f"{prefix}labelling"
        # Hash: the dispatchers' heartbeat, and until when no lease is reclaimed.
        self.dispatcher = f"{prefix}dispatcher"
        # Hash: lane -> how far it had been served when it was last checked for lost steps.
        self.resend_marks = f"{prefix}resend-marks"
        # Sorted set: each lane, by the send time of the latest message claimed from it.
        self.lanes = f"{prefix}lanes"
        # Sorted sets of names, in alphabetical order.
        self.schedules = f"{prefix}schedules"
        self.budgets = f"{prefix}budgets"
        self.tenants = f"{prefix}tenants"
        # Hash of counters for metrics, which only grow: see registry/counters.py.
        self.counters = f"{prefix}tallies"
        # Hash: since when the master has had fewer replicas than the setting `replicas` says.
        self.shortfall = f"{prefix}shortfall"
        # Channel, which nobody hears: see failover/replication.py.
        self.replication = f"{prefix}replication"
        # The prefix of Celery's own keys.
        self.celery = f"{prefix}celery:"

    def _under(self, tenant: str | None) -> str:
        """Return what goes before the keys of the things that belong to a tenant, or to none."""
        return self.prefix if tenant is None else f"{self.tenant(tenant)}:"

    def _split(self, key: str) -> tuple[str | None, list[str]]:
        """Return a key's tenant, and its parts after that."""
        parts = [*map(unquote, key.removeprefix(self.prefix).split(":"))]
        return (parts[1], parts[2:]) if parts[0] == "tenant" else (None, parts)

    part = staticmethod(_part)

    def like(self, tenant: str | None, pattern: str) -> str:
        """Return a pattern for SCAN, of things that belong to a tenant or to none."""
        return self._under(tenant) + pattern

    def erasure(self, tenant: str | None, user_id: str | None) -> str:
        """Hash, while a user or a whole tenant is being erased: who asked, and its notes."""
        return f"{self.prefix}erasure:{_part(tenant or '')}:{_part(user_id or '')}"

    def erasure_report(self, erasure_key: str) -> str:
        """Hash, until its caller has read it: an erasure's counts, and its calls in doubt."""
        return f"{self.prefix}erased:{_digest(erasure_key.encode())}"

    def session_import(self, session_key: str) -> str:
        """String, which expires: messages are being added to a session in DynamoDB."""
        return f"{self.prefix}importing:{_digest(session_key.encode())}"

    def unsaved_turn(self, run_id: str) -> str:
        """String, which expires: a turn was erased while a worker may have been saving it."""
        return f"{self.prefix}unsaved:{run_id}"

    def run(self, run_id: str) -> str:
        """Hash: the state, and beside it inputs, steps, leases, signals and decisions."""
        return f"{self.prefix}run:{run_id}"

    def transcript(self, run_id: str) -> str:
        """List of messages."""
        return f"{self.prefix}run:{run_id}:messages"

    def events(self, run_id: str) -> str:
        """Stream: event N has the id 0-N, and the outcome has 1-0."""
        return f"{self.prefix}run:{run_id}:events"

    def watchers(self, run_id: str) -> str:
        """Hash: an inbox's key -> whether to tell it of the next "event", or only the "outcome"."""
        return f"{self.prefix}run:{run_id}:watchers"

    def inbox(self, name: str) -> str:
        """Stream, which expires: the runs that have moved on, of those that one process watches."""
        return f"{self.prefix}inbox:{name}"

    def tree(self, run_id: str) -> str:
        """List: the ids of a root run's descendants."""
        return f"{self.prefix}run:{run_id}:tree"

    def branches(self, run_id: str) -> str:
        """Sorted set: a workflow's calls that have no result yet, by their `Activity`."""
        return f"{self.prefix}run:{run_id}:branches"

    def forks(self, run_id: str) -> str:
        """The index of the label that a run's forks have."""
        return self.label("fork", run_id)

    def files(self, owner: str) -> str:
        """Hash: a file's id -> its blob, and what is known of it. See files/owners.py."""
        return f"{self.prefix}files:{owner}"

    def file_allowance(self, sender: str, tenant: str | None = None) -> str:
        """Hash: the `bytes` of files that an end user has sent. It goes an hour after the first."""
        return f"{self._under(tenant)}file-allowance:{_part(sender)}"

    def blob(self, blob: str) -> str:
        """Hash: how many `owners` it has, and its store's `url` or else its numbered pieces."""
        return f"{self.prefix}blob:{blob}"

    def runs(self, status: Status, agent: str | None = None) -> str:
        """Sorted set of run ids, in the order of their creation."""
        return f"{self.prefix}runs:{status}" + (f":{agent}" if agent else "")

    def runs_of(self, tenant: str | None, status: Status) -> str:
        """A tenant's part of `runs`, or with no tenant all of it."""
        return self.tenant_runs(self.tenant(tenant), status) if tenant else self.runs(status)

    def label(self, kind: str, value: str, tenant: str | None = None) -> str:
        """Sorted set of the ids of the runs with this label, scored as in `runs`."""
        return f"{self._under(tenant)}label:{kind}:{_part(value)}"

    def batch(self, name: str, tenant: str | None = None) -> str:
        """Hash: how many of the runs with this batch's label have each status, and their cost."""
        return f"{self.label('batch', name, tenant)}:totals"

    def tenant(self, name: str) -> str:
        """Hash: a tenant's entry, if it has one. What else is a tenant's has this key before it."""
        return f"{self.prefix}tenant:{_part(name)}"

    def tenant_owning(self, key: str) -> str | None:
        """Return the name of the tenant that the thing with this key belongs to."""
        return self._split(key)[0]

    def tenant_totals(self, tenant_key: str) -> str:
        """Hash: a tenant's `name`, how many of its `runs` are kept, and their `cost`."""
        return f"{tenant_key}:totals"

    def tenant_runs(self, tenant_key: str, status: str) -> str:
        """Sorted set: a tenant's part of `runs`."""
        return f"{tenant_key}:runs:{status}"

    def tenant_queued_since(self, tenant_key: str) -> str:
        """Sorted set: a tenant's queued runs, by since when they have been."""
        return f"{tenant_key}:queued-since"

    def tenant_batches(self, tenant_key: str) -> str:
        """Sorted set: a tenant's part of `batches`."""
        return f"{tenant_key}:batches"

    def tenant_sessions(self, tenant_key: str) -> str:
        """Sorted set: a tenant's part of `recent_sessions`."""
        return f"{tenant_key}:recent-sessions"

    def tenant_approvals(self, tenant_key: str) -> str:
        """Sorted set: a tenant's part of `approvals`."""
        return f"{tenant_key}:approvals"

    def unfinished_submit(self, digest: str) -> str:
        """String, which expires: the batch of a file whose submit has not come to its end."""
        return f"{self.prefix}unfinished:{digest}"

    def lane(self, lane: str) -> str:
        """Sorted set: the steps that were published and not yet claimed, by send time."""
        return f"{self.prefix}lane:{lane}"

    def backlog(self, queue: str) -> str:
        """Sorted set: the steps that are ready and not yet published, by since when."""
        return f"{self.prefix}backlog:{queue}"

    def bell(self, queue: str) -> str:
        """List, of one entry while the queue has a backlog, on which idle workers wait too."""
        return f"{self.prefix}bell:{queue}"

    def line(self, owner_key: str) -> str:
        """Sorted set, with more below it: whose turn it is. See admission/lines.lua."""
        return f"{owner_key}:line"

    def seats(self, tenant_key: str) -> str:
        """Hash, under a `max_running`: a run's id -> how many of its steps are ready or leased."""
        return f"{tenant_key}:seats"

    def celery_list(self, lane: str) -> str:
        """List of Celery's messages."""
        return f"{self.celery}{lane}"

    def idempotency(
        self, agent: str, user_id: str | None, idempotency_key: str, tenant: str | None = None
    ) -> str:
        """String: the run that an idempotency key gave, and a digest of its input."""
        scoped = to_json([agent, user_id, idempotency_key]).encode()
        return f"{self._under(tenant)}once:{_digest(scoped)}"

    def approvals(self, *, run_id: str | None = None, agent: str | None = None) -> str:
        """Sorted set of pending approval ids, oldest first."""
        narrowed = f":run:{_part(run_id)}" if run_id else f":agent:{_part(agent)}" if agent else ""
        return f"{self.prefix}approvals{narrowed}"

    def budget(self, name: str) -> str:
        """Hash: the limit, and what is spent and reserved in each period."""
        return f"{self.prefix}budget:{_part(name)}"

    def budget_schedules(self, budget_key: str) -> str:
        """Sorted set: the names of the schedules that name a budget."""
        return f"{budget_key}:schedules"

    def budget_tenants(self, budget_key: str) -> str:
        """Sorted set: the names of the tenants whose entries name a budget."""
        return f"{budget_key}:tenants"

    def budget_at(self, key: str) -> str:
        """Undo `budget`."""
        return unquote(key.removeprefix(f"{self.prefix}budget:"))

    def spent(self, budget_key: str) -> str:
        """Nothing itself: the waitlist of the steps that are paused at a spent budget."""
        return f"{budget_key}:spent"

    def topic(self, topic_id: str, tenant: str | None = None) -> str:
        """Sorted set: the waits for a notification, oldest first."""
        return f"{self._under(tenant)}topic:{topic_id}"

    def kept_notifications(self, topic_key: str) -> str:
        """List, which expires: the ids of the notifications that came before any wait."""
        return f"{topic_key}:kept"

    def notification(self, notification_id: str) -> str:
        """String, which expires: when a kept notification came, and its data."""
        return f"{self.prefix}notification:{notification_id}"

    def receipt(self, topic: str, idempotency_key: str, tenant: str | None = None) -> str:
        """String, which expires: the run that a notification went to, and a digest of its data."""
        scoped = to_json([topic, idempotency_key]).encode()
        return f"{self._under(tenant)}receipt:{_digest(scoped)}"

    def schedule(self, name: str, tenant: str | None = None) -> str:
        """Hash: what a schedule submits and when. Its runs take turns as a session's do."""
        return f"{self._under(tenant)}schedule:{_part(name)}"

    def schedule_at(self, key: str) -> str:
        """Return the name of the schedule with this key."""
        return self._split(key)[1][1]

    def schedule_runs(self, schedule_key: str) -> str:
        """List: the latest ticks that started a run, newest first."""
        return f"{schedule_key}:runs"

    def session(self, session: Session) -> str:
        """Hash: a session's id and times."""
        parts = (session.agent, session.owner or "", session.id)
        return f"{self._under(session.tenant)}session:{':'.join(map(_part, parts))}"

    def session_at(self, key: str) -> Session:
        """Undo `session`."""
        tenant, (_, agent, owner, id) = self._split(key)
        return Session(agent, id, owner or None, tenant=tenant)

    def session_owner(self, key: str) -> tuple[str | None, str | None]:
        """Return the tenant and the owner in a session's key, in one below it, or in `sessions`."""
        tenant, parts = self._split(key)
        return tenant, parts[2] or None

    def is_a_session(self, key: str) -> bool:
        parts = self._split(key)[1]
        return parts[0] == "session" and len(parts) == 4

    def session_messages(self, session_key: str) -> str:
        """List of messages."""
        return f"{session_key}:messages"

    def session_turns(self, session_key: str) -> str:
        """List: the ids of a session's live runs, of which only the first may go on."""
        return f"{session_key}:turns"

    def last_turn(self, session_key: str) -> str:
        """String: the run that last joined a session, for as long as that run is kept."""
        return f"{session_key}:last"

    def sessions(self, agent: str, owner: str | None, tenant: str | None = None) -> str:
        """Sorted set of session keys, in the order of their creation."""
        return f"{self._under(tenant)}sessions:{_part(agent)}:{_part(owner or '')}"

    def rate_limit(self, provider: str, key_digest: str = "") -> str:
        """Hash, which expires: a provider's limits, and the sum of its recent tokens."""
        return f"{self.prefix}gate:{_under_key(provider, key_digest)}"

    def tool_limit(self, tool: str) -> str:
        """Hash, which expires: a tool's limits. It is a rate limit as a provider's is."""
        return f"{self.prefix}gate:tool={_part(tool)}"

    def permits(self, rate_limit_key: str) -> str:
        """Sorted set: the calls in flight, by when their permits run out."""
        return f"{rate_limit_key}:slots"

    def recent_calls(self, rate_limit_key: str) -> str:
        """Sorted set: the calls of the last minute, by their start."""
        return f"{rate_limit_key}:starts"

    def recent_tokens(self, rate_limit_key: str) -> str:
        """Sorted set: the tokens that calls reserved or used in the last minute, by when."""
        return f"{rate_limit_key}:tokens"

    def breaker(self, provider: str, model: str, key_digest: str = "") -> str:
        """Hash: a model's failures in a row, and until when it is left alone."""
        return f"{self.prefix}breaker:{_under_key(provider, key_digest)}:{_part(model)}"

    def waiters(self, waitlist_key: str) -> str:
        """Sorted set of step ids: by the money that each needs, or else by since when."""
        return f"{waitlist_key}:waiting"

    def woken(self, waitlist_key: str) -> str:
        """Hash: a woken step's id -> until when its place is kept, and its score as a waiter."""
        return f"{waitlist_key}:woken"

    def waitlist(self, waitlist: Waitlist) -> str:
        """Return the key of what the steps on a waitlist wait for."""
        match waitlist:
            case Account(kind, name):
                return self.budget(name) if kind == "budget" else self.run(name)
            case SpentBudget(name):
                return self.spent(self.budget(name))
            case RateLimit(name, key_digest, is_a_tool):
                return self.tool_limit(name) if is_a_tool else self.rate_limit(name, key_digest)
            case Breaker(provider, model, key_digest):
                return self.breaker(provider, model, key_digest)

    def waitlist_at(self, key: str) -> Waitlist:
        """Undo `waitlist`."""
        kind, first, *rest = key.removeprefix(self.prefix).split(":")
        first, _, key_digest = first.partition("@")
        names = [unquote(name) for name in (first, *rest)]
        if kind == "budget" and len(names) == 2:
            return SpentBudget(names[0])
        if kind == "gate" and first.startswith("tool="):
            return RateLimit(names[0].removeprefix("tool="), is_a_tool=True)
        if kind == "gate":
            return RateLimit(names[0], key_digest)
        if kind == "breaker":
            return Breaker(names[0], names[1], key_digest)
        return Account("budget" if kind == "budget" else "run", *names)

    def worker(self, worker_id: str) -> str:
        """String, which expires: what a live worker serves."""
        return f"{self.prefix}worker:{_part(worker_id)}"


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:40]
