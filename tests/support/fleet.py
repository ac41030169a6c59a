"""A project on real Redis, with real worker processes.

Agents are usually defined in the test module itself, which the workers import: see `conftest`.
"""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from stepwell import Client
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.fleet import live_workers
from stepwell_shared.settings import load_settings
from tests.support import ledger
from tests.support.forks import Fork
from tests.support.waiting import PATIENCE, wait_for

REPOSITORY = Path(__file__).parents[2]
QUICK = {"lease": 3, "resend_grace": 0.5, "deploy_grace": 2, "retry_delay": 0.02}


class Worker:
    def __init__(self, process, log_file):
        self.process, self.pid, self._log_file = process, process.pid, log_file

    @property
    def log(self):
        return self._log_file.read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    def kill(self):
        """End the supervisor and its worker, as the loss of their machine would."""
        children = self.children if self.alive else []
        self.process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.wait()

    @property
    def children(self):
        """The processes that do the steps: one, but for a moment when it is replaced."""
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children()
        return []

    def freeze(self):
        self._signal_children(signal.SIGSTOP)

    def thaw(self):
        self._signal_children(signal.SIGCONT)

    def _signal_children(self, number):
        for child in self.children:
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def stop(self):
        """Shut down as a deploy would, and return the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)


class Fleet:
    """`module` is the dotted name of a module of agents, and `settings` more of stepwell.toml.

    Its workers are forked, unless they are given flags or it is told to start them `by_command`.
    """

    def __init__(
        self,
        folder,
        redis,
        module=None,
        settings="",
        timing=QUICK,
        env=None,
        namespace=None,
        by_command=False,
    ):
        self.folder, self.redis, self.workers, self._by_command = folder, redis, [], by_command
        self.namespace = namespace or f"test-{secrets.token_hex(4)}"
        (folder / "agents").mkdir(parents=True, exist_ok=True)
        if module:
            self.write("agents/under_test.py", f"from {module} import *\n")
        clocks = "".join(f"{name} = {seconds}\n" for name, seconds in timing.items())
        place = f'redis_url = "{redis.url}"\nnamespace = "{self.namespace}"\n'
        self.write("stepwell.toml", f"{place}{settings}\n[timing]\n{clocks}")
        inherited = {key: value for key, value in os.environ.items() if "STEPWELL_" not in key}
        self.env = inherited | {"PYTHONPATH": str(REPOSITORY), ledger.FOLDER: str(folder)}
        self.env |= env or {}
        self.store = Store(load_settings(folder))
        self.client = Client(redis.url, namespace=self.namespace)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def spawn(self, *arguments, env=None):
        """Start `python -m arguments...` in the project. It is killed with the fleet."""
        log_file = self.folder / f"process-{len(self.workers)}.log"
        with log_file.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=self.folder,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.workers.append(Worker(process, log_file))
        return self.workers[-1]

    def fork(self, concurrency=16, env=None):
        """Start a worker, without waiting for it."""
        log_file = self.folder / f"process-{len(self.workers)}.log"
        log_file.touch()
        process = Fork(self.folder, self.env | (env or {}), log_file, concurrency)
        self.workers.append(Worker(process, log_file))
        return self.workers[-1]

    def keep_up(self, count, **options):
        """Replace the workers that have died, as a supervisor would."""
        for _ in range(count - sum(worker.alive for worker in self.workers)):
            self.fork(**options)

    def start_workers(self, count=1, *flags, concurrency=16, env=None):
        if flags or self._by_command:
            command = ("stepwell", "worker", "--concurrency", str(concurrency), *flags)
            started = [self.spawn(*command, env=env) for _ in range(count)]
        else:
            started = [self.fork(concurrency, env) for _ in range(count)]
        for worker in started:
            self.wait_until_listed(worker)
        return started

    def start_worker(self, *arguments, **options):
        return self.start_workers(1, *arguments, **options)[0]

    def is_listed(self, worker):
        return any(one.id.startswith(f"{worker.pid}-") for one in live_workers(self.store))

    def wait_until_listed(self, worker):
        def listed():
            assert worker.alive, worker.log
            return self.is_listed(worker)

        wait_for(listed, "a worker to start")

    def worker(self, pid):
        return next(worker for worker in self.workers if worker.pid == pid)

    def submit(self, agent, input="go", **options):
        return self.client.submit(agent, input, **options)

    def run(self, agent, input="go", **options):
        """Submit, and return the outcome."""
        return self.submit(agent, input, **options).result(PATIENCE)

    def ledger(self, kind, run=None):
        """What workers gave to `ledger.record`."""
        return ledger.entries(kind, getattr(run, "id", run), self.folder)

    def wait_for_entries(self, kind, run=None, count=1):
        wait_for(lambda: len(self.ledger(kind, run)) >= count, f"{count} of {kind}")
        return self.ledger(kind, run)

    def release(self, name):
        self.write(f"released-{name}", "")

    def approvals(self, run, count=1):
        def pending():
            found = list(self.client.approvals.list(run_id=run.id))
            return found if len(found) >= count else None

        return wait_for(pending, f"{count} approvals")

    def keys(self):
        """This fleet's keys in Redis, without the namespace."""
        found = self.redis.raw.scan_iter(f"{self.namespace}:*", count=10_000)
        return {key.decode().partition(":")[2] for key in found}

    def busy_keys(self):
        """The indexes that show a step to be owed, leased or parked, or a timer to be set."""
        keys, live = self.store.keys, ("queued", "running", "waiting")
        lanes = self.store.call("ZRANGE", keys.lanes, 0, -1)
        indexes = [keys.leases, keys.delayed, keys.timers, *map(keys.runs, live)]
        indexes += [key(lane.decode()) for lane in lanes for key in (keys.lane, keys.backlog)]
        sizes = self.store.transaction([("ZCARD", index) for index in indexes])
        return [index for index, size in zip(indexes, sizes, strict=True) if size]

    def wait_until_at_rest(self):
        wait_for(lambda: not self.busy_keys(), "the fleet to come to rest")

    @property
    def logs(self):
        return "\n".join(worker.log for worker in self.workers)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for worker in self.workers:
            worker.kill()
        self.client.close()
        self.store.close()


def results_in(run):
    """The contents of a run's tool messages."""
    return [message.content for message in run.inspect().messages if message.role == "tool"]


def event_types(run):
    return [event.type for event in run.events(timeout=PATIENCE)]
