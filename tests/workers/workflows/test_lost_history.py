"""A failover that takes back a workflow's history while a step reads it."""

from functools import partial
from types import SimpleNamespace

import pytest

from stepwell import Flow, define_workflow
from stepwell_broker.leases.lease import LeaseLost
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.branches import read_flow_news
from stepwell_shared import ids
from stepwell_shared.machine.state import Run, RunSpec, Workflow
from stepwell_shared.settings import Settings
from stepwell_workers.steps.workflow.step import do_flow_step
from stepwell_workers.workflows.cache import WorkflowCache


@define_workflow
async def idle(name: str, flow: Flow) -> None:
    """Sleep."""
    await flow.sleep(60)


def test_a_step_whose_history_is_gone_leaves_no_replay_for_the_next(redis_server):
    spec, cache = RunSpec(ids.new_run_id(), "idle"), WorkflowCache()
    resumed = Run(spec, has_input=True, workflow=Workflow(read=12, fed=5, has_more=True))
    store = Store(Settings(), redis_server.url)
    lease = SimpleNamespace(run=resumed, name="f2", news=partial(read_flow_news, store, spec.id))
    work = SimpleNamespace(lease=lease, spec=spec, store=store, agent=idle)

    with pytest.raises(LeaseLost):
        do_flow_step(work, cache)

    assert cache.take(spec.id) is None
    store.close()
