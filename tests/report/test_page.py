"""The page, in a real browser."""

import random

import pytest

from snugfit.advice.result import Advice, Floor, Way
from snugfit.api.inspect import inspect
from snugfit.footprint.holders import Holder
from snugfit.formats import program as p
from snugfit.planner.result import Region
from snugfit.report.html import inspection_page, plan_page, refusal_page
from snugfit.report.text import plain
from snugfit.target import Bank, Target
from tests.footprint.programs import HOSTILE, chain, hostile, method, not_understood, tensor
from tests.planner.test_limits import MODEL
from tests.report.browser import CHROMIUM, CONTROL, SHIFT
from tests.report.pages import VIEW, names, page_of, pixel, point, subject
from tests.report.test_xnnpack import figures, many, with_unreadable

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

SMALL = chain(1024, 4096, 2048, 1024)


def many_tensors(count):
    """Each is read once, 40 instructions after it is made."""
    rng = random.Random(0)
    values = [tensor(16 * rng.randint(1, 64), 1024 * (at % 41)) for at in range(count)]
    return method(values, [("aten::mul.out", max(0, at - 40), at - 1, at) for at in range(1, count)])


def test_tensors_are_drawn_where_and_when_they_live(show):
    page = show(page_of(SMALL))
    assert pixel(page, 0.3, 2500)[3] == 255
    assert pixel(page, 2.3, 2500)[3] == 0
    assert pixel(page, -0.5, 300) not in (pixel(page, 0.3, 2500), pixel(page, 2.3, 2500))
    page.mouse("mouseMoved", point(page, 1.3, 2500))
    details = page.texts("#tooltip div")
    assert details[0].split() == ["value:1", "uint8[4096]"] and "written by aten::relu.out" in details
    assert details[-1] == "At instruction 1, aten::relu.out: 6,144 B (6 KiB) live"


def test_zoom_pan_and_reset(show):
    page = show(page_of(chain(*[1024] * 32)))
    whole = page.value(VIEW)
    page.drag(point(page, 4, 4096), point(page, 12, 16384))
    assert page.value(VIEW) == pytest.approx([4, 12, 4096, 16384], rel=0.05)
    page.drag(point(page, 8, 8192), point(page, 6, 8192), SHIFT)
    assert page.value(VIEW)[:2] == pytest.approx([6, 14], rel=0.05)
    page.drag(point(page, 8, 8192), point(page, 8, 8192), clicks=2)
    assert page.value(VIEW) == whole
    page.mouse("mouseWheel", point(page, 8, 8192), deltaX=0, deltaY=-100, modifiers=CONTROL)
    page.settle()
    assert page.value(VIEW)[1] < whole[1]
    page.click("#zoom-out")
    assert page.value(VIEW) == pytest.approx(whole)


def test_the_table_sorts_filters_and_selects(show):
    page = show(page_of(SMALL))
    assert names(page)[:2] == ["value:1", "value:2"]
    page.click('[data-key="offset"]')
    assert names(page) == ["input:0", "value:1", "value:2", "output:0"]
    page.click('[data-key="offset"]')
    assert names(page)[0] == "output:0"
    page.click("#at-peak")
    assert names(page) == ["value:2", "value:1"]
    page.type("#search", "RELU 2048")
    assert names(page) == ["value:2"]
    assert pixel(page, 0.3, 2500)[3] < 100 and pixel(page, 2.3, 5600)[3] == 255
    page.click("#rows .row")
    assert page.value("board.charts[0].selected.name") == "value:2"


def test_the_theme_follows_the_system_and_can_be_switched(show):
    page = show(page_of(SMALL), dark=True)
    background = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] * 1"
    dark, tensor_colour = page.value(background), pixel(page, 0.3, 2500)
    page.click("#theme")
    assert dark < 50 and page.value(background) > 200 and pixel(page, 0.3, 2500) != tensor_colour


def test_hostile_names_stay_text(show):
    drawn = subject(hostile(), Target((Bank(HOSTILE, 4096),)))
    page = show(plan_page(drawn, drawn, title=HOSTILE, regions=[Region(HOSTILE, 0, 1, (0,), 2, HOSTILE)]))
    page.mouse("mouseMoved", point(page, 0.3, 100, chart=1))
    for selector in (
        "h1",
        "#method option",
        ".bank h3",
        ".arena h3",
        ".uncounted",
        ".cuts td",
        ".peak",
        "#tooltip div",
    ):
        assert any(plain(HOSTILE) in text for text in page.texts(selector)), selector
    assert any(plain(HOSTILE) in text for text in page.texts("#rows [role=gridcell]"))
    assert page.value("[document.images.length, document.scripts.length]") == [0, 2]


def test_hostile_advice_stays_text(show):
    holders = (Holder(HOSTILE, "pool", 9, HOSTILE),)
    advice = Advice(
        9, holders, (Way("plan", HOSTILE, 8, False, HOSTILE, 7),), 1, Floor(9, HOSTILE, holders), (HOSTILE,)
    )
    page = show(refusal_page(subject(hostile()), HOSTILE, advice, title="model.pte"))
    for selector in (".verdict", ".ways code", ".ways li p", ".ways > p", ".floor td", ".floor code", ".floor .note"):
        assert any(plain(HOSTILE) in text for text in page.texts(selector)), selector
    assert page.value("[document.images.length, document.scripts.length]") == [0, 2]


def test_a_plan_shows_both_programs_to_one_scale(show):
    before, after = subject(p.Program((SMALL,))), subject(p.Program((chain(1024, 1024, 1024),)))
    regions = [Region("forward", 1, 1, (1, 2), 4, "rows"), Region("other", 0, 0, (0,), 2, "elsewhere")]
    page = show(plan_page(before, after, title="plan", regions=regions))
    assert [text.split(":")[0] for text in page.texts(".ram > h3")] == ["Before", "After"]
    assert page.value("board.charts.map((chart) => chart.extent)") == [8192, 8192]
    assert page.texts(".scale") == ["Scale: 8 KiB high"] * 2
    assert page.texts(".cuts td") == ["cut 1", "1 to 2", "1", "4", "rows"]
    assert len(names(page)) == 3
    page.drag(point(page, 0.3, 2500), point(page, 0.3, 2500))
    assert len(names(page)) == 4 and page.texts("#rows .selected > :first-child") == ["value:1"]


def test_methods_without_memory_or_not_understood(show):
    unplanned = method([tensor(8), tensor(8)], [("aten::relu.out", 0, 1)], name="unplanned")
    page = show(page_of(unplanned, not_understood()))
    assert "cannot be followed" in page.texts(".method .bad")[0]
    page.choose("#method", 0)
    assert page.texts(".method .note")[1:] == ["It has no planned memory."]


@pytest.mark.parametrize("others", [[], [SMALL, chain(16, 16, name="other")]])
def test_constant_methods_are_folded_into_one_line(show, others):
    constants = [method([p.Int(at)], [], name=f"get_{at}", inputs=()) for at in range(30)]
    page = show(page_of(*constants, *others))
    assert page.texts(".constants summary") == ["30 methods that only return constants"]
    assert page.texts(".constants p")[0].split(", ") == [each.name for each in constants]
    assert page.texts("#method option") == [each.name for each in others]


def test_twenty_thousand_tensors_make_no_more_elements_than_twenty(show):
    page = show(page_of(many_tensors(20_000)))
    assert page.texts("#count") == ["20,000 of 20,000"]
    assert page.value("document.querySelectorAll('*').length") < 500
    page.click('[data-key="first"]')
    page.value("byId('scroller').scrollTop = 1e9")
    page.settle()
    assert names(page)[-1] == "output:0"
    page.type("#search", "value:12345")
    page.click("#rows .row")
    page.mouse("mouseMoved", point(page, 12350, 1024 * (12345 % 41) + 8))
    assert page.texts("#tooltip div")[0].startswith("value:12345 ")


def test_the_page_lists_the_parts_of_ram_and_the_peak_inside_a_delegate(show):
    result = inspect(with_unreadable(many(30), 1))
    page = show(inspection_page(result, title="model.pte"))
    assert sum(figures(page.texts(".parts")[0].split(". ")[0].split(" + "))) == result.ram_bytes
    assert "and 19 more" in page.texts(".inside td") and "fp32[4, 8]" in page.texts(".delegate .at-peak td")
    assert page.texts(".delegate .peak")[0].endswith("live at node 0, FullyConnected")
    assert "delegate 1 of method 'forward' (its data is of a version" in page.texts(".uncounted")[0]
    assert page.texts(".ram > h3")[0].startswith(f"RAM >= {result.ram_bytes:,} B")
    assert "XNNPACK FullyConnected +1" in page.texts("#rows [role=gridcell]")


def test_the_page_lists_what_limits_cost(show):
    inspection = inspect(MODEL)
    text = show(inspection_page(inspection, title="model.pte")).value("document.querySelector('.limits').innerText")
    assert "dim 0 is dynamic" in text and "--max-shape input:0=16x16" in text
    assert all(f"{cost.ram_bytes:,}" in text for cost in inspection.limits.costs)
