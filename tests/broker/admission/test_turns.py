"""Who gets the next free slot, or a provider's next permit."""

import random
from collections import Counter

import pytest

from stepwell_broker.dispatcher.loop import Dispatcher
from stepwell_broker.queue.records import step_record
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Ancestor, Rules, Run, RunSpec, Step, StepKind
from stepwell_shared.settings import Provider
from tests.support.desk import answer, go_on, opening
from tests.support.keyspace import OTHER, RUN, THIRD, Scores, record

CROWD = 100


def ids(runs):
    return [run.id for run in runs]


def test_with_no_labels_runs_start_in_the_order_of_their_submit(desk):
    runs = [*desk.submit(), *desk.submit(), *desk.submit()]
    assert ids(desk.specs(3)) == ids(runs)
    runs = desk.submit(300)
    assert ids(desk.specs(301)) == ids(runs)
    assert desk.leftovers() == []


@pytest.mark.parametrize("big", [{"tenant": "big"}, {"tenant": "a:b \u00e9"}, {}])
@pytest.mark.parametrize("small", ["a:b \u00e9", "zz", None])
def test_each_step_of_a_single_run_gets_the_next_free_slot_behind_a_backlog(desk, big, small):
    desk.submit(50, **big)
    desk.claims(3)
    [run] = desk.submit(tenant=small)
    for _ in range(8):
        lease = desk.claim()
        assert lease.run.spec.id == run.id
        go_on(lease)


def test_a_run_that_never_pauses_does_not_starve_a_backlog(desk):
    desk.submit(50, tenant="big")
    desk.claim()
    desk.submit(tenant="busy")
    served = Counter()
    for _ in range(60):
        lease = desk.claim()
        served[lease.run.spec.tenant] += 1
        (go_on if lease.run.spec.tenant == "busy" else answer)(lease)
    assert served["big"] >= 3


def test_tenants_share_by_weight_whatever_their_priority_and_their_number_of_batches(desk):
    desk.set_entry("heavy", weight=3)
    desk.set_entry("light", weight=0.5)
    desk.submit(100, tenant="heavy", priority="low")
    desk.submit(100, tenant="light", priority="high")
    for _ in range(10):
        desk.submit(10, tenant="plain")
    served = Counter(spec.tenant for spec in desk.specs(90))
    assert served == pytest.approx({"heavy": 60, "plain": 20, "light": 10}, abs=1)


def test_a_tenant_s_batches_take_turns_with_each_other_and_with_its_single_runs(desk):
    desk.submit(40, tenant="acme")
    for _ in range(2):
        desk.submit(20, tenant="acme", batch="named")
    for _ in range(20):
        desk.submit(tenant="acme")
    served = Counter(spec.batch or bool(spec.bulk) for spec in desk.specs(30))
    assert served == {True: 10, "named": 10, False: 10}


def test_priority_orders_a_tenant_s_work(desk):
    for priority in ("low", "normal", "high"):
        desk.submit(5, priority=priority)
    assert [spec.priority for spec in desk.specs(15)] == ["high"] * 5 + ["normal"] * 5 + ["low"] * 5


@pytest.mark.parametrize(
    ("priorities", "starts"),
    [
        (["high", "low"], [272, 17]),
        (["normal", "low"], [272, 17]),
        (["high", "normal", "low"], [272, 16, 1]),
    ],
)
def test_the_next_lower_priority_gets_one_start_in_seventeen(desk, priorities, starts):
    for priority in priorities:
        desk.submit(300, priority=priority)
    served = Counter(spec.priority for spec in desk.specs(17 * 17))
    assert served == dict(zip(priorities, starts, strict=True))


@pytest.mark.parametrize("label", ["tenant", "batch"])
def test_in_a_crowd_a_young_run_does_not_wait_a_round_for_each_step(desk, label):
    for number in range(CROWD):
        desk.submit(2, **{label: f"n{number}"})
    lease = desk.claim()
    first, steps = lease.run.spec.id, 0
    while lease.run.spec.id == first:
        go_on(lease)
        lease, steps = desk.claim(), steps + 1
    assert steps == 17


def test_whatever_is_cancelled_leaves_the_line_and_the_rest_all_start(desk):
    chance, runs = random.Random(1), []
    for number in range(2 * CROWD):
        labels = {"tenant": f"t{number % CROWD}", "priority": chance.choice(["low", "high"])}
        runs += desk.submit(chance.randint(1, 2), **labels)
    runs += [run for _ in range(CROWD) for run in desk.submit(2, tenant="t0")]
    for lease in desk.claims(20):
        go_on(lease)
    cancelled = {run.id for run in runs if chance.random() < 0.5 and run.cancel()}
    started = [one.run.spec.id for one in desk.claims() if one.step.kind == StepKind.MODEL]
    assert sorted(started) == sorted({*ids(runs)} - cancelled)
    assert desk.leftovers() == []


def test_a_workflow_with_all_below_it_is_a_group_unless_it_is_in_a_batch():
    def group(run):
        return step_record(run, Step(StepKind.TOOL)).partition("\t")[2]

    above = (Ancestor(RUN, "payroll", is_workflow=True), Ancestor(OTHER, "inner", is_workflow=True))
    branch = Run(RunSpec(RUN, "payroll"), Rules(), branch="t0_1")
    assert group(Run(RunSpec(THIRD, "clerk", ancestors=above))) == group(branch) != ""
    assert group(Run(RunSpec(THIRD, "clerk", ancestors=(Ancestor(RUN, "lead"),)))) == ""
    in_a_batch = Run(RunSpec(RUN, "payroll", batch="b"), Rules(), branch="t0_1")
    assert group(in_a_batch) == group(Run(RunSpec(OTHER, "clerk", batch="b"))) != group(branch)


def test_a_provider_s_permits_go_in_the_same_turns(desk):
    provider = Provider(api="openai-chat", max_concurrency=1)

    def begin_or_wait(lease):
        lease.require_permit("openai", "big", provider)
        if refusal := lease.begin(*opening(lease), f.ModelStarted("m1", "big", 0)):
            lease.finish(f.Deferred("m1", 0, refusal.waitlist, waits_for="a permit"))
        return not refusal

    desk.set_entry("heavy", weight=3)
    desk.submit(40, tenant="light")
    [holder] = filter(begin_or_wait, desk.claims())
    desk.submit(40, tenant="heavy")
    desk.submit(2, tenant="heavy", priority="high")
    assert not any([*map(begin_or_wait, desk.claims())])

    served = []
    for _ in range(40):
        with holder.permit:
            pass
        answer(holder)
        [holder] = filter(begin_or_wait, desk.claims())
        served.append(holder.run.spec)
    assert Counter(spec.tenant for spec in served) == pytest.approx(
        {"heavy": 30, "light": 10}, abs=1
    )
    assert [spec.priority for spec in served if spec.tenant == "heavy"][:3] == [
        "high",
        "high",
        "normal",
    ]


def test_the_new_runs_that_format_1_published_are_taken_into_the_line(desk):
    steps = [f"{run}:m1" for run in (THIRD, RUN, OTHER)]
    desk.space.seed(
        {f"run:{run}": {"step:m1": record(run, "stepwell:1")} for run in (RUN, OTHER, THIRD)}
        | {"lane:stepwell:1": Scores({step: at for at, step in enumerate(steps)})}
        | {"lanes": Scores({"stepwell:1": 0}), "celery:stepwell:1": ["{}"] * 3}
    )
    Dispatcher(desk.store).sweep()
    assert [desk.space.take() for _ in range(4)] == [*steps, None]
    assert not [key for key in desk.space.read() if key.endswith("stepwell:1")]
