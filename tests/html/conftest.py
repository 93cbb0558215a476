import os

import pytest

from benchmarks.browser import LAPTOP, NoBrowserError, chromium, firefox
from tests.support.steady import made_up_node_times

BROWSERS = {"chromium": chromium, "firefox": firefox}
# Playwright waits for each event itself, so this only ends a hang.
PATIENCE_MILLISECONDS = 300_000


@pytest.fixture(scope="package", autouse=True)
def _made_up_node_times():
    with made_up_node_times():
        yield


# Playwright keeps an event loop running in this thread, so it must be gone before other tests run.
@pytest.fixture(scope="module")
def browser():
    try:
        with BROWSERS[os.environ.get("GRAPHSCOPE_BROWSER", "chromium")]() as launched:
            yield launched
    except NoBrowserError as error:
        if os.environ.get("GRAPHSCOPE_REQUIRE_BROWSER"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(offline=True)
    page.set_default_timeout(PATIENCE_MILLISECONDS)
    return page


@pytest.fixture
def chromium_only(browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Playwright can neither double-click nor set the system's theme in Firefox")


@pytest.fixture
def show(tab, tmp_path):
    """Saves a result and opens it. Any console message, dialog or request fails the test."""
    addresses, problems = [], []
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(error.stack),
        "dialog": lambda dialog: (problems.append(dialog.message), dialog.dismiss()),
        "request": lambda asked: asked.url in addresses or problems.append(asked.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size(LAPTOP)
    tab.emulate_media(color_scheme="light")

    def opened(result, **options):
        addresses.append(result.save(tmp_path / f"{len(addresses)}.html", **options).as_uri())
        tab.goto(addresses[-1])
        return tab

    yield opened
    tab.evaluate("null")  # A round trip delivers the events that are still on their way.
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems
