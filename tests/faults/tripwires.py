"""Runs in a worker, and does to it what a run's `user_id` says: "<fault> <seam>".

A seam is a fault point within one step, such as "clerk/t1_1/committed/ToolStarted". So that a run's
seams don't depend on the load, a worker keeps every step that it can, or none if the seam ends in
QUEUED.
"""

import os
import re
import signal
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from stepwell_broker import faults
from stepwell_broker.queue.celery_app import STEP_TASK, make_app
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_run
from stepwell_shared.settings import DEFAULT_QUEUE, load_settings
from stepwell_workers.steps.slots import Slot
from stepwell_workers.telemetry.logs import current_step
from tests.support import ledger

QUEUED = "+queued"

_terms_for = Slot.terms_for


def install():
    if ledger.FOLDER in os.environ:
        faults.observers.append(_trip)
        Slot.terms_for = _keep_whatever_the_load


def _keep_whatever_the_load(slot, step_id, queue):
    if (_spec(current_step.get().partition(":")[0]).user_id or "").endswith(QUEUED):
        return None
    return _terms_for(slot, step_id, queue)._replace(free_slots=10_000)


def _trip(point, subject):
    if not (step_id := current_step.get()):
        return
    run_id, _, step = step_id.partition(":")
    spec = _spec(run_id)
    facts = [type(subject[-1]).__name__] if isinstance(subject, list | tuple) else []
    # How many steps a workflow takes depends on timing.
    step = "approval" if step.startswith("apr_") else re.sub(r"^f\d+$", "flow", step)
    seam = "/".join([f"resumed-{spec.agent}" if spec.resumes else spec.agent, step, point, *facts])
    fault, _, wanted = (spec.user_id or "").partition(" ")
    mode = QUEUED if wanted.endswith(QUEUED) else ""
    seam += mode
    if wanted not in (seam, f"everywhere{mode}") or not _is_first_time(spec.root_id, seam):
        return
    ledger.record("tripped", SimpleNamespace(run_id=spec.root_id), seam=seam, step_id=step_id)
    match fault:
        case "kill":
            # With its supervisor, as when a machine is lost.
            os.kill(ledger.worker_pid(), signal.SIGKILL)
            signal.raise_signal(signal.SIGKILL)
        case "freeze":
            signal.raise_signal(signal.SIGSTOP)
        case "drop":
            raise ConnectionError("the message is dropped")
        case "repeat":
            _app().send_task(STEP_TASK, (step_id, DEFAULT_QUEUE, 0))


def _is_first_time(root_id, seam):
    with suppress(FileExistsError):
        Path(os.environ[ledger.FOLDER], f"{root_id}-{seam.replace('/', '-')}").touch(exist_ok=False)
        return True
    return False


@cache
def _store():
    return Store(load_settings())


@cache
def _app():
    return make_app(_store().url, _store().settings)


@cache
def _spec(run_id):
    return read_run(_store(), run_id).spec
