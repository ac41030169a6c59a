"""Whether a workflow's cost grows with its calls, and no faster."""

from benchmarks.deployment import Deployment, deployment
from benchmarks.findings import Finding, at_most
from benchmarks.plan import Plan
from benchmarks.stand_in import StandIn
from benchmarks.step_costs import cpu_ms
from benchmarks.workload import BenchmarkError, new_jobs

_PATIENCE = 1200
_SHAPES = {"side by side": True, "in sequence": False}


def _count_to(stepwell: Deployment, calls: int, side_by_side: bool) -> tuple[float, float]:
    """Return the CPU in ms, and the bytes that Redis logs, for each call."""
    cpu, logged = cpu_ms(stepwell), stepwell.logged_bytes()
    run = stepwell.client.submit("counting", {"calls": calls, "side_by_side": side_by_side})
    if (outcome := run.result(_PATIENCE)).output != calls:
        raise BenchmarkError(f"The workflow did not count to {calls}: {outcome}")
    return (cpu_ms(stepwell) - cpu) / calls, (stepwell.logged_bytes() - logged) / calls


def workflows(model: StandIn, plan: Plan) -> list[Finding]:
    few, many, findings = plan.sized(500), plan.sized(5000), []
    with deployment(model) as stepwell:
        stepwell.start_workers(slots=plan.slots)
        for shape, side_by_side in _SHAPES.items():
            _count_to(stepwell, few, side_by_side)
            small, large = (_count_to(stepwell, calls, side_by_side) for calls in (few, many))
            of = f"a call in a workflow of {many:,} {shape}, against {few:,}"
            cpu, logged = f"{large[0]:.2f} ms against {small[0]:.2f} ms", f"{large[1]:,.0f} B"
            findings += [
                Finding(f"CPU for {of}", large[0] / small[0], "x", at_most(1.5), cpu),
                Finding(f"Bytes logged for {of}", large[1] / small[1], "x", at_most(1.15), logged),
            ]
        jobs, before = new_jobs(few, tool_calls=0), stepwell.stored_bytes()
        run = stepwell.client.submit("delegating", {"prompts": [job.prompt for job in jobs]})
        if run.result(_PATIENCE).output != [job.answer for job in jobs]:
            raise BenchmarkError(f"The workflow's children gave wrong answers: {run.result()}")
        size = (stepwell.stored_bytes() - before) / few
    label = "Redis memory for a workflow's finished child of one model call"
    return [*findings, Finding(label, size, "B", at_most(10_000))]
