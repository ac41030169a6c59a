"""One way to work the console in Chromium and in Firefox, with a real pointer and keyboard.

Playwright drives only its own build of Firefox, so Selenium drives the stock one.
"""

import os
import re
import shutil
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from playwright.sync_api import sync_playwright
from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder

from tests.server.deployment import secret_of
from tests.support.waiting import wait_for

LAPTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 740}

# With no names resolved and no proxy, nothing of the browser's own gets beyond 127.0.0.1.
FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "media.gmp-manager.updateEnabled": False,
}
CHROMIUM_OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
CHROMIUM_FEATURES_OFF = [
    # Every window would load these two pages for its address bar, at thrice the cost of its own.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup"),
    # Playwright's own list, which this one replaces.
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "HttpsUpgrades"),
    *("HttpsFirstBalancedModeAutoEnable", "LensOverlay", "MediaRouter", "PaintHolding"),
    *("SuppressFullscreenFromUnfocusedView", "ThirdPartyStoragePartitioning", "OptimizationHints"),
    *("AvoidCorsURLLoaderRestartOnRedirect", "NetworkTimeServiceQuerying", "AimEnabled"),
    "PreconnectToSearch",
]

# Each is a function of one argument. A dialog that is open is all that can be worked.
_TEXTS = "css => [...document.querySelectorAll(css)].map(one => one.innerText).join('\\n')"
_SPOT = """([css, words, mustWork]) => {
  const scope = document.querySelector('dialog[open]') ?? document;
  const found = [...scope.querySelectorAll(css)].find(one => one.checkVisibility()
    && new RegExp(words).test(one.ariaLabel ?? one.innerText.trim()));
  if (!found || (mustWork && found.matches(':disabled'))) return null;
  const middle = () => {
    const { x, y, width, height } = found.getBoundingClientRect();
    return [Math.round(x + width / 2), Math.round(y + height / 2)];
  };
  const isClear = found.contains(document.elementFromPoint(...middle()));
  if (!isClear) found.scrollIntoView({ block: 'center' });
  return middle();
}"""
_CONTROL = """label => [...document.querySelectorAll('input, textarea, select')]
  .find(one => (one.ariaLabel ?? one.labels[0]?.innerText.trim()) === label)"""


class Tab:
    """A browser gives it `go`, `run`, `click`, `type`, `key` and `close`. All else waits."""

    def text(self, css="body"):
        return " ".join(self.run(_TEXTS, css).split())

    def expect(self, css, *words):
        try:
            wait_for(lambda: all(one in self.text(css) for one in words), timeout=30)
        except AssertionError:
            pytest.fail(f"{css} lacks some of {words}: {self.text(css) or self.text()}")

    def count(self, css):
        return self.run("css => document.querySelectorAll(css).length", css)

    def expect_no(self, css):
        wait_for(lambda: not self.count(css), f"{css} to go")

    def spot(self, label, must_work=False):
        """Where the button or link with this label is."""
        wanted = ["button, a, label", f"^{re.escape(label)}$", must_work]
        return wait_for(lambda: self.run(_SPOT, wanted), f"{label!r} on the page")

    def press(self, label):
        self.click(*self.spot(label, must_work=True))

    def pick(self, words):
        """Open the request in the list that has these words."""
        self.click(*wait_for(lambda: self.run(_SPOT, [".queue li a", words, True]), words))

    def value(self, label):
        return self.run(f"label => ({_CONTROL})(label)?.value", label)

    def fill(self, label, text):
        select = f"""label => {{
          const one = ({_CONTROL})(label);
          one?.focus(), one?.select();
          return document.activeElement === one;
        }}"""
        wait_for(lambda: self.run(select, label), f"the field {label!r}")
        self.type(text) if text else self.key("Backspace")

    def follow(self, hash):
        self.run("hash => { location.hash = hash }", hash)

    def sign_in(self, name, stay=False):
        self.fill("Token", secret_of(name))
        if stay:
            self.press("Stay signed in on this device")
        self.press("Sign in")
        self.expect(".me", name)

    @contextmanager
    def at_once(self):
        """No time passes for the page."""
        self.run("() => { window.clockStands = true }")
        yield
        self.run("() => { window.clockStands = false }")


class ChromiumTab(Tab):
    def __init__(self, context, size):
        self.page = context.new_page()
        self.page.set_viewport_size(size)
        self.go, self.run, self.close = self.page.goto, self.page.evaluate, self.page.close
        self.click = self.page.mouse.click
        self.type, self.key = self.page.keyboard.insert_text, self.page.keyboard.press


class FirefoxTab(Tab):
    def __init__(self, driver, size):
        # A window, since a tab behind another is hidden, and so stops reading.
        self._driver, self._home = driver, driver.window_handles[0]
        driver.switch_to.window(self._home)
        driver.switch_to.new_window("window")
        self._handle = driver.current_window_handle
        driver.browsing_context.set_viewport(context=self._handle, viewport=size)

    @property
    def driver(self):
        if self._driver.current_window_handle != self._handle:
            self._driver.switch_to.window(self._handle)
        return self._driver

    def go(self, url):
        self.driver.get(url)

    def run(self, function, argument=None):
        return self.driver.execute_script(f"return ({function})(arguments[0])", argument)

    def click(self, x, y):
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(x, y).click()
        actions.perform()

    def type(self, text):
        webdriver.ActionChains(self.driver).send_keys(text).perform()

    def key(self, name):
        self.type(getattr(webdriver.Keys, name.upper(), name))

    def close(self):
        self.driver.close()
        self._driver.switch_to.window(self._home)


@contextmanager
def launch_chromium():
    program = shutil.which("chromium")
    assert program, "the console's tests need chromium on PATH: `make test` installs it"
    with sync_playwright() as playwright:
        features = f"--disable-features={','.join(CHROMIUM_FEATURES_OFF)}"
        arguments = ["--disable-gpu", features, *CHROMIUM_OFFLINE]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@contextmanager
def launch_firefox():
    program, geckodriver = shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and geckodriver):
        pytest.skip("firefox and geckodriver are not on PATH: `make test` installs them if it can")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program, True
    options.accept_insecure_certs = True
    options.add_argument("-headless")
    for name, value in (FIREFOX_OFFLINE | {"ui.prefersReducedMotion": 1}).items():
        options.set_preference(name, value)
    # Given both paths, Selenium has no cause to start its manager, which downloads and reports.
    quiet = {"SE_OFFLINE": "true", "SE_AVOID_STATS": "true", "no_proxy": "localhost,127.0.0.1"}
    with (
        patch.dict(os.environ, quiet),
        webdriver.Firefox(options, webdriver.FirefoxService(geckodriver)) as driver,
    ):
        yield driver
