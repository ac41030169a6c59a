"""The harness's side of a peer: its environment, its processes and the pipe to them."""

import json
import select
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contender import DBOS
from benchmarks.processes import PATIENCE, TOOLS, Process, run_to_end, started
from benchmarks.stand_in import StandIn
from benchmarks.stores import Store, private_postgres
from benchmarks.workload import Job

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
ENVIRONMENT = TOOLS / "bench-peers"
PYTHON = ENVIRONMENT / "bin/python"


def install_peers() -> None:
    """Make the peers' environment, unless it already has exactly these pins."""
    pins, installed = REQUIREMENTS.read_text(), ENVIRONMENT / "installed.txt"
    if installed.exists() and installed.read_text() == pins:
        return
    print("Installing DBOS and LangGraph from PyPI into .tools/bench-peers.", file=sys.stderr)
    run_to_end([sys.executable, "-m", "venv", "--clear", ENVIRONMENT])
    run_to_end([PYTHON, "-m", "pip", "install", "--requirement", REQUIREMENTS])
    installed.write_text(pins)


def pinned_versions() -> dict[str, str]:
    lines = REQUIREMENTS.read_text().splitlines()
    return dict(line.split("==") for line in lines if "==" in line)


def _next_line(process: Process) -> list[object]:
    pipe = process.child.stdout
    assert pipe is not None
    readable, _, _ = select.select([pipe], [], [], PATIENCE)
    if not (readable and (line := pipe.readline())):
        raise process.failure("gave no answer")
    return list(json.loads(line))


@dataclass(frozen=True)
class Peer:
    worker: Process
    producer: Process
    store: Store

    def answer(self, jobs: Sequence[Job]) -> Sequence[object]:
        return self._ask([job.prompt for job in jobs])

    def add_in_a_workflow(self, starts: Sequence[int]) -> Sequence[object]:
        return self._ask([*starts])

    def _ask(self, inputs: Sequence[str | int]) -> Sequence[object]:
        pipe = self.producer.child.stdin
        assert pipe is not None
        pipe.write(json.dumps(inputs).encode() + b"\n")
        pipe.flush()
        return _next_line(self.producer)

    def make_room(self, runs: int) -> None:
        """Do nothing: a run is a coroutine in both peers, and they have no cap on those."""

    def store_counters(self) -> dict[str, float]:
        return {}


@contextmanager
def peer(name: str, model: StandIn) -> Iterator[Peer]:
    with ExitStack() as stack:
        store = stack.enter_context(private_postgres())
        env = {
            "BENCH_MODEL_URL": model.base_url,
            "BENCH_POSTGRES_URL": store.url,
            "LANGSMITH_TRACING": "false",
            "LANGCHAIN_TRACING_V2": "false",
        }

        def start(module: str) -> Process:
            command = [str(PYTHON), "-m", f"benchmarks.peers.{module}"]
            process = stack.enter_context(
                started(module, command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            _next_line(process)  # Its first line says that it is ready.
            return process

        worker = start(f"{name}_worker")
        yield Peer(worker, start("dbos_producer") if name == DBOS else worker, store)
