"""One trial: a producer, an approver and the monkey at once, and then the audit."""

import os
import re
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

from stepwell import Client, Limits, StepwellError
from stepwell_broker.history.state import database_for
from stepwell_broker.registry.fleet import count_runs
from stepwell_shared.records.outcomes import FINAL_STATUSES
from tests.chaos import agents
from tests.chaos.audit import audit, audit_ticks
from tests.chaos.history import audit_history, wait_until_moved
from tests.chaos.hostile import replacements, wrongful_replacements
from tests.chaos.jobs import PAUSING, ROOMY, SCHEDULE, Job, endless_jobs
from tests.chaos.monkey import FAULTS, Monkey
from tests.chaos.tenants import Census, audit_limits, set_entries
from tests.chaos.world import Effects, Models
from tests.support.fleet import Fleet
from tests.support.postgres_server import PostgresServer
from tests.support.provider_server import ProviderServer
from tests.support.redis_server import RedisServer
from tests.support.replicated_redis import ReplicatedRedis

# With no run ending for this many seconds, the rest count as stuck.
STUCK_AFTER = 90
# Runs leave Redis while the producer still reads, cancels and resumes them.
SETTINGS = """
history_url = "{history_url}"
hot_retention = 1

[providers.local]
api = "openai-chat"
base_url = "{url}"
max_concurrency = {slots}
prices.a = {{ input = 1, output = 1 }}
prices.b = {{ input = 1, output = 1 }}
"""


@dataclass(frozen=True)
class Options:
    """`calm` is the mean pause between faults. `window` caps live runs, `burst` a tick's.

    The faults are repeated to the end, unless `once` is set.
    """

    runs: int = 10_000
    seed: int = 1
    workers: int = 3
    concurrency: int = 24
    window: int = 200
    burst: int = 50
    lease: float = 3
    calm: float = 1.5
    faults: tuple[str, ...] = FAULTS
    once: bool = False
    fenced: bool = True
    limited: bool = True
    replicated: bool = False
    waits_for_replicas: bool = True


@dataclass(frozen=True)
class Findings:
    broken: list[str]
    endings: Counter
    faults: Counter
    effects: Counter
    most_at_once: Counter
    provider_errors: int
    seconds: float


def weather(folder, options, progress=lambda submitted: None, tamper=lambda *found: None):
    """`tamper` may do harm just before the audit, to see whether that is found."""
    with ExitStack() as stack:
        kind = ReplicatedRedis if options.replicated else RedisServer
        redis = stack.enter_context(kind(folder, "--appendfsync", "always"))
        provider = stack.enter_context(ProviderServer())
        effects = stack.enter_context(Effects(options.lease))
        database = stack.enter_context(PostgresServer())
        history_url = f"postgresql://test@127.0.0.1:{database.port}/postgres"
        models = Models(options.seed)
        provider.script("a", models)
        provider.script("b", models)
        slots = 2 * options.concurrency
        settings = SETTINGS.format(history_url=history_url, url=provider.url, slots=slots)
        if not options.waits_for_replicas:
            # By the variable, which the producer's client reads too.
            stack.enter_context(patch.dict(os.environ, STEPWELL_REPLICAS="0"))
            settings = f"replicas = 0\n{settings}"
        timing = {"lease": options.lease, "resend_grace": 0.5, "retry_delay": 0.02}
        timing["breaker_cooldown"] = 1
        env = {agents.WORLD_PORT: str(effects.port), agents.UNFENCED: "" if options.fenced else "1"}
        env[agents.UNLIMITED] = "" if options.limited else "1"
        fleet = Fleet(folder, redis, agents.__name__, settings, timing, env)
        fleet.client.close()
        fleet.client = Client(redis.url, namespace=fleet.namespace, history_url=history_url)
        database_for(fleet.store.settings).migrate()
        stack.enter_context(fleet).start_workers(options.workers, concurrency=options.concurrency)

        set_entries(fleet.client, options.limited)
        monkey, census = Monkey(fleet, database, effects, options), Census(fleet.store)
        producer, began = _Producer(fleet, options, monkey), time.monotonic()

        def after_a_burst(submitted):
            models.may_answer.set()
            progress(submitted)

        # Without limits, the first burst must overlap, however slowly it is submitted.
        if options.limited:
            models.may_answer.set()
        with ThreadPoolExecutor(2) as threads:
            harming, counting = threads.submit(monkey.run), threads.submit(census.run)
            try:
                is_drained = producer.run(harming, after_a_burst)
            finally:
                monkey.stop()
                census.stop()
        harming.result()
        counting.result()
        if is_drained:
            with suppress(AssertionError):
                fleet.wait_until_at_rest()
                wait_until_moved(fleet)
        seconds = time.monotonic() - began
        tamper(fleet, database, [*producer.jobs.values()])

        broken, endings = audit(fleet, producer.jobs.values(), effects, models)
        broken += audit_ticks(fleet, producer.ticks)
        broken += audit_limits(most_at_once := census.most + effects.most_at_once)
        broken += audit_history(fleet, database, producer.jobs.values())
        broken += [f"a worker exited:\n{one.log[-2000:]}" for one in monkey.unexpected_exits()]
        broken += wrongful_replacements(logs := fleet.logs)
        faults = monkey.done + Counter(
            {"worker replaced by its supervisor": len(replacements(logs))}
        )
        made = Counter(kind for (kind, _), keys in effects.seen.items() for _ in keys)
        return Findings(broken, endings, faults, made, most_at_once, models.errors, seconds)


class _Producer:
    """Submits, cancels and decides, and notes what it was told.

    On one Redis it has no handling of outages beyond the client's own. A failover can outlast that,
    so there it repeats what got UNAVAILABLE, as the docs say to. So it does for the database.
    """

    def __init__(self, fleet, options, monkey):
        self.jobs = {}
        self._fleet, self._options, self._monkey = fleet, options, monkey
        self._unsubmitted = endless_jobs(options.seed)
        self._recent = deque()
        self._unnotified, self._pausing, self._workflows = deque(), [], []
        # The runs that the schedule was seen to start, by their tick.
        self.ticks = defaultdict(set)
        self._harming, self._faults_met = None, 0

    def run(self, harming, progress):
        """Return whether every run ended. If the monkey fails, so does this."""
        self._harming = harming
        news, heard_at, schedules = None, time.monotonic(), self._fleet.client.schedules
        self._retrying(self._set_the_schedule)
        while True:
            is_calm = harming.done()
            self._repeat_what_may_be_lost()
            counts = self._retrying(count_runs, self._fleet.store)
            live = counts["queued"] + counts["running"] + counts["waiting"]
            live = live or len(self._workflows)
            # A short trial goes on until it has met every kind of fault.
            wanted = max(self._options.runs - len(self.jobs), not self._monkey.has_done_all())
            if not wanted and not self._retrying(self._note_ticks).paused:
                self._retrying(schedules.pause, SCHEDULE)
                continue
            if not live and not wanted:
                if is_calm:
                    return True
                # A fault that is under way may yet bring runs back, which then need this loop.
                self._monkey.stop()
            # The schedule's runs change the counts even if all others are stuck.
            if (latest := len(self.jobs) if wanted else counts) != news:
                news, heard_at = latest, time.monotonic()
            # Only on fresh counts: in a string of outages, one turn of this loop can take as long.
            elif live and time.monotonic() - heard_at > STUCK_AFTER:
                return False
            room = min(wanted, self._options.window - live, self._options.burst)
            self._submit_all([next(self._unsubmitted) for _ in range(room)])
            while self._monkey.hostile_jobs:
                self._submit_all([self._monkey.hostile_jobs.popleft()])
            self._retrying(self._decide)
            self._settle_waits()
            self._resume_workflows()
            self._retrying(self._note_ticks)
            self._retrying(self._watch)
            progress(len(self.jobs))
            time.sleep(0.1)

    def _repeat_what_may_be_lost(self):
        """With no waits, a failover can undo a notification or a raise, and its run waits on."""
        earlier, self._faults_met = self._faults_met, self._monkey.done.total()
        if self._faults_met != earlier and not self._options.waits_for_replicas:
            self._unnotified = deque(job for job in self.jobs.values() if job.kind == "wait")
            self._pausing = [job for job in self.jobs.values() if job.limit == PAUSING]

    def _retrying(self, action, *arguments):
        give_up_at = time.monotonic() + STUCK_AFTER
        while True:
            if self._harming.done():
                self._harming.result()
            try:
                return action(*arguments)
            except StepwellError as error:
                may_repeat = self._options.replicated or "history database" in error.message
                if not may_repeat or time.monotonic() > give_up_at:
                    raise
                # With no waits a failover loses things, which is for the audit to find.
                if error.code == "NOT_FOUND" and not self._options.waits_for_replicas:
                    return None
                if error.code != "UNAVAILABLE":
                    raise

    def _each(self, action, items):
        """One caller, who waits for the replicas each time, could not keep the workers busy."""
        with ThreadPoolExecutor(16 if self._options.replicated else 1) as threads:
            list(threads.map(action, items))

    def _submit_all(self, jobs):
        in_order = defaultdict(list)
        for job in jobs:
            in_order[job.tenant, job.session or job.name].append(job)
        submit = partial(self._retrying, self._submit)
        self._each(lambda turns: list(map(submit, turns)), in_order.values())
        for job in jobs:
            self.jobs[job.name] = job
            self._recent.append(job)
            if job.kind == "wait":
                self._unnotified.append(job)
            if job.kind == "workflow":
                self._workflows.append(job)
            if job.limit == PAUSING:
                self._pausing.append(job)
            # Late enough to find a run anywhere in its course.
            if len(self._recent) > self._options.window / 2:
                earlier = self._recent.popleft()
                if earlier.is_cancelled:
                    self._retrying(earlier.run.cancel)
            if job.kind == "handoff":
                self._retrying(self._steer, job)

    def _steer(self, job):
        try:
            job.run.steer("Hurry up.")
        except StepwellError as error:
            if error.code != "CONFLICT":
                raise
        else:
            job.is_steered = True

    def _submit(self, job):
        options = {"session_id": job.session, "budgets": [job.budget], "batch": job.batch}
        options |= {"tenant": job.tenant, "priority": job.priority, "tags": {"job": job.name}}
        options["files"] = job.file and [job.file]
        if self._options.replicated:
            options["idempotency_key"] = job.name
        when_spent = "wait" if job.limit == PAUSING else "block"
        while job.run is None:
            self._fleet.client.budgets.set(job.budget, job.limit, when_spent=when_spent)
            try:
                job.run = self._fleet.submit(job.agent, job.input, **options)
            except StepwellError as error:
                # With no waits, a failover can lose the budget that was just set.
                if error.code != "NOT_FOUND" or self._options.waits_for_replicas:
                    raise

    def _decide(self):
        pending = list(self._fleet.client.approvals.list())
        self._each(partial(self._retrying, self._decide_one), pending)

    def _decide_one(self, approval):
        approvals = self._fleet.client.approvals
        job = self.jobs[(approval.question or approval.input["job"]).partition(".")[0]]
        decide = approvals.approve if job.is_approved else approvals.reject
        if approval.question:
            decide = partial(approvals.answer, answer=job.name)
        try:
            decision = decide(approval.id, actor="ben" if approval.votes else "ana")
        except StepwellError as error:
            # Its run has ended meanwhile.
            if "withdrawn" not in error.message and not self._was_ours(error):
                raise
        else:
            job.decisions += [] if decision.votes_missing else [decision]

    def _set_the_schedule(self):
        input = Job(SCHEDULE, "scheduled", SCHEDULE).input
        limits = Limits(max_cost_micros=ROOMY)
        schedules = self._fleet.client.schedules
        schedules.set(SCHEDULE, "clerk", input, every=1, overlap="allow", limits=limits)

    def _note_ticks(self):
        schedule = self._fleet.client.schedules.get(SCHEDULE)
        for run in schedule.last_runs:
            self.ticks[run.at].add(run.id)
        return schedule

    def _settle_waits(self):
        """Half of what is due at each turn, so that some come before their wait and some after."""
        due = [self._unnotified.popleft() for _ in range((len(self._unnotified) + 1) // 2)]
        self._each(partial(self._retrying, self._notify), due)
        self._pausing = [job for job in self._pausing if not self._retrying(self._pay_up, job)]

    def _resume_workflows(self):
        watched, self._workflows = self._workflows, []
        self._each(partial(self._retrying, self._resume), watched)

    def _resume(self, job):
        try:
            outcome = job.run.result(timeout=0)
        except TimeoutError:
            self._workflows.append(job)
            return
        if outcome.status == "failed":
            job.resumed, job.run, job.seen = job.run, job.run.resume(), None

    def _notify(self, job):
        notify = partial(self._fleet.client.notify, f"export:{job.name}")
        notify("for another", idempotency_key="done", tenant="stranger")
        # The first doesn't fit, and must be used up without ending the wait.
        for data in (0, "done"):
            notify(data, idempotency_key=str(data), tenant=job.tenant)

    def _pay_up(self, job):
        budgets = self._fleet.client.budgets
        if budgets.get(job.budget).waiting or job.run.status() in FINAL_STATUSES:
            return budgets.set(job.budget, ROOMY)
        return None

    def _was_ours(self, error):
        return self._options.replicated and re.search("'(ana|ben)'", error.message)

    def _watch(self):
        """Read some outcomes as soon as they show, which is when a failover could undo them."""
        for job in list(self._recent)[::10]:
            with suppress(TimeoutError):
                job.seen = job.seen or job.run.result(timeout=0)
