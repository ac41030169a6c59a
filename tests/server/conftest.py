import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.deployment import FLOWER, TOKENS, Api, secret_of
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE

DESK = {"width": 1280, "height": 800}


@pytest.fixture(scope="session")
def deployment(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Fleet(folder, redis_server, "tests.server.agents", TOKENS) as fleet:
        worker = fleet.spawn("stepwell", "worker", "--concurrency", "16")
        with Api(fleet, "--flower-url", FLOWER) as api:
            fleet.wait_until_listed(worker)
            yield api


@pytest.fixture
def api(deployment):
    """A server and a worker. No run is live when a test begins, and no request may crash."""
    logged = len(deployment.process.log)
    yield deployment
    client = deployment.fleet.client
    for status in ("queued", "running", "waiting"):
        for run in client.runs.list(status=status):
            client.run(run.id).cancel()
    deployment.fleet.wait_until_at_rest()
    assert "Traceback" not in deployment.process.log[logged:]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "the console's tests need chromium on PATH: `make test` installs it"
    expect.set_options(timeout=8000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(api, browser):
    """Opens a page of the console. A script's error, or a load from elsewhere, fails the test."""
    contexts, troubles = [], []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            troubles.append(message.text)

    def on_request(request):
        if not request.url.startswith(api.url):
            troubles.append(request.url)

    def open_page(route="", token="root", viewport=DESK):
        contexts.append(browser.new_context(viewport=viewport))
        page = contexts[-1].new_page()
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", troubles.append)
        if token:
            page.add_init_script(f"sessionStorage['stepwell-token'] = '{secret_of(token)}'")
        page.goto(f"{api.url}/#/{route}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert troubles == []
