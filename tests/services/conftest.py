import pytest


@pytest.fixture(scope="module")
def browser(tool):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=tool("chromium"))
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """The test fails if the page runs a script, breaks its own policy or asks another host."""
    page, trouble = browser.new_page(), []
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Policy" in said.text and trouble.append(said.text))
    page.route(
        lambda url: not url.startswith("http://127.0.0.1:"),
        lambda route: (trouble.append(route.request.url), route.abort()),
    )
    yield page
    assert trouble == [] and page.locator("script, [onerror]").count() == 0
    page.close()
