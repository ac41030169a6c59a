"""Every page is opened through a proxy that hears of any uncaught error, which fails the test."""

from functools import partial

import pytest
from playwright.sync_api import expect

from tests.server.console import browsers
from tests.server.console.browsers import LAPTOP, ChromiumTab, FirefoxTab
from tests.server.console.proxy import Proxy
from tests.server.deployment import secret_of
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=PATIENCE * 500)
    with browsers.launch_chromium() as browser:
        # Without animations to draw, an open page costs next to nothing.
        yield browser.new_context(reduced_motion="reduce", ignore_https_errors=True)


@pytest.fixture(scope="session")
def firefox():
    with browsers.launch_firefox() as driver:
        yield driver


@pytest.fixture
def network(api):
    with Proxy(api) as proxy:
        yield proxy


def opener(new_tab, network):
    tabs = []

    def open_tab(route="", token="root", size=LAPTOP):
        tabs.append(tab := new_tab(size))
        tab.go(network.url + (f"#token={secret_of(token)}" if token else f"#/{route}"))
        if token:
            tab.expect(".me", token)
            if route:
                tab.follow(f"#/{route}")
        return tab

    yield open_tab
    for tab in tabs:
        tab.close()
    assert network.troubles == []


@pytest.fixture(params=["chromium", "firefox"])
def open_tab(request, network):
    """Opens a `Tab` of the console. The test runs once in each browser."""
    kind = {"chromium": ChromiumTab, "firefox": FirefoxTab}[request.param]
    yield from opener(partial(kind, request.getfixturevalue(request.param)), network)


@pytest.fixture
def chromium_tab(chromium, network):
    """Opens a `Tab` in Chromium alone."""
    yield from opener(partial(ChromiumTab, chromium), network)


@pytest.fixture
def visit(chromium_tab):
    """Opens a Playwright page of the console, in Chromium alone."""
    return lambda *where, **how: chromium_tab(*where, **how).page
