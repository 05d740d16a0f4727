import pytest

from tests.report.browser import Browser


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    running = Browser(tmp_path_factory.mktemp("profile"))
    yield running
    running.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. Afterwards it must have raised nothing, and have asked for no file but itself."""

    def open_page(html, **options):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        browser.open(tmp_path / "page.html", **options)
        return browser

    yield open_page
    assert browser.faults() == []
    assert len(browser.seen("Network.requestWillBeSent")) == 1
