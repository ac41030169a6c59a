"""Run by the first release: leaves runs in every state, kills the worker, and says what it left."""

import json
import sys
import time
from pathlib import Path

import psutil
from agents.shop import LEDGER

import stepwell
from stepwell import Client
from stepwell.celery import app

BACKLOG = 50
client, runs = Client(), {}


def wait_for(condition):
    give_up_at = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"gave up after {list(runs)[-1]!r}"
        time.sleep(0.02)
    return value


def submit(name, *plan, agent="clerk", budget="wide", **options):
    options |= {"user_id": "ana", "headers": {"token": "a secret of the submit"}}
    runs[name] = client.submit(agent, json.dumps([name, *plan]), budgets=[budget], **options)
    return runs[name]


def reach(what, name, *plan, **options):
    """Submit, and wait until the worker is doing `what`."""
    run = submit(name, *plan, **options)
    wait_for(lambda: LEDGER.exists() and json.dumps([name, what, "first"]) in LEDGER.read_text())
    return run


def pending(run):
    return wait_for(lambda: list(client.approvals.list(run_id=run.id)))[0]


def until(run, event_type):
    next(event for event in run.events(timeout=120) if event.type == event_type)
    return run


def waits(run):
    wait_for(lambda: run.status() == "waiting")


def end_runs_in_every_status():
    submit("succeeded", "write", ["write"], session_id="chat", idempotency_key="ticket").result(120)
    submit("stopped", "last_write").result(120)
    submit("blocked", "write", permissions=["model:scripted"]).result(120)
    submit("outcome_unknown", "broken_write").result(120)
    pending(cancelled := submit("cancelled", "refund"))
    cancelled.cancel()
    cancelled.result(120)
    reach("hook", "in its hook", agent="observed")


def leave_runs_under_way():
    reach("think", "in a model call", "write", "think")
    reach("slow_read", "in a read", "write", "slow_read")
    reach("slow_write", "in a write", "slow_write")
    reach("slow_write", "in a write, to be asked about", "slow_write", agent="careful")
    reach("slow_idempotent", "in an idempotent write", "slow_idempotent")
    reach("slow_write", "cancelled in a write", "slow_write").cancel()
    until(submit("in a provider's call", agent="limited"), "model.started")
    until(submit("for another queue", "gpu_write"), "model.completed")


def leave_runs_waiting():
    pending(submit("for approval", "write", "refund", session_id="chat"))
    submit("a later turn", "write", session_id="chat")
    pending(submit("approved", "refund"))
    pending(submit("in doubt", "broken_write", agent="careful"))
    reach("think", "for a child", ["write", "think"])
    reach("slow_write", "for a child in a write", ["slow_write"])
    pending(submit("for a grandchild's approval", [["refund"]]))
    for budget in ("raised", "spent"):
        reach("slow_dear_write", f"holding the {budget} budget", "slow_dear_write", budget=budget)
        waits(submit(f"for the {budget} budget", "dear_write", budget=budget))
    submit("for a permit", agent="limited")
    # Last, since these waits end by themselves. The first opens the model's breaker.
    submit("failed", agent="unlucky").result(120)
    waits(submit("for a breaker", agent="unlucky"))
    waits(reach("overload", "for a retry", "write", "overload"))


def leave_work_queued():
    client.approvals.approve(pending(runs["approved"]).id, actor="ana")
    for number in range(BACKLOG):
        submit(f"queued {number}", "write")
    app.send_task("stepwell.submit", ["clerk", json.dumps(["a task"])], {"user_id": "bo"})


def main(worker):
    for name, limit in {"wide": 100_000, "raised": 1000, "spent": 1000}.items():
        client.budgets.set(name, limit)
    end_runs_in_every_status()
    leave_runs_under_way()
    leave_runs_waiting()
    worker.kill()
    wait_for(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    leave_work_queued()
    left = {name: [run.id, run.status()] for name, run in runs.items()}
    Path("left.json").write_text(json.dumps({"code": stepwell.__file__, "runs": left}))


if __name__ == "__main__":
    main(psutil.Process(int(sys.argv[1])))
