"""Selecting, panning and zooming, by keyboard and by mouse."""

import pytest

from tests.footprint.programs import chain
from tests.report.browser import CHROMIUM
from tests.report.pages import VIEW, is_in_sight, names, page_of, point

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

LONG = page_of(chain(*[1024] * 64))


def tab_to(page, selector):
    for _ in range(30):
        page.press("Tab")
        if page.value(f"document.activeElement.matches('{selector}')"):
            return
    raise AssertionError(f"Tab never reaches {selector}")


def has_outline(page, selector):
    return page.value(f"getComputedStyle(document.querySelector('{selector}')).outlineStyle") != "none"


def selected(page):
    return page.texts("#rows .selected > :first-child")


def shows_its_selection(page):
    """Is the middle of the selected tensor on screen, with nothing over it?"""
    time, byte = page.value("((t) => [(t.first + t.last + 1) / 2, (t.offset + t.stop) / 2])(board.charts[0].selected)")
    left, right, low, high = page.value(VIEW)
    is_uncovered = page.value(
        "Boolean(document.elementFromPoint({}, {})?.closest('.plot'))".format(*point(page, time, byte))
    )
    return left < time < right and low < byte < high and is_uncovered


def test_a_chart_is_zoomed_and_panned_by_keyboard(show):
    page = show(LONG)
    whole = page.value(VIEW)
    assert not has_outline(page, ".plot")
    tab_to(page, ".plot")
    assert has_outline(page, ".plot") and "pan" in page.texts("#chart-keys")[0]
    page.press("+", "+")
    left, right, low, high = zoomed = page.value(VIEW)
    assert high - low == whole[3] / 4
    page.press("ArrowRight", "ArrowUp")
    time, bytes_ = (right - left) / 5, (high - low) / 5
    assert page.value(VIEW) == pytest.approx([left + time, right + time, low + bytes_, high + bytes_])
    page.press("ArrowLeft", "ArrowDown")
    assert page.value(VIEW) == pytest.approx(zoomed)
    page.press("-")
    assert page.value(VIEW)[3] == whole[3] / 2
    page.press("0")
    assert page.value(VIEW) == whole


def test_rows_are_selected_by_keyboard(show):
    page = show(LONG)
    tab_to(page, "#scroller")
    assert has_outline(page, "#table")
    page.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp")
    assert selected(page) == names(page)[1:2] == ["value:1"]
    page.press("PageDown", "PageDown")
    assert selected(page) == ["value:17"] and is_in_sight(page, "#rows .selected")
    page.press("Enter")
    assert page.value(VIEW)[3] - page.value(VIEW)[2] < 10_000 and shows_its_selection(page)
    page.press("End")  # the chart follows
    assert selected(page) == ["output:0"] and is_in_sight(page, "#rows .selected") and shows_its_selection(page)
    assert page.value("byId('scroller').getAttribute('aria-activedescendant')") == "row-63"
    page.press("Escape")
    assert selected(page) == [] and page.value("board.charts[0].selected") is None


def test_the_plus_button_zooms_about_the_selected_tensor(show):
    page = show(LONG)
    page.drag(*[point(page, 50, 50.5 * 1024)] * 2)
    assert selected(page) == ["value:50"]
    for _ in range(4):
        page.click("#zoom-in")
        assert shows_its_selection(page)
    assert page.value(VIEW)[2:] == [48.5 * 1024, 52.5 * 1024]


@pytest.mark.parametrize(("width", "height"), [(1400, 900), (400, 700)])
def test_a_click_in_the_chart_brings_its_row_into_sight(show, width, height):
    page = show(LONG, width=width, height=height)
    page.type("#search", "value:7")
    page.click("#at-peak")  # each filter hides the row
    page.value("board.charts[0].plot.scrollIntoView({block: 'end'})")
    page.drag(*[point(page, 12, 12.5 * 1024)] * 2)
    assert selected(page) == ["value:12"] and is_in_sight(page, "#rows .selected") and shows_its_selection(page)
