"""Workers that die, freeze or are told to stop in the middle of a call."""

import signal
import time

from stepwell import Context, ModelError, define_tool
from stepwell_broker.registry.fleet import live_workers
from tests.support.agents import agent, call, plan
from tests.support.fleet import event_types, results_in
from tests.support.ledger import entries, hold, record, worker_pid
from tests.support.waiting import PATIENCE, wait_for

LEASE = 2
SHORT = {"lease": LEASE, "resend_grace": 0.5, "retry_delay": 0.02}


@define_tool(effects="write", timeout=120)
def refund(ctx: Context) -> str:
    """Refund, and return when the test says so."""
    record("refund", ctx)
    hold("refund")
    return "refunded"


@define_tool(effects="write", idempotent=True, timeout=120)
def upsert(ctx: Context) -> int:
    """Say which worker did it. The first to try is held."""
    record("upsert", ctx, key=ctx.idempotency_key)
    if len(entries("upsert", ctx.run_id)) == 1:
        hold("upsert")
    return worker_pid()


@define_tool(effects="read", timeout=120)
def poison(ctx: Context) -> str:
    """End the process."""
    record("poison", ctx)
    hold("poison")
    signal.raise_signal(signal.SIGKILL)


@define_tool(effects="read", timeout=120)
def browse(ctx: Context) -> str:
    """Take until the test says so."""
    record("browse", ctx)
    hold("browse")
    return "read"


def stall_once(request):
    record("model")
    if len(entries("model")) == 1:
        hold("model")
    return "Done."


def ask_for_patience(request):
    record("model", at=time.time())
    if len(entries("model")) == 1:
        raise ModelError("rate limit", "slow down", retry_after=3 * LEASE, billed=False)
    return "Done."


clerk = agent("clerk", tools=[refund, upsert, poison, browse])
staller = agent("staller", [stall_once])
patient = agent("patient", [ask_for_patience])
killer = agent("killer", [lambda request: signal.raise_signal(signal.SIGKILL)])


def test_under_default_settings_a_dead_worker_s_steps_are_settled_within_15_s(new_fleet):
    fleet = new_fleet(timing={})
    doomed = fleet.start_worker()
    in_a_write, in_a_model_call = (
        fleet.submit("clerk", plan(call("refund"))),
        fleet.submit("staller"),
    )
    fleet.wait_for_entries("refund")
    fleet.wait_for_entries("model")
    fleet.start_worker()

    doomed.kill()
    killed_at = time.monotonic()
    unknown, finished = in_a_write.result(PATIENCE), in_a_model_call.result(PATIENCE)

    assert time.monotonic() - killed_at < 15
    assert (finished.status, finished.output) == ("succeeded", "Done.")
    assert unknown.status == "outcome_unknown"
    assert "'refund' may or may not have taken effect" in unknown.error.message
    assert len(fleet.ledger("refund")) == 1


def test_a_tool_or_a_retry_delay_of_three_leases_is_not_done_twice(new_fleet):
    fleet = new_fleet(timing=SHORT)
    fleet.start_workers(2)
    slow = fleet.submit("clerk", plan(call("refund")))
    fleet.wait_for_entries("refund")

    assert fleet.run("patient").status == "succeeded"
    fleet.release("refund")

    assert slow.result(PATIENCE).status == "succeeded"
    assert len(fleet.ledger("refund")) == 1
    first, second = fleet.ledger("model")
    assert second["at"] - first["at"] >= 3 * LEASE


def test_a_thawed_worker_cannot_commit_over_its_successor(new_fleet):
    fleet = new_fleet(timing=SHORT)
    frozen = fleet.start_worker()
    run = fleet.submit("clerk", plan(call("upsert"), call("browse")))
    fleet.wait_for_entries("upsert")
    frozen.freeze()
    successor = fleet.start_worker()
    fleet.wait_for_entries("browse")

    fleet.release("upsert")
    frozen.thaw()
    wait_for(lambda: "nothing was committed" in frozen.log, "the refusal")
    fleet.release("browse")

    assert run.result(PATIENCE).status == "succeeded"
    assert results_in(run) == [str(successor.pid), "read"]
    first, second = fleet.ledger("upsert")
    assert first["key"] == second["key"]
    assert frozen.alive


def test_a_step_that_kills_its_workers_fails_alone_after_three_tries(new_fleet):
    # On a single worker, the bystander dies with the poison twice.
    fleet = new_fleet(timing=SHORT)
    fleet.start_worker()
    bystander = fleet.submit("clerk", plan(call("browse")))
    poisoned = fleet.submit("clerk", plan(call("poison")))
    for tries in (1, 2):
        fleet.wait_for_entries("browse", count=tries)
        fleet.wait_for_entries("poison", count=tries)
        fleet.workers[-1].kill()
        fleet.start_worker()
    fleet.release("poison")
    wait_for(lambda: len(fleet.ledger("browse") + fleet.ledger("poison")) > 4, "a third try")
    fleet.release("browse")

    wait_for(lambda: fleet.keep_up(1) or not fleet.busy_keys(), "both runs to end")

    assert poisoned.result().error.code == "TOOL_FAILED"
    assert "none of 3 tries gave a result" in poisoned.result().error.message
    assert len(fleet.ledger("poison")) == 3
    assert bystander.result().status == "succeeded"
    assert fleet.run("clerk").status == "succeeded"


def test_a_model_adapter_that_kills_its_workers_fails_its_run(new_fleet):
    fleet = new_fleet(timing=SHORT)
    run = fleet.submit("killer")

    wait_for(lambda: fleet.keep_up(1) or not fleet.busy_keys(), "the run to end")

    assert run.result().error.code == "MODEL_FAILED"
    assert event_types(run).count("model.started") == 3


def test_sigterm_lets_a_step_finish_under_its_lease_and_takes_no_new_one(new_fleet):
    fleet = new_fleet(timing=SHORT)
    leaving = fleet.start_worker()
    run = fleet.submit("clerk", plan(call("refund"), call("browse")))
    fleet.wait_for_entries("refund")
    staying = fleet.start_worker()

    leaving.process.terminate()
    wait_for(lambda: len(live_workers(fleet.store)) == 1, "the worker to withdraw")
    # This takes three leases, in which the other worker would have reclaimed the step.
    assert fleet.run("patient").status == "succeeded"
    assert leaving.alive
    fleet.release("refund")
    fleet.release("browse")

    assert leaving.process.wait() == 0
    assert run.result(PATIENCE).status == "succeeded"
    assert len(fleet.ledger("refund")) == 1
    assert {entry["pid"] for entry in fleet.ledger("model") + fleet.ledger("browse")} == {
        staying.pid
    }
