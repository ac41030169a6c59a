"""Workers that are forked with their imports done, since the tests start hundreds."""

import multiprocessing
import os
import signal
import sys
import threading

from stepwell_shared.settings import load_settings
from tests.support.waiting import PATIENCE, wait_for

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "celery.apps.worker",
        "celery.worker.consumer",
        "pytest",
        "stepwell.testing",
        "stepwell_workers.providers",
        "stepwell_workers.runtime.worker",
        __name__,
    ]
)
# Two threads that poll one child would race for its exit status.
_polling = threading.Lock()


def _work(folder, env, log_file, concurrency):
    from stepwell_workers.runtime.worker import run_worker
    from stepwell_workers.telemetry.logs import configure_logging

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    with open(log_file, "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    configure_logging()
    sys.exit(run_worker(load_settings(folder), concurrency))


class Fork:
    """As much of a Popen as a Worker needs."""

    def __init__(self, *arguments):
        self._process = _forks.Process(target=_work, args=arguments)
        with _polling:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _polling:
            return self._process.exitcode

    def wait(self, timeout=PATIENCE):
        wait_for(lambda: self.poll() is not None, "a worker to exit", timeout)
        return self.poll()

    def send_signal(self, number):
        try:
            if self.poll() is None:
                os.kill(self.pid, number)
        except ProcessLookupError:
            pass

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)
