"""All that a worker process keeps going beside Celery: leases, a dispatcher, and its listing."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Collection

from stepwell_broker.dispatcher.loop import Dispatcher
from stepwell_broker.leases.holder import Leases
from stepwell_broker.queue.coexistence import lend_current_app_to_threads
from stepwell_broker.redis.health.rights import require_rights
from stepwell_broker.redis.store import WORKER_RETRY_SECONDS, Store
from stepwell_broker.registry import fleet
from stepwell_broker.registry.catalogue import Catalogue, publish_agents
from stepwell_shared.errors import StepwellError
from stepwell_shared.redis_urls import without_password
from stepwell_shared.settings import Settings
from stepwell_workers.isolation.pool import ProcessPool
from stepwell_workers.project.loading import Project, load_project
from stepwell_workers.steps.runner import StepRunner
from stepwell_workers.steps.slots import Slots
from stepwell_workers.supervisor import heartbeats, scoreboard
from stepwell_workers.supervisor.scoreboard import State
from stepwell_workers.telemetry import tracing
from stepwell_workers.telemetry.secrets import learn_secrets

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, settings: Settings, project: Project | None = None) -> None:
        learn_secrets(settings)
        self._project = project or load_project(settings)
        for warning in self._project.warnings:
            log.warning("%s", warning)
        tracing.start()
        lend_current_app_to_threads()
        # Named for the process that an operator started, and can signal.
        pid = scoreboard.current.supervisor_pid or os.getpid()
        self.id = f"{pid}-{secrets.token_hex(3)}@{socket.gethostname()}"
        self.store = Store(settings, retry_for=WORKER_RETRY_SECONDS)
        self.catalogue = Catalogue(self.store)
        self._leases, self._dispatcher = Leases(self.store), Dispatcher(self.store)
        self.slots = Slots(self._leases)
        self._leaving = threading.Event()
        self._listing = threading.Lock()
        # Agents that were handed over may exist in this process alone.
        self._pool = None if project else ProcessPool(settings.root, settings.isolated_processes)
        try:
            require_rights(self.store)
            self.steps = StepRunner(self.store, self._project, self.slots, self._pool)
        except BaseException:
            self.store.close()
            raise

    def start(self, queues: Collection[str], concurrency: int) -> None:
        self.slots.queues, self.slots.count = queues, concurrency
        info = fleet.WorkerInfo(self.id, tuple(queues), concurrency, self._project.serves)
        self._publish_agents()
        heartbeats.start()
        # First, so that the supervisor replaces any worker that dies once it is listed.
        scoreboard.current.serve_as(self.id)
        fleet.announce(self.store, info)
        self._leases.start()
        self._dispatcher.start()
        threading.Thread(
            target=self._stay_listed, args=(info,), name="stepwell-listing", daemon=True
        ).start()
        log.info(
            "Serving %s on %s, %d steps at once, from %s",
            ", ".join(sorted(self._project.agents)[:20]),
            ", ".join(info.queues),
            concurrency,
            without_password(self.store.url),
        )

    def leave(self) -> None:
        """Stop being counted on for new steps. Those under way keep their leases."""
        self._leaving.set()
        self.slots.queues = ()
        scoreboard.current.state.set(State.STOPPING)
        # If the lock is held for long Redis is away, and the listing runs out by itself.
        if self._listing.acquire(timeout=1):
            try:
                fleet.deregister(self.store, self.id)
            except StepwellError as error:
                log.warning("The worker is still listed: %s", error.message)
            finally:
                self._listing.release()

    def abandon_steps(self) -> None:
        """Have the steps under way stop and commit nothing, since their Redis is about to go."""
        self.store.give_up_on_outages()
        self._leases.abandon()

    def close(self) -> None:
        self._dispatcher.stop()
        self._leases.stop()
        if self._pool:
            self._pool.close()
        tracing.stop()
        self.store.close()

    def _publish_agents(self) -> None:
        publish_agents(self.store, (loaded.info for loaded in self._project.agents.values()))

    def _stay_listed(self, info: fleet.WorkerInfo) -> None:
        while not self._leaving.wait(self.store.settings.timing.lease / 4):
            try:
                with self._listing:
                    forgotten = not self._leaving.is_set() and fleet.announce(self.store, info)
                if forgotten and self.catalogue.is_empty():
                    self._publish_agents()
            except StepwellError as error:
                log.warning("The worker could not report in: %s", error.message)
