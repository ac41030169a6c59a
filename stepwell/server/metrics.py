"""The fleet's figures in Prometheus's format. All come from Redis, so any server gives the same."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stepwell_broker.history.state import read_backlog
from stepwell_broker.redis.store import Store
from stepwell_broker.registry import fleet
from stepwell_broker.registry.counters import BUCKET_NAMES, Series, read_counters
from stepwell_broker.schedules.records import longest_overdue
from stepwell_broker.tenants.totals import Tenant, get_tenant, read_tenants
from stepwell_broker.waits import pending
from stepwell_shared.money import MICROS_PER_DOLLAR
from stepwell_shared.records.outcomes import Status, moment

Counters = Mapping[Series, Counter[str]]

_CALL_LABELS = ("kind", "agent", "name")
_TOKEN_TYPES = ("input", "output", "cache_read", "cache_write")
_OF_A_TENANT: dict[str, tuple[str, Callable[[Tenant], float]]] = {
    "queued_runs": ("A tenant's queued runs.", lambda one: one.queued),
    "running_runs": ("Its running runs.", lambda one: one.running),
    "waiting_runs": ("Its waiting runs.", lambda one: one.waiting),
    "oldest_wait_seconds": ("How long its oldest has been queued.", lambda one: one.oldest_wait),
    "cost_usd": ("What its kept runs cost.", lambda one: one.cost_micros / MICROS_PER_DOLLAR),
}


class FleetCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        yield from _gauges(self._store)
        if names := [*dict.fromkeys(self._store.settings.server.metrics_tenants)]:
            found = {one.name: one for one in read_tenants(self._store, names)}
            yield from _of_tenants([found.get(one) or Tenant(name=one) for one in names], "tenant")
        counters = read_counters(self._store)

        def of(*kinds: str) -> Counters:
            return {one: counts for one, counts in counters.items() if one.kind in kinds}

        yield _ended_runs(of("run"))
        yield from _calls(of("model", "tool"))
        yield from _waits(of("wait"), of("pause"))


class TenantCollector(Collector):
    """For a token that is tied to a tenant. The fleet's counters count others' work too."""

    def __init__(self, store: Store, tenant: str) -> None:
        self._store, self._tenant = store, tenant

    def collect(self) -> Iterator[Metric]:
        store, tenant = self._store, self._tenant
        yield _runs(fleet.count_runs(store, tenant))
        yield from _approvals(store, tenant)
        yield from _of_tenants([get_tenant(store, tenant)])


def _of_tenants(tenants: Sequence[Tenant], *label: str) -> Iterator[Metric]:
    for name, (meaning, read) in _OF_A_TENANT.items():
        gauge = GaugeMetricFamily(f"stepwell_tenant_{name}", meaning, labels=label)
        for tenant in tenants:
            gauge.add_metric([tenant.name] if label else [], read(tenant))
        yield gauge


def _runs(counts: Mapping[Status, int]) -> Metric:
    return _gauge("runs", "Runs that Redis holds.", "status", counts.items())


def _approvals(store: Store, tenant: str | None) -> Sequence[Metric]:
    count, oldest = pending.count_pending(store, tenant), _longest_wait(store, tenant)
    return [
        GaugeMetricFamily("stepwell_pending_approvals", "Calls that wait for a person.", count),
        GaugeMetricFamily(
            "stepwell_oldest_approval_seconds", "How long the oldest has waited.", oldest
        ),
    ]


def _history(store: Store) -> Sequence[Metric]:
    """They have no samples while history is off."""
    backlog = read_backlog(store)
    trees, oldest = (backlog.trees, backlog.oldest_seconds) if backlog else (None, None)
    return [
        GaugeMetricFamily("stepwell_history_backlog", "Finished trees not in SQL yet.", trees),
        GaugeMetricFamily("stepwell_history_oldest_seconds", "How long the oldest waits.", oldest),
    ]


def _gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    gauge = GaugeMetricFamily(f"stepwell_{name}", meaning, labels=[label])
    for key, value in values:
        gauge.add_metric([key], value)
    return gauge


def _gauges(store: Store) -> Sequence[Metric]:
    queues, workers = fleet.queues(store), fleet.live_workers(store)
    depths = ((queue.name, queue.depth) for queue in queues)
    ages = ((queue.name, queue.oldest_seconds) for queue in queues)
    staff = ((queue.name, queue.workers) for queue in queues)
    totals = {
        "workers": ("Live workers.", len(workers)),
        "worker_slots": ("Steps that they can do at once.", sum(w.concurrency for w in workers)),
        "running_steps": ("Steps that workers hold.", fleet.count_running_steps(store)),
        "overdue_schedule_seconds": ("How long a tick has been due.", longest_overdue(store)),
    }
    return [
        _gauge("queue_depth", "Steps that are ready and unclaimed.", "queue", depths),
        _gauge("queue_oldest_step_seconds", "How long the oldest has waited.", "queue", ages),
        _gauge("queue_workers", "Live workers that serve the queue.", "queue", staff),
        _runs(fleet.count_runs(store)),
        *_approvals(store, None),
        *_history(store),
        *(GaugeMetricFamily(f"stepwell_{name}", *total) for name, total in totals.items()),
    ]


def _longest_wait(store: Store, tenant: str | None) -> float:
    for oldest in pending.list_pending(store, pending.Wanted(tenant=tenant), None, 1).items:
        return max(0, (moment(store.now()) - oldest.requested_at).total_seconds())
    return 0


def _ended_runs(counters: Counters) -> Metric:
    ended = CounterMetricFamily(
        "stepwell_runs_ended", "Runs that have ended.", labels=["agent", "status"]
    )
    for series, counts in counters.items():
        for status, count in sorted(counts.items()):
            ended.add_metric([series.agent, status], count)
    return ended


def _waits(of_tools: Counters, at_budgets: Counters) -> Sequence[Metric]:
    waits = CounterMetricFamily(
        "stepwell_waits", "What happened to tools' waits.", labels=["agent", "tool", "event"]
    )
    pauses = CounterMetricFamily(
        "stepwell_budget_pauses", "Times that a run paused at a spent budget.", labels=["agent"]
    )
    for series, counts in of_tools.items():
        for event, count in sorted(counts.items()):
            waits.add_metric([series.agent, series.subject, event], count)
    for series, counts in at_budgets.items():
        pauses.add_metric([series.agent], counts["started"])
    return waits, pauses


def _calls(counters: Counters) -> Sequence[Metric]:
    steps = CounterMetricFamily(
        "stepwell_steps", "Tries at a model or tool call.", labels=[*_CALL_LABELS, "status"]
    )
    durations = HistogramMetricFamily(
        "stepwell_step_duration_seconds", "From a call's start to its end.", labels=_CALL_LABELS
    )
    cost = CounterMetricFamily("stepwell_cost_usd", "What calls cost.", labels=_CALL_LABELS)
    tokens = CounterMetricFamily(
        "stepwell_tokens", "Tokens of model calls.", labels=["agent", "model", "type"]
    )
    bounds = [floatToGoString(float(name) / 1000) for name in BUCKET_NAMES]  # type: ignore[no-untyped-call]
    for series, counts in counters.items():
        by_status, by_bucket = Counter[str](), Counter[str]()
        for measure, count in counts.items():
            status, is_a_count_of_calls, bucket = measure.partition("/")
            if is_a_count_of_calls:
                by_status[status] += count
                by_bucket[bucket] += count
        for status, count in sorted(by_status.items()):
            steps.add_metric([*series, status], count)
        so_far = accumulate(by_bucket[name] for name in BUCKET_NAMES)
        durations.add_metric(series, list(zip(bounds, so_far, strict=True)), counts["ms"] / 1000)
        cost.add_metric(series, counts["cost"] / MICROS_PER_DOLLAR)
        for type in _TOKEN_TYPES if series.kind == "model" else ():
            tokens.add_metric([series.agent, series.subject, type], counts[f"{type}_tokens"])
    return steps, durations, tokens, cost
