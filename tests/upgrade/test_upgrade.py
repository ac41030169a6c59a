"""The first release stores runs in every state and is killed, and today's code finishes them."""

import json
import os
import shutil
import subprocess
import threading
from collections import defaultdict
from pathlib import Path

import pytest

from stepwell import Client, StepwellError
from tests.support.fleet import QUICK, REPOSITORY
from tests.support.provider_server import Failure, Raw, Reply
from tests.support.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.skipif(not os.environ.get("SOAK"), reason="a long trial: `make soak`")

FIRST_RELEASE = "45013f6"
PROVIDERS = """
[providers.local]
api = "openai-chat"
base_url = "{url}"
free = true

[providers.one_at_a_time]
api = "openai-chat"
base_url = "{url}"
free = true
max_concurrency = 1
"""
# The status in which a run is left, the one in which it ends, and what each release does for it.
RUNS = {
    "succeeded": ("succeeded", "succeeded", "write write", ""),
    "stopped": ("stopped", "stopped", "last_write", ""),
    "failed": ("failed", "failed", "", ""),
    "blocked": ("blocked", "blocked", "", ""),
    "cancelled": ("cancelled", "cancelled", "", ""),
    "outcome_unknown": ("outcome_unknown", "outcome_unknown", "broken_write", ""),
    "in its hook": ("succeeded", "succeeded", "hook", "hook"),
    "in a model call": ("running", "succeeded", "write think", "think"),
    "in a provider's call": ("running", "succeeded", "", ""),
    "in a read": ("running", "succeeded", "write slow_read", "slow_read"),
    "in a write": ("running", "outcome_unknown", "slow_write", ""),
    "in a write, to be asked about": ("running", "succeeded", "slow_write", ""),
    "in an idempotent write": ("running", "succeeded", "slow_idempotent", "slow_idempotent"),
    "cancelled in a write": ("running", "outcome_unknown", "slow_write", ""),
    "holding the raised budget": ("running", "outcome_unknown", "slow_dear_write", ""),
    "holding the spent budget": ("running", "outcome_unknown", "slow_dear_write", ""),
    "approved": ("running", "succeeded", "", "refund"),
    "for another queue": ("running", "succeeded", "", "gpu_write"),
    "for approval": ("waiting", "succeeded", "write", "refund"),
    "in doubt": ("waiting", "succeeded", "broken_write", ""),
    "for a child": ("waiting", "succeeded", "write think", "think"),
    "for a child in a write": ("waiting", "outcome_unknown", "slow_write", ""),
    "for a grandchild's approval": ("waiting", "succeeded", "", "refund"),
    "for the raised budget": ("waiting", "succeeded", "", "dear_write"),
    "for the spent budget": ("waiting", "blocked", "", ""),
    "for a breaker": ("waiting", "succeeded", "", ""),
    "for a retry": ("waiting", "succeeded", "write overload", ""),
    "for a permit": ("queued", "succeeded", "", ""),
    "a later turn": ("queued", "succeeded", "", "write"),
} | {f"queued {number}": ("queued", "succeeded", "", "write") for number in range(50)}


@pytest.fixture
def first_release(tmp_path):
    """The folder with its code."""
    git = ["git", "-C", REPOSITORY, "archive", FIRST_RELEASE]
    archive = shutil.which("git") and subprocess.run(git, capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"needs commit {FIRST_RELEASE}, the first release: use a clone with history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return tmp_path


def leave_runs(fleet, code, provider):
    """Have the first release work until it is killed. Return each run's id and status."""
    hung = threading.Event()
    provider.script("slow", Raw([hung]), Reply("ok"))
    provider.script("down", Failure(503))
    path = os.pathsep.join(str(code / part) for part in ("", "workers", "broker", "shared"))
    env = {"PYTHONPATH": path, "RELEASE": "first"}
    worker = fleet.spawn("stepwell", "worker", "--concurrency", "32", env=env)
    producer = fleet.spawn("producer", str(worker.pid), env=env)
    assert producer.process.wait(10 * PATIENCE) == 0, fleet.logs
    hung.set()
    provider.script("down", Reply("ok"))
    left = json.loads((fleet.folder / "left.json").read_text())
    assert Path(left["code"]).is_relative_to(code)
    return left["runs"]


def acts(fleet):
    done = defaultdict(list)
    for line in (fleet.folder / "ledger").read_text().splitlines():
        name, what, release = json.loads(line)
        done[name, release].append(what)
    return {name: (" ".join(done[name, "first"]), " ".join(done[name, "new"])) for name in RUNS}


def test_runs_of_the_first_release_in_every_state_are_finished(first_release, new_fleet, provider):
    settings, timing = PROVIDERS.format(url=provider.url), QUICK | {"breaker_cooldown": 20}
    fleet = new_fleet(module=None, settings=settings, timing=timing, by_command=True)
    shutil.copytree(Path(__file__).parent / "project", fleet.folder, dirs_exist_ok=True)
    left, client = leave_runs(fleet, first_release, provider), fleet.client
    runs = {name: client.run(id) for name, (id, _) in left.items()}

    ids = [run.id for run in runs.values()]
    statuses = {name: expected[0] for name, expected in RUNS.items()}
    assert {name: status for name, (_, status) in left.items()} == statuses
    assert {name: run.inspect().status for name, run in runs.items()} == statuses
    assert {fleet.redis.raw.hget(fleet.store.keys.run(id), "v") for id in ids} == {b"1"}

    client.budgets.set("raised", 2000)
    worker = fleet.start_worker("--queues", "stepwell,gpu")
    for name in ("for approval", "for a grandchild's approval"):
        client.approvals.approve(fleet.approvals(runs[name])[0].id, actor="ana")
    for name in ("in doubt", "in a write, to be asked about"):
        [doubt] = fleet.approvals(runs[name])
        client.approvals.resolve(doubt.id, actor="ana", action="result", result="it was paid")
    outcomes = {name: run.result(PATIENCE) for name, run in runs.items()}
    wait_for(lambda: list(client.runs.list(status="succeeded", user_id="bo")), "the task's run")
    fleet.wait_until_at_rest()

    assert {name: one.status for name, one in outcomes.items()} == {
        name: expected[1] for name, expected in RUNS.items()
    }
    assert acts(fleet) == {name: expected[2:] for name, expected in RUNS.items()}
    assert outcomes["for approval"].output == "write done; refund done"
    assert outcomes["in doubt"].output == "it was paid"
    check_money(client, runs)
    check_what_goes_on(fleet, runs)
    assert worker.stop() == 0 and "ERROR" not in worker.log, worker.log
    check_the_move_to_a_history(fleet, runs)


def check_money(client, runs):
    spent = defaultdict(int)
    for run in runs.values():
        spent[run.inspect().budgets[0]] += run.result(0).cost_micros
    budgets = list(client.budgets.list())
    assert {one.name: one.spent_micros for one in budgets} == spent
    assert all(one.spent_micros <= one.limit_micros and not one.reserved_micros for one in budgets)


def check_what_goes_on(fleet, runs):
    client, turns = fleet.client, ("succeeded", "for approval", "a later turn")
    messages = [message for name in turns for message in runs[name].inspect().messages]
    assert list(client.sessions.messages("clerk", "chat", "ana")) == messages
    roots = {one.id for one in client.runs.list(user_id="ana") if one.parent_run_id is None}
    assert roots == {run.id for run in runs.values()}

    first = runs["succeeded"]
    options = {"user_id": "ana", "session_id": "chat", "idempotency_key": "ticket"}
    assert client.submit("clerk", first.inspect().input, **options).id == first.id
    assert first.fork(at="m3").result(PATIENCE).output == first.result(0).output
    with pytest.raises(StepwellError, match="CONFLICT"):
        runs["failed"].resume()
    headers = {"token": "a secret of the submit"}
    resumed = runs["for the spent budget"].resume(budgets=["wide"], headers=headers)
    assert resumed.result(PATIENCE).output == "dear_write done"
    fleet.wait_until_at_rest()


def check_the_move_to_a_history(fleet, runs):
    before = {name: (run.inspect(), list(run.events())) for name, run in runs.items()}
    url = f"sqlite:///{fleet.folder}/history.db"
    fleet.start_worker(env={"STEPWELL_HISTORY_URL": url, "STEPWELL_HOT_RETENTION": "1"})
    wait_for(lambda: not fleet.redis.raw.keys(f"{fleet.namespace}:run:*"), "all runs to move")

    with Client(fleet.redis.url, namespace=fleet.namespace, history_url=url) as client:
        moved = {name: client.run(run.id) for name, run in runs.items()}
        assert {name: (run.inspect(), list(run.events())) for name, run in moved.items()} == before
