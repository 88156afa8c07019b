"""What the tests that drive a real Chromium share."""

import shutil

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def launch(playwright, *flags):
    # Without Chromium on the PATH, Playwright's own is used: `playwright install chromium`.
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*OFFLINE, *flags])


class Visits:
    def __init__(self, browser, url, token):
        self._browser, self._url, self._token = browser, url, token
        self._contexts, self._errors = [], []

    def __call__(self, path, token=None, url=None, **options):
        context = self._browser.new_context(base_url=url or self._url, **options)
        self._contexts.append(context)
        if token != "":
            context.add_cookies(
                [{"name": "pilothouse-token", "value": token or self._token, "url": self._url}]
            )
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self._errors.append(error.message))
        page.on(
            "console", lambda line: "Content Security Policy" in line.text and self._errors.append(line.text)
        )
        page.goto(path)
        return page

    def close(self):
        for context in self._contexts:
            context.close()
        return self._errors


def live(page):
    expect(page.locator("#connection")).to_have_text("Live")
    page.evaluate("window.neverReloaded = true")
    return page


def row(page, name):
    return page.locator("tbody tr").filter(has=page.get_by_role("link", name=name, exact=True))


def flaws(page):
    """What axe-core holds against the page, and whether it is wider than the screen."""
    too_wide = page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]
    return [
        *[(page.url, "scrolls sideways")] * too_wide,
        *(
            (page.url, each["id"], each["nodes"][0]["html"])
            for each in Axe().run(page).response["violations"]
            if each["impact"] in ("serious", "critical")
        ),
    ]
