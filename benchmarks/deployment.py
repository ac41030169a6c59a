"""Stepwell as a user runs it: a project folder, a Redis, worker processes and a client."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from redis import Redis

from benchmarks.processes import PATIENCE, REPOSITORY, Process, started
from benchmarks.stand_in import StandIn
from benchmarks.stores import Store, private_redis
from benchmarks.workload import BenchmarkError, Job

AGENTS = Path(__file__).with_name("agents")
PROJECT_FILE = '[providers.local]\napi = "openai-chat"\nbase_url = "{url}"\nfree = true\n'


def overridden_settings() -> list[str]:
    """Return the variables that take the benchmark's workers off the default settings."""
    replaced = {"STEPWELL_REDIS_URL", "STEPWELL_PROJECT"}
    return sorted(name for name in os.environ.keys() - replaced if name.startswith("STEPWELL_"))


class Deployment:
    def __init__(
        self, project: Path, store: Store, running: ExitStack, history_url: str | None = None
    ) -> None:
        from stepwell import Client

        self.store = store
        self.redis: Any = Redis.from_url(store.url, socket_timeout=PATIENCE)
        self.client = Client(store.url, history_url=history_url)
        self.workers: list[Process] = []
        self.project = project
        self._running = running

    @property
    def worker(self) -> Process:
        return self.workers[0]

    def start_workers(self, how_many: int = 1, slots: int | None = None) -> None:
        """Add workers, with the default number of slots unless told."""
        options = ["--concurrency", str(slots)] if slots else []
        self.workers += [self.start("worker", *options) for _ in range(how_many)]
        for worker in self.workers:
            worker.wait_until(lambda: self._consumers() >= len(self.workers), "start")

    def start(self, service: str, *options: str) -> Process:
        command = [sys.executable, "-m", "stepwell", service, *options]
        env = {
            "STEPWELL_PROJECT": str(self.project),
            "STEPWELL_REDIS_URL": self.store.url,
            "PYTHONPATH": str(REPOSITORY),
        }
        starting = started(f"Stepwell's {service}", command, env=env, cwd=self.project)
        return self._running.enter_context(starting)

    def _consumers(self) -> int:
        return sum(client["cmd"] == "blmpop" for client in self.redis.client_list())

    def stop_workers(self) -> None:
        self._running.close()
        self.workers.clear()

    def make_room(self, runs: int) -> None:
        self.stop_workers()
        self.start_workers(slots=runs)

    def submit(self, jobs: Sequence[Job], agent: str = "adder") -> list[Any]:
        if len(jobs) == 1:
            return [self.client.submit(agent, jobs[0].prompt)]
        return self.client.submit_many(agent, [job.prompt for job in jobs])

    def collect(self, runs: Sequence[Any]) -> list[object]:
        try:
            outcomes = [run.result(timeout=PATIENCE) for run in runs]
        except TimeoutError:
            raise self.worker.failure("left a run unfinished") from None
        return [ended.output if ended.status == "succeeded" else ended for ended in outcomes]

    def answer(self, jobs: Sequence[Job]) -> Sequence[object]:
        return self.collect(self.submit(jobs))

    def add_in_a_workflow(self, starts: Sequence[int]) -> Sequence[object]:
        return self.collect(self.client.submit_many("pipeline", [{"total": one} for one in starts]))

    def store_counters(self) -> dict[str, float]:
        stats, commands = self.redis.info("stats"), self.redis.info("commandstats")
        return {
            # Redis reads a pipeline or a script's call in one go, so a read is a round trip.
            "round_trips": stats["total_reads_processed"],
            "bytes_read": stats["total_net_output_bytes"],
            "commands": stats["total_commands_processed"],
            **{name: command["calls"] for name, command in commands.items()},
        }

    def logged_bytes(self) -> int:
        """Return the size of the append-only file, which from now on only grows."""
        self.redis.config_set("auto-aof-rewrite-percentage", 0)
        return int(self.redis.info("persistence")["aof_current_size"])

    def stored_bytes(self) -> int:
        """Return the memory that the keys take, without Redis's buffers."""
        sizes = self.redis.pipeline(transaction=False)
        for key in set(self.redis.scan_iter(count=5000)):
            sizes.memory_usage(key, samples=0)
        return sum(size or 0 for size in sizes.execute())


@contextmanager
def deployment(
    model: StandIn, appendfsync: str = "everysec", history: tuple[str, float] | None = None
) -> Iterator[Deployment]:
    """Yield a new project on an empty Redis, with no worker yet.

    `history` is its `history_url` and its `hot_retention`.
    """
    with (
        tempfile.TemporaryDirectory(prefix="stepwell-bench-") as folder,
        private_redis(appendfsync) as store,
        ExitStack() as workers,
    ):
        shutil.copytree(AGENTS, Path(folder, "agents"))
        settings = 'history_url = "{}"\nhot_retention = {}\n'.format(*history) if history else ""
        Path(folder, "stepwell.toml").write_text(settings + PROJECT_FILE.format(url=model.base_url))
        yield Deployment(Path(folder), store, workers, history and history[0])


@contextmanager
def profiled(worker: Process, file: Path) -> Iterator[None]:
    """Record with py-spy which stacks hold the worker's GIL: a flame graph, or folded stacks."""
    py_spy = shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")
    if not py_spy:
        raise BenchmarkError("--profile needs py-spy: pip install py-spy")
    form = "flamegraph" if file.suffix == ".svg" else "raw"
    command = [py_spy, "record", "--gil", "--nonblocking", "--rate=200", f"--format={form}"]
    command += [f"--pid={worker.child.pid}", "--subprocesses", f"--output={file.resolve()}"]
    with started("py-spy", command, stop=signal.SIGINT) as spy:
        spy.wait_until(lambda: "Sampling process" in spy.log.read_text(), "attach")
        yield
    print(f"Wrote {file}.", file=sys.stderr)
