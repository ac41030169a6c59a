"""Prometheus metrics, checked against what the runs themselves record."""

import re
from collections import Counter
from functools import partial

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stepwell import Limits
from tests.server.agents import refund_of
from tests.server.deployment import by
from tests.support.agents import call, plan
from tests.support.fleet import REPOSITORY
from tests.support.waiting import PATIENCE, wait_for

CAPPED = {"limits": {"max_cost_micros": 1_000_000}}


class Scrape:
    def __init__(self, api):
        reply = api.get("/metrics", headers=by("prometheus"))
        assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.text = reply.text
        self.families = list(text_string_to_metric_families(reply.text))

    def __call__(self, metric, /, **labels):
        return sum(
            sample.value
            for family in self.families
            for sample in family.samples
            if sample.name == f"stepwell_{metric}" and labels.items() <= sample.labels.items()
        )


def growth_since(before, api):
    after = Scrape(api)
    return lambda metric, /, **labels: after(metric, **labels) - before(metric, **labels)


def test_counters_equal_the_sums_over_runs(api):
    before = Scrape(api)
    calls = plan([call("echo", text="a"), call("echo", text="b", fail=True)])
    limits = Limits(**CAPPED["limits"])
    runs = api.fleet.client.submit_many("metered", [calls] * 10, limits=limits)
    outcomes = [run.result(PATIENCE) for run in runs]
    api.finished("broken")
    grew = growth_since(before, api)

    assert grew("runs_ended_total", agent="metered", status="succeeded") == 10
    assert grew("runs_ended_total", agent="broken", status="failed") == 1
    assert grew("steps_total", kind="model", name="lab/model-1", status="ok") == 20
    assert grew("steps_total", kind="model", agent="broken", status="error") == 1
    assert [grew("steps_total", name="echo", status=one) for one in ("ok", "error")] == [10, 10]
    assert grew("cost_usd_total") * 1e6 == pytest.approx(sum(one.cost_micros for one in outcomes))
    for type, each in {"input": 100, "output": 20, "cache_read": 7, "cache_write": 3}.items():
        assert grew("tokens_total", agent="metered", model="lab/model-1", type=type) == 20 * each

    steps = [step for run in runs for step in run.inspect().steps]
    took = [(step.ended_at - step.started_at).total_seconds() for step in steps]
    assert grew("step_duration_seconds_count", agent="metered") == 40
    assert grew("step_duration_seconds_sum", agent="metered") == pytest.approx(sum(took))
    for bound in ("0.01", "0.025", "1.0", "+Inf"):
        within = sum(seconds <= float(bound) for seconds in took)
        assert grew("step_duration_seconds_bucket", agent="metered", le=bound) == within


def test_a_call_that_is_cancelled_counts_with_the_ceiling_that_it_is_charged(api):
    before = Scrape(api)
    run = api.submit("clerk", plan(call("costly", name="counted as cancelled")), **CAPPED)
    api.fleet.wait_for_entries("costly", run)
    assert Scrape(api)("running_steps") == 1
    run.cancel()
    assert api.outcome(run)["cost_micros"] == 250_000
    api.fleet.release("counted as cancelled")
    grew = growth_since(before, api)
    assert grew("steps_total", name="costly", status="cancelled") == 1
    assert grew("cost_usd_total", name="costly") == pytest.approx(0.25)


def test_a_delegates_calls_are_counted_once(api):
    before = Scrape(api)
    api.finished("manager", plan(call("agent_clerk", prompt="go")))
    grew = growth_since(before, api)
    assert (grew("steps_total", agent="manager"), grew("steps_total", agent="clerk")) == (2, 1)
    assert grew("runs_ended_total") == 2


def test_names_that_a_model_makes_up_become_no_series(api):
    run = api.finished("clerk", plan(call("made_up_tool")))
    assert Counter(step.name for step in run.inspect().steps)["made_up_tool"] == 1
    assert "made_up_tool" not in Scrape(api).text


def test_a_counter_that_would_overflow_does_not_break_the_commit(api):
    store = api.fleet.store
    store.call("HSET", store.keys.counters, "input_tokens model veteran scripted", 2**63 - 1)
    assert api.outcome(api.submit("veteran"))["status"] == "succeeded"
    tokens = partial(Scrape(api), "tokens_total", agent="veteran")
    assert (tokens(type="input"), tokens(type="output")) == (pytest.approx(2**63), 1)


def test_an_autoscaler_sees_the_depth_and_age_of_a_queue_with_no_worker(api):
    runs = [api.submit("clerk", plan(call("elsewhere"))) for _ in range(3)]
    wait_for(lambda: Scrape(api)("queue_depth", queue="unserved") == 3, "the steps to queue")
    first = Scrape(api)
    assert [first("queue_workers", queue=name) for name in ("unserved", "stepwell")] == [0, 1]
    assert (first("workers"), first("worker_slots")) == (1, 16)
    age = first("queue_oldest_step_seconds", queue="unserved")
    wait_for(lambda: Scrape(api)("queue_oldest_step_seconds", queue="unserved") > age, "it to age")
    for run in runs:
        run.cancel()
    last = Scrape(api)
    assert last("queue_depth") == last("queue_oldest_step_seconds") == 0


def test_the_docs_name_exactly_the_metrics_that_are_served(api):
    page = (REPOSITORY / "docs/operations/metrics.md").read_text()
    unasked, _, _ = page.partition("| Metric, with the label `tenant` |")
    documented = re.findall(r"^\| `(stepwell_\w+)`", unasked, re.M)
    assert set(documented) == set(re.findall(r"^# TYPE (\w+)", Scrape(api).text, re.M))


def test_pending_approvals_and_waiting_runs_are_gauged(api):
    run, approval = api.waiting("clerk", refund_of(80))
    scrape = Scrape(api)
    assert scrape("pending_approvals") == scrape("runs", status="waiting") == 1
    wait_for(lambda: Scrape(api)("oldest_approval_seconds") > 0, "the approval to age")
    api.post(f"/v1/approvals/{approval}/reject")
    api.outcome(run)
    scrape = Scrape(api)
    assert scrape("pending_approvals") == scrape("oldest_approval_seconds") == 0
