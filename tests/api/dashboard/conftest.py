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


def _watched(context, proxy, faults):
    """A page on which a script error, a breach of the CSP or a request to elsewhere is a fault."""
    page = context.new_page()
    page.add_init_script(_REFRESH_SOONER)
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda m: m.type == "error" and "Failed to load" not in m.text and faults.append(m))
    page.on("request", lambda r: (r.url.startswith(proxy.url) and "secret" not in r.url) or faults.append(r))
    return page


@pytest.fixture
def visit(browser, serve):
    """Opens the dashboard in a new page, which closes before a proxy from `serve` does."""
    context, faults = browser.new_context(viewport=DESKTOP), []

    def open_page(proxy, fragment=""):
        page = _watched(context, proxy, faults)
        page.goto(f"{proxy.url}/dashboard#{fragment}")
        return page

    yield open_page
    context.close()
    assert not faults


@pytest.fixture(scope="module")
def _shared(browser, proxy):
    with browser.new_context() as context:
        faults = []
        yield _watched(context, proxy, faults), faults


@pytest.fixture
def show(_shared, proxy):
    """Goes to an address in the one page of the module's `proxy`, since loading a page is most of a test."""
    page, faults = _shared

    def go(fragment="", size=DESKTOP):
        page.set_viewport_size(size)
        page.goto(f"{proxy.url}/dashboard#{fragment}")
        return page

    faults.clear()
    yield go
    page.unroute_all()
    assert not faults
