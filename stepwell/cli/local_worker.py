"""The worker that a command starts for itself, and what to say when there is no worker."""

import re
import time
from collections.abc import Iterable
from typing import Self, get_args

from stepwell.cli.child import Child
from stepwell.cli.connection import is_private
from stepwell.cli.display.terminal import counted, err, note, styled
from stepwell_broker.redis.store import Store
from stepwell_broker.registry import fleet
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.registry.fleet import WorkerInfo
from stepwell_shared.errors import Code, StepwellError, suggest
from stepwell_shared.settings import DEFAULT_QUEUE

SLOW_STOP_SECONDS = 3
_WORKFLOW_RAISED = re.compile(r" ERROR +\S+ Workflow \S+ raised:$")


def echo(speaker: str, line: str) -> None:
    note((f"{speaker} | ", "dim"), line)


class LocalWorker:
    """Serves every queue that the project's tools use, and passes on what it prints."""

    def __init__(self, store: Store) -> None:
        self.agents: list[str] = []
        self._store = store
        self._children: list[Child] = []
        self._first_words: list[str] | None = None
        self._tells_outcomes = self._in_a_traceback = False

    @property
    def has_died(self) -> bool:
        return not all(child.is_alive for child in self._children)

    def start(self) -> None:
        """Return when it is ready, or raise what kept it from starting."""
        served = self._start([DEFAULT_QUEUE]).serves
        agents = [agent for agent in Catalogue(self._store).all() if agent.name in served]
        self.agents = [agent.name for agent in agents]
        if special := {tool.queue for agent in agents for tool in agent.tools} - {DEFAULT_QUEUE}:
            self._start(sorted(special))

    def provide(self, agent: str) -> None:
        """Start, unless the project has its own Redis, or a worker for `agent` already."""
        self._tells_outcomes = True
        workers = fleet.live_workers(self._store)
        if not is_private(self._store) or any(agent in worker.serves for worker in workers):
            return
        self.start()
        if agent not in self.agents:
            raise no_such_agent(agent, self.agents)

    def when_quiet(self) -> list[str]:
        """Take over from a worker that has gone, and return advice for what that can't mend."""
        is_needed = is_private(self._store) and not self._children
        if self.has_died or (is_needed and not fleet.live_workers(self._store)):
            self.stop()
            self.start()
        return idle_queues(self._store)

    def stop(self) -> None:
        """Let running steps finish. Another Ctrl-C ends them at once."""
        children, self._children = self._children, []
        try:
            for child in children:
                child.ask_to_stop()
            for child in children:
                if not child.wait(SLOW_STOP_SECONDS):
                    note(("Waiting for running steps to end. Ctrl-C cuts them short.", "yellow"))
                    child.wait()
        finally:
            for child in children:
                child.kill()

    def kill(self) -> None:
        """End it in mid-step, as `kill -9` would."""
        children, self._children = self._children, []
        for child in children:
            child.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _start(self, queues: list[str]) -> WorkerInfo:
        said: list[str] = []
        self._first_words = said
        arguments = ["worker", "--queues", ",".join(queues), "--log-level", "warning"]
        child = Child(self._store.settings.root, arguments, self._hear)
        self._children.append(child)
        try:
            with err.status(styled(("starting a worker", "dim")), spinner_style="cyan"):
                while not (ready := self._listed(child)):
                    if child.wait(0):
                        raise _take_error(said)
                    time.sleep(0.02)
        finally:
            self._first_words = None
            for line in said:
                echo("worker", line)
        return ready

    def _hear(self, line: str) -> None:
        # A workflow's traceback is in its report. Here it would be written through the outcome.
        goes_on = self._in_a_traceback and not line[:1].strip()
        self._in_a_traceback = goes_on or bool(_WORKFLOW_RAISED.search(line))
        if self._in_a_traceback and self._tells_outcomes:
            return
        said = self._first_words
        echo("worker", line) if said is None else said.append(line)

    def _listed(self, child: Child) -> WorkerInfo | None:
        workers = fleet.live_workers(self._store)
        return next((one for one in workers if one.id.startswith(f"{child.pid}-")), None)


def _take_error(said: list[str]) -> StepwellError:
    """Cut a failed worker's own error from the end of what it printed."""
    for index in reversed(range(len(said))):
        for code in get_args(Code):
            if said[index].startswith(f"{code}: "):
                message = "\n".join(said[index:]).removeprefix(f"{code}: ")
                del said[index:]
                return StepwellError(code, message)
    return StepwellError("UNAVAILABLE", "the worker stopped as it started. Run `stepwell doctor`.")


def no_such_agent(name: str, known: Iterable[str]) -> StepwellError:
    return StepwellError("NOT_FOUND", f"this project has no agent {name!r}.{suggest(name, known)}")


def how_to_serve(queue: str) -> str:
    return "stepwell worker" + ("" if queue == DEFAULT_QUEUE else f" --queues {queue}")


def idle_queues(store: Store) -> list[str]:
    return [
        f"Queue {queue.name!r} has {counted(queue.depth, 'step')} and no worker. "
        f"Start one: {how_to_serve(queue.name)}"
        for queue in fleet.queues(store)
        if queue.depth and not queue.workers
    ]


def warn_of_idle_queues(store: Store) -> None:
    for line in idle_queues(store):
        note((line, "yellow"))
