"""How code on a worker tells a test what it did, and waits for the test's word."""

import json
import os
import sys
from pathlib import Path

import psutil

from stepwell_workers.supervisor import scoreboard
from tests.support.waiting import wait_for

FOLDER = "FLEET_FOLDER"


def worker_pid():
    """The pid by which the fleet knows the worker that runs this code: its supervisor's."""
    if sys.argv[0].endswith("isolation/child.py"):
        return psutil.Process().parent().ppid()
    return scoreboard.current.supervisor_pid or os.getpid()


def record(kind, ctx=None, **data):
    entry = {"kind": kind, "run_id": ctx and ctx.run_id, "pid": worker_pid(), **data}
    with open(Path(os.environ[FOLDER], "ledger"), "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def entries(kind, run_id=None, folder=None):
    file = Path(folder or os.environ[FOLDER], "ledger")
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    found = [json.loads(line) for line in lines if line.endswith("\n")]
    return [one for one in found if one["kind"] == kind and run_id in (None, one["run_id"])]


def hold(name):
    """Block until the test calls `fleet.release(name)`."""
    wait_for(Path(os.environ[FOLDER], f"released-{name}").exists, f"the release of {name}", 170)
