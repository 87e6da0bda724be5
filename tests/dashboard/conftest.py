import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import CHROMIUM, chromium

expect.set_options(timeout=60_000)


# Playwright's event loop must be gone before the tests of another module need their own.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, serve):
    """Opens the dashboard. A script error, a breach of the CSP or a request to elsewhere fails the test."""
    context, faults = browser.new_context(viewport={"width": 1440, "height": 1000}), []
    context.set_default_timeout(60_000)

    def open_page(proxy, fragment="", size=None):
        page = context.new_page()
        if size:
            page.set_viewport_size(size)
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda m: m.type == "error" and "Failed to load" not in m.text and faults.append(m)
        )
        page.on(
            "request", lambda r: (r.url.startswith(proxy.url) and "secret" not in r.url) or faults.append(r)
        )
        page.goto(f"{proxy.url}/dashboard#{fragment}")
        return page

    yield open_page
    context.close()
    assert not faults
