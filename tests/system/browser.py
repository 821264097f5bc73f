"""The dashboard as a user starts it, and Chromium to look at it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.conftest import STEADYRUN, missing
from tests.system.servers.process import Process, answers, free_port

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# The script has ended, and each chart and placeholder has been drawn.
_SETTLED = """() =>
    document.querySelector('[data-testid=stApp][data-test-script-state=notRunning]')
    && document.querySelector('.sr-title, .sr-heading, .sr-banner, [data-testid=stException]')
    && !document.querySelector('[data-testid=stSkeleton]')
    && [...document.querySelectorAll('[data-testid=stVegaLiteChart]')]
        .every(chart => chart.querySelector('canvas, svg'))
"""


class Dashboard(Process):
    def __init__(self, database, folder):
        self.port = port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [STEADYRUN, "dashboard", "--database", database, "--port", port]
        ready = answers(f"{self.url}/_stcore/health")
        super().__init__(command, folder / f"dashboard-{port}.log", ready, cwd=folder)


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        missing("no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


def settled(page):
    page.wait_for_function(_SETTLED, polling=50, timeout=120_000)
    return page


def visit(page, url):
    page.goto(url, timeout=120_000)
    return settled(page)


def errors_on(page):
    shown = "[data-testid=stException], [data-testid=stAlert], [role=dialog]"
    return page.locator(shown).or_(page.get_by_text("The store cannot be read")).all_inner_texts()
