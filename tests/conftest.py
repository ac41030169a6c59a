import gc
import signal
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.fleet import REPOSITORY, Fleet
from tests.support.provider_server import ProviderServer
from tests.support.redis_server import RedisServer

pytest.register_assert_rewrite("tests.support.keyspace")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Files that have few tests and take long. Left to the end, they keep one process busy alone.
SLOWEST = (
    "tests/chaos/test_short_storm.py",
    "tests/test_docs.py",
    "tests/workers/supervisor/test_runaway_tools.py",
    "tests/test_chat_example.py",
    "tests/faults/test_seams.py",
    "tests/install/test_install.py",
    "tests/faults/test_recovery.py",
    "tests/server/console/test_questions.py",
    "tests/server/test_connections.py",
    "tests/server/console/test_waits.py",
    "tests/faults/test_deploys.py",
    "tests/server/console/test_tenants.py",
    "tests/server/test_fuzzing.py",
    "tests/cli/services/test_dev.py",
    "tests/test_django_shop.py",
    "tests/faults/test_workflow_seams.py",
    "tests/faults/test_load.py",
    "tests/broker/admission/test_budget_stress.py",
)


def pytest_configure(config):
    # Or xdist would sort the files again, by their number of tests alone.
    config.option.loadscopereorder = False


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Among several processes, the slowest files go first, and then those with the most tests."""
    if hasattr(config, "workerinput"):
        places = {REPOSITORY / name: place for place, name in enumerate(SLOWEST)}
        sizes = Counter(item.path for item in items)
        items.sort(key=lambda item: (places.get(item.path, len(places)), -sizes[item.path]))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected lives to the end, so the collector need never go over it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def _module_of(request):
    return ".".join(Path(request.module.__file__).relative_to(REPOSITORY).with_suffix("").parts)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres_server import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def history(request, fleet):
    """The module's `fleet`, with a new history database of each kind."""
    from tests.support.history import History

    url = f"sqlite:///{fleet.folder}/history.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres_server").new_database(
            fleet.namespace.replace("-", "_")
        )
    with History(fleet, url) as history:
        yield history


@pytest.fixture(scope="module")
def fleet(request, redis_server, tmp_path_factory):
    """Two workers that serve the test module's own agents, under its SETTINGS if it has any.

    There, $provider stands for the `provider` fixture's URL. FLEET gives more options of `Fleet`.
    """
    folder, settings = tmp_path_factory.mktemp("fleet"), getattr(request.module, "SETTINGS", "")
    if "$provider" in settings:
        settings = settings.replace("$provider", request.getfixturevalue("provider").url)
    options = getattr(request.module, "FLEET", {})
    with Fleet(folder, redis_server, _module_of(request), settings, **options) as fleet:
        fleet.start_workers(2)
        yield fleet


@pytest.fixture(scope="module")
def provider():
    with ProviderServer() as server:
        yield server


@pytest.fixture
def new_fleet(request, redis_server, tmp_path_factory):
    """Makes fleets, with no worker yet, for a test that harms workers or needs other settings."""
    with ExitStack() as stack:

        def make(**options):
            module = _module_of(request)
            options = {"redis": redis_server, "module": module} | options
            fleet = stack.enter_context(Fleet(tmp_path_factory.mktemp("fleet"), **options))
            attach = request.node.add_report_section
            stack.callback(lambda: attach("teardown", "worker logs", fleet.logs[-6000:]))
            return fleet

        yield make


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and isinstance(shared := item.funcargs.get("fleet"), Fleet):
        report.sections.append(("worker logs", shared.logs[-6000:]))
    return report
