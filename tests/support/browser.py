"""Headless Chromium, cut off from everything but one server."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.programs import require

_FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MARKUP = '<img src=x onerror="document.title=1">'

expect.set_options(timeout=30_000)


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
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page, faults


@contextmanager
def cleaned_after(page, faults):
    """Lends the dashboard's page to one test, which must leave no fault in it."""
    page.set_default_timeout(30_000)
    page.set_viewport_size({"width": 1280, "height": 800})
    yield page
    page.evaluate("location.host && (sessionStorage.clear(), localStorage.clear())")
    page.unroute_all(behavior="ignoreErrors")
    page.goto("about:blank")
    seen, faults[:] = faults[:], []
    assert seen == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def visit(page, fragment, key="caller"):
    page.goto(f"/{fragment}")
    sign_in(page, key)


def stub(page, path, reply):
    """The server still refuses a call without a key, which is what makes the page ask for one."""

    def answer(route):
        return route.fulfill(json=reply) if "authorization" in route.request.headers else route.fallback()

    page.route(f"**{path}", answer)


def arm_row(page, arm):
    return page.locator("#arms tbody tr").filter(has=page.get_by_text(arm, exact=True))


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def fits_a_phone_and_has_no_markup(page):
    page.set_viewport_size({"width": 360, "height": 800})
    return fits(page) and page.locator("main img").count() == 0


def find_arm(page, text):
    page.get_by_label("Find an arm").fill(text)
    press(page, "Find")
