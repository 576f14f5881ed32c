import shutil

import pytest

from tests.tiny_runs import HELD_ROWS, RUBRIC, RUBRIC_ROWS, Runs


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium from the PATH, with no network."""
    if not (
        path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    ):
        pytest.skip("the pages' tests need Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def open_page(browser):
    """Opens a file, and fails the test if it asks for another, opens a dialog or logs an error."""
    events = []

    def open_(path, **options):
        page = browser.new_page(offline=True, **options)
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", events.append)
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield open_
    assert not events


@pytest.fixture(scope="session")
def finished_run(tiny_model, tmp_path_factory):
    """Two steps, each saved and evaluated, with every way to give a model rules. Copy it to change it."""
    runs = Runs(tiny_model, tmp_path_factory.mktemp("finished"))
    hidden = {"text": "No full stop.", "check": "punctuation:punctuation_dot", "hidden": True}

    def file(rows, name):
        shared = {"system": "Be brief.", "rubric": [*RUBRIC, hidden]}
        return runs.file([{"ticket": row["prompt"], **shared} for row in rows], name)

    return runs.train(
        f"data.train={file(RUBRIC_ROWS, 'tickets.jsonl')}",
        f"data.eval={file(HELD_ROWS, 'held.jsonl')}",
        "data.columns={prompt: ticket}",
        "reward.global_rubric=[{text: Never shout., check: 'punctuation:punctuation_exclamation'}]",
        "prompt.template='Ticket: {prompt}'",
        *("optim.lr=0.03", "credit.kind=uniform", "eval.every=1", "run.save_every=1"),
        rows=None,
    )
