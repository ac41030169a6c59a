"""Counters for the whole fleet. They are written by the commit of what they count, so exactly once.

They are fields of one hash: "measure kind agent subject". A call adds one to the measure
"status/bucket", which serves both the count by status and the histogram of durations.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from stepwell_broker.redis.batch import Write
from stepwell_broker.redis.slices import scan_hash
from stepwell_broker.redis.store import Store
from stepwell_shared.machine.state import Run

BUCKETS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 300_000)
BUCKET_NAMES = (*map(str, BUCKETS_MS), "inf")
_CALL_ENDS = {"model.completed": "model", "model.failed": "model", "tool.completed": "tool"}


class Series(NamedTuple):
    """`kind` is "model", "tool", "wait", "pause" or "run". `subject` is the model or the tool."""

    kind: str
    agent: str
    subject: str


class Count(Write, frozen=True, tag="count"):
    """Add to some measures of a series."""

    series: str
    amounts: dict[str, str]


def count_for(before: Run, event: str, data: dict[str, Any], now: int) -> Count | None:
    if event == "run.completed":
        return Count(f"run {before.spec.agent} ", {data["status"]: "1"})
    if event in ("wait.started", "wait.refused", "wait.completed"):
        measure = data.get("status", event.removeprefix("wait."))
        return Count(f"wait {before.current_agent} {data['tool']}", {measure: "1"})
    if event == "run.paused":
        return Count(f"pause {before.spec.agent} ", {"started": "1"})
    kind = _CALL_ENDS.get(event)
    step = before.steps.get(data["step"]) if kind else None
    # A call that never started may bear any name that a model made up.
    if kind is None or step is None or not step.started:
        return None
    took = max(0, now - (step.began or now))
    status = data.get("status", "error" if event == "model.failed" else "ok")
    if data.get("reason") == "cancelled":
        status = "cancelled"
    counts = {
        f"{status}/{BUCKET_NAMES[bisect_left(BUCKETS_MS, took)]}": 1,
        "ms": took,
        "cost": data["cost_micros"],
        **data.get("usage", {}),
    }
    series = f"{kind} {before.current_agent} {data[kind]}"
    return Count(series, {measure: str(amount) for measure, amount in counts.items() if amount})


def read_counters(store: Store) -> dict[Series, Counter[str]]:
    found: dict[Series, Counter[str]] = defaultdict(Counter)
    for field, amount in scan_hash(store, store.keys.counters).items():
        measure, *series = field.split(" ", 3)
        found[Series(*series)][measure] = int(amount)
    return dict(sorted(found.items()))
