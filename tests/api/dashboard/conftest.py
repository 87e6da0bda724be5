import functools

import pytest
from playwright.sync_api import expect

from tests.api.dashboard.browsing import CHROMIUM, DESKTOP, chromium

expect.set_options(timeout=60_000)

# The page refreshes itself every five seconds, and several tests wait for that.
_REFRESH_SOONER = """{
  const original = setTimeout;
  window.setTimeout = (work, ms, ...rest) => original(work, ms === 5000 ? 1000 : ms, ...rest);
}"""


# Playwright's event loop must be gone before the tests of another module need their own.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with chromium() as launched:
        yield launched


class _WatchedPage:
    """A page on which a script error, a breach of the CSP or a request to elsewhere is a fault."""

    def __init__(self, context):
        self.faults, self._origin = [], None
        self.page = page = context.new_page()
        page.add_init_script(_REFRESH_SOONER)
        page.set_default_timeout(60_000)
        page.on("pageerror", self.faults.append)
        page.on("console", self._check_message)
        page.on("request", self._check_request)

    def open(self, proxy, fragment="", size=DESKTOP):
        self._origin = proxy.url
        self.page.set_viewport_size(size)
        self.page.goto(f"{proxy.url}/dashboard#{fragment}")
        return self.page

    def _check_message(self, message):
        if message.type == "error" and "Failed to load" not in message.text:
            self.faults.append(message)

    def _check_request(self, request):
        if not request.url.startswith(self._origin) or "secret" in request.url:
            self.faults.append(request)


@pytest.fixture(scope="module")
def _shared(browser):
    """One page for a module's tests, since starting a page is much of a test."""
    with browser.new_context() as context:
        yield _WatchedPage(context)


@pytest.fixture
def visit(_shared, serve):
    """Loads the dashboard of a proxy from `serve`, and leaves it before that proxy stops."""
    _shared.faults.clear()
    yield _shared.open
    _shared.page.evaluate("localStorage.clear(), sessionStorage.clear()")
    _shared.page.goto("about:blank")
    _shared.page.emulate_media(color_scheme="light")
    assert not _shared.faults


@pytest.fixture
def show(_shared, proxy):
    """Goes to an address in the dashboard of the module's `proxy`, without loading it again."""
    _shared.faults.clear()
    yield functools.partial(_shared.open, proxy)
    _shared.page.unroute_all()
    assert not _shared.faults
