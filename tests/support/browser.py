"""Headless Chromium, cut off from everything but one server."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.programs import require

_FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def offline_page(origin):
    """A page, and a list of its faults: script errors, and requests to other origins, which are never sent."""
    program = require("chromium", "apt-get install chromium")
    faults = []

    def refuse(route):
        faults.append(f"request to {route.request.url}")
        route.abort()

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        page = browser.new_page(base_url=origin)
        page.set_default_timeout(120_000)
        page.context.route(lambda url: not url.startswith(f"{origin}/"), refuse)
        page.on("pageerror", lambda error: faults.append(f"script error: {error}"))
        yield page, faults
