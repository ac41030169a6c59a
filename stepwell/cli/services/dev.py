"""`stepwell dev`"""

import os
import queue
import secrets
from contextlib import ExitStack
from pathlib import Path

import click

from stepwell.cli.child import Child
from stepwell.cli.connection import connect, is_private, store_of
from stepwell.cli.display.terminal import brief, note, report, show
from stepwell.cli.local_worker import LocalWorker, echo
from stepwell.cli.services.processes import FLOWER_PORT, SERVER_PORT, port_option
from stepwell.cli.signals import stop_as_on_ctrl_c
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.redis_urls import without_password
from stepwell_shared.settings import AGENTS_FOLDER, ENV_FILE, PROJECT_FILE, PYPROJECT_FILE, Settings

TOKEN = "STEPWELL_SERVER__TOKEN"
STOP_SECONDS = 5


@click.command()
@port_option(SERVER_PORT)
@click.option(
    "--flower-port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=FLOWER_PORT,
    help=f"Flower's port.  [default: {FLOWER_PORT}]",
)
def dev(port: int, flower_port: int) -> None:
    """Start Redis, a worker that reloads, Flower and the console. Ctrl-C stops them all.

    The worker reloads when the settings, .env, a Python file or an agent's instructions change.
    """
    try:
        from watchfiles import DefaultFilter, watch
    except ImportError:
        cure = "it needs watchfiles. Install Stepwell with the extra `server`."
        raise invalid_config("stepwell dev", cure) from None

    stop_as_on_ctrl_c()
    store = store_of(connect())
    settings, root = store.settings, store.settings.root
    is_own = DefaultFilter(ignore_dirs=(*DefaultFilter.ignore_dirs, ".stepwell", "site-packages"))
    changes = watch(
        root,
        watch_filter=lambda change, path: is_own(change, path) and _is_source(settings, Path(path)),
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    token = settings.server.token
    with ExitStack() as running:
        flower = Service(running, root, "flower", "--port", str(flower_port))
        flower_url = flower.address()
        if not token:
            os.environ[TOKEN] = made = secrets.token_urlsafe(18)
        server = Service(running, root, "serve", "--port", str(port), "--flower-url", flower_url)
        # The first round sets the watch, so that no edit after the worker's start is missed.
        next(changes)
        worker = running.enter_context(LocalWorker(store))
        _load(worker)
        show(("Console  ", "bold"), server.address(), "" if token else f"#token={made}")
        show(("Flower   ", "bold"), flower_url)
        redis = "private, in .stepwell/" if is_private(store) else without_password(store.url)
        show(("Redis    ", "bold"), redis)
        note(("Watching for changes. Ctrl-C stops everything.", "dim"))
        try:
            for changed in changes:
                flower.check()
                server.check()
                if changed:
                    names = sorted({str(Path(path).relative_to(root)) for _, path in changed})
                    note((f"{brief(', '.join(names))} changed. Reloading.", "cyan"))
                    _load(worker)
                elif worker.has_died:
                    note(("The worker died. Starting another.", "yellow"))
                    _load(worker)
        except KeyboardInterrupt:
            note(("Stopping.", "dim"))


class Service:
    """Flower or the server, each of which prints its address when it listens."""

    def __init__(self, running: ExitStack, root: Path, name: str, *options: str) -> None:
        self._name = name
        self._addresses: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._child = Child(root, [name, *options], self._hear)
        running.callback(self._stop)

    def address(self) -> str:
        while True:
            try:
                return self._addresses.get(timeout=0.05)
            except queue.Empty:
                self.check()

    def check(self) -> None:
        if self._child.wait(0):
            option = "--flower-port" if self._name == "flower" else "--port"
            problem = f"`stepwell {self._name}` stopped. If its port is taken, give dev {option} 0."
            raise StepwellError("UNAVAILABLE", problem)

    def _hear(self, line: str) -> None:
        label, _, address = line.partition(": ")
        if label in ("Console", "Flower"):
            self._addresses.put(address)
        elif label != "API":
            echo(self._name, line)

    def _stop(self) -> None:
        try:
            self._child.ask_to_stop()
            self._child.wait(STOP_SECONDS)
        finally:
            self._child.kill()


def _is_source(settings: Settings, path: Path) -> bool:
    file = path.relative_to(settings.root)
    if str(file) in (PROJECT_FILE, PYPROJECT_FILE, ENV_FILE):
        return True
    if any(part.startswith(".") for part in file.parts):
        return False
    # An application's folders also hold what it writes as it runs, such as a database.
    suffixes = (".py", ".md") if settings.agents else (".py",)
    packages = [Path(*name.split(".")) for name in settings.agents or [AGENTS_FOLDER]]
    return file.suffix in suffixes or any(map(file.is_relative_to, packages))


def _load(worker: LocalWorker) -> None:
    worker.stop()
    try:
        worker.start()
    except StepwellError as error:
        worker.stop()
        report(error, as_json=False)
        note(("No worker is running. Save a file to try again.", "yellow"))
    else:
        show(("Agents   ", "bold"), brief(", ".join(worker.agents), 200))
