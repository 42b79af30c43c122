import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.site import Tab, create_console_project
from tests.server.server_process import Server

TIMEOUT_MS = 60_000


# Playwright holds the thread's event loop while it runs, so it must end with this package.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the console's tests need chromium on PATH: apt-get install chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        # Playwright itself turns off Chromium's updates, sync and background requests.
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="package")
def console_server(browser, tmp_path_factory):
    with Server(create_console_project(tmp_path_factory.mktemp("console") / "project")) as server:
        yield server


@pytest.fixture
def tab(browser, console_server):
    """A new tab. On teardown, assert that it logged no unexpected error and sent requests only to the test
    server.
    """
    with browser.new_context(viewport={"width": 1400, "height": 900}, reduced_motion="reduce") as context:
        context.set_default_timeout(TIMEOUT_MS)
        tab = Tab(context.new_page(), console_server)
        yield tab
    expected_errors = [f"responded with a status of {status}" for status in tab.expected_statuses]
    assert [error for error in tab.errors if not any(expected in error for expected in expected_errors)] == []
    assert tab.requests
    for request in tab.requests:
        assert request.url.startswith(f"{console_server.url}/")
        assert request.headers.get("authorization", "no token").split()[-1] not in request.url
