"""A peer's end of the pipe to the harness: a line of prompts in, a line of answers out."""

import gc
import json
import os
import sys
from collections.abc import Iterator

MODEL_URL = os.environ["BENCH_MODEL_URL"]
POSTGRES_URL = os.environ["BENCH_POSTGRES_URL"]
# The SDK allows 5 s to connect, and a loop with a thousand runs to start can be away for longer.
MODEL_TIMEOUT = 300

# Whatever a library prints goes to the log, so that it can't pass for an answer.
_answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def keep_to_one_core() -> None:
    """Spare the worker's threads the cost of handing the GIL from core to core."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def ready() -> None:
    # Full collections over everything these libraries import would take much of a peer's time.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    send([])


def batches() -> Iterator[list[str]]:
    return map(json.loads, sys.stdin)


def send(answers: list[str]) -> None:
    print(json.dumps(answers), file=_answers, flush=True)
