"""A headless Chromium for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest

_NO_BACKGROUND_TRAFFIC = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    """Skips the test if Playwright or the browser is not installed."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright, from the dev extra")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=program, args=["--disable-gpu", *_NO_BACKGROUND_TRAFFIC]
        )
        yield browser
        browser.close()
