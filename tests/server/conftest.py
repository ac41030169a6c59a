import pytest

from tests.server.deployment import FLOWER, TOKENS, Api
from tests.server.end_users import tokens
from tests.support.fleet import Fleet


@pytest.fixture(scope="session")
def deployment(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Fleet(folder, redis_server, "tests.server.agents", TOKENS) as fleet:
        worker = fleet.spawn("stepwell", "worker", "--concurrency", "16")
        # Only the server has it, so its routes answer, and no run moves.
        history = {"STEPWELL_HISTORY_URL": "sqlite:///history.db"}
        with Api(fleet, "--flower-url", FLOWER, env=history) as api:
            fleet.wait_until_listed(worker)
            yield api


@pytest.fixture
def api(deployment):
    """A server and a worker. No run is live when a test begins, and no request may crash."""
    yield from _left_at_rest(deployment)


@pytest.fixture(scope="session")
def shop_deployment(redis_server, tmp_path_factory):
    folder, agents = tmp_path_factory.mktemp("shop"), "tests.server.end_users.agents"
    with Fleet(folder, redis_server, agents, tokens.SETTINGS + TOKENS, env=tokens.ENV) as fleet:
        worker = fleet.spawn("stepwell", "worker", "--concurrency", "16")
        with Api(fleet) as api:
            fleet.wait_until_listed(worker)
            fleet.client.budgets.set(tokens.BUDGET, 10**9)
            yield api


@pytest.fixture
def shop(shop_deployment):
    """Like `api`, for a server that takes an application's own tokens too."""
    yield from _left_at_rest(shop_deployment)


def _left_at_rest(deployment):
    logged = len(deployment.process.log)
    yield deployment
    client = deployment.fleet.client
    for status in ("queued", "running", "waiting"):
        for run in client.runs.list(status=status):
            client.run(run.id).cancel()
    deployment.fleet.wait_until_at_rest()
    assert "Traceback" not in deployment.process.log[logged:]
