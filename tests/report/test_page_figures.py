"""The page's figures are those of the other reports, and add up."""

import json

import pytest
from typer.testing import CliRunner

import snugfit
from snugfit.cli.app import app
from snugfit.errors import DoesNotFitError
from snugfit.formats import program as p
from snugfit.report.advice import outcome_of
from snugfit.report.figure import uncounted_text
from snugfit.report.html import inspection_page, plan_page
from snugfit.target import Bank, Target
from tests.footprint.programs import chain, delegated, method, pte, tensor
from tests.manual.test_command_line import EXAMPLE
from tests.report.browser import CHROMIUM
from tests.report.pages import labels, numbers, overprinted, page_of, pixel, point, rows, subject
from tests.report.test_xnnpack import many, widening
from tests.support.int8_networks import int8_network

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

THREE = [chain(4096, 8192, 8192, 4096 + 1024 * at, name=name) for at, name in enumerate(["one", "two", "three"])]


def plan_with_page(model, folder, *options):
    done = CliRunner().invoke(app, ["plan", str(model), "--html", str(folder / "plan.html"), *options])
    return done, (folder / "plan.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    """The JSON and the page of one plan."""
    done, html = plan_with_page(EXAMPLE, tmp_path_factory.mktemp("cut"), "--smallest", "--json")
    return json.loads(done.stdout), html


@pytest.mark.parametrize(
    ("data", "banks", "opening"),
    [
        (pte(*THREE), [Bank("sram", 65536, reserved=((60000, 61000),)), Bank("dram")], "RAM 7"),
        (pte(delegated("Unheard", b"data")), [Bank("sram", 64)], "RAM >= "),
        (widening(), [Bank("sram", 30_000), Bank("dram", 1000)], "RAM "),
    ],
    ids=["three methods", "unknown", "estimated"],
)
def test_ram_and_banks_are_those_of_estimate(show, data, banks, opening):
    board = Target(tuple(banks))
    needed = snugfit.estimate(data, target=board, budget=50_000)
    page = show(inspection_page(snugfit.inspect(data, target=board, budget=50_000), title="model.pte"))
    [heading], pools = page.texts(".ram > h3"), page.texts(".bank h3")
    assert heading.startswith(opening) and heading.endswith("estimated") == bool(needed.xnnpack)
    assert numbers(heading) == [needed.ram_bytes] == [sum(numbers(page.texts(".parts")[0]))]
    assert any(pool.excess for pool in needed.pools)
    for text, pool in zip(pools, needed.pools, strict=True):
        expected = [pool.required, *filter(None, [pool.available, pool.excess])]
        assert text.startswith(f"{pool.name}: ") and numbers(text)[: len(expected)] == expected
        assert ("over by" in text) == bool(pool.excess) == (f"{pool.name} is over by" in page.texts(".verdict")[0])
    assert (">=" in pools[0]) == (">=" in heading)
    assert [sum(numbers(text)) for text in page.texts(".contents")] == [b.required for b in needed.banks if b.required]
    assert page.texts(".uncounted") == [f"Not counted: {uncounted_text(item)}" for item in needed.uncounted]


def test_an_arena_is_drawn_where_it_lies_in_its_bank(show):
    page = show(page_of(*THREE, target=Target((Bank("sram", 65536, address=0x2000_0000),))))
    start = sum(each.arena_sizes[1] for each in THREE[:2])
    assert page.texts(".bank p")[1] == "Its arenas: one 24,576 + two 25,600 + three 26,624"
    assert page.texts(".arena h3") == [f"Arena 1 (sram) of three, 26,624 B (26 KiB), at {0x2000_0000 + start:#x}"]
    bottom = next(label[4] for label in labels(page) if label[0] == "end of bank")
    assert bottom == pytest.approx(page.value(f"board.charts[0].y({65536 - start})") - 5, abs=2)


def test_cuts_have_both_numbers_on_both_charts_and_as_text(show, cut):
    result, page = cut[0], show(cut[1], width=1400)
    regions = [(each["original"][0], each["original"][-1], each["first"], each["last"]) for each in result["regions"]]
    assert len(regions) > 1 and any(region[:2] != region[2:] for region in regions)
    assert [row[1:3] for row in rows(page, ".cuts")[1:]] == [[f"{a} to {b}", f"{c} to {d}"] for a, b, c, d in regions]
    for chart in (0, 1):
        printed = {label[0] for label in labels(page, chart)}
        assert all({f"{a}\u2013{b}", f"{c}\u2013{d}"} <= printed for a, b, c, d in regions[:2])
        spans = [region[2 * chart : 2 * chart + 2] for region in regions]
        for at in (spans[0][0] - 1, *(edge for span in spans for edge in span), spans[-1][1] + 1):
            is_shaded = pixel(page, at, 0, chart, below=6)[3] == 255
            assert is_shaded == any(first <= at <= last for first, last in spans), (chart, at)
    page.mouse("mouseMoved", point(page, regions[0][0] + 0.5, 1000))
    assert page.texts("#tooltip div")[-1].startswith("cut 1: old {} to {}, new {} to {}".format(*regions[0]))
    page.click(".cuts button")
    views = page.value("board.charts.flatMap((chart) => chart.time)")
    assert views == [edge + margin for edge, margin in zip(regions[0], (-1, 2, -1, 2), strict=True)]


def test_a_plan_shows_what_holds_its_ram(show, cut):
    page = show(cut[1])
    for at, side in enumerate(("before", "after"), 1):
        *held, total = (numbers(row[1])[0] for row in rows(page, f".holders:nth-child({at})")[1:])
        assert sum(held) == total == cut[0][side]["ram"] == numbers(page.texts(".ram > h3")[at - 1])[0]


def partial_rows_at_the_peak(page):
    """Of the last chart. Both lists of them must add up to its peak."""
    peak = numbers(page.texts(".peak")[-1])[0]
    *listed, total = rows(page, ".arena:last-child .at-peak")[1:]
    assert sum(numbers(row[2])[0] for row in listed) == numbers(total[2])[0] == peak
    page.click("#at-peak")
    shares = page.texts("#rows .row > :nth-child(5)")
    assert sum(numbers(share)[0] for share in shares) == numbers(page.texts("#sum")[0])[0] == peak
    return [row for row in listed if row[3]]


def test_rows_at_the_peak_count_only_the_live_part_of_a_cut_tensor(show, tmp_path):
    _, html = plan_with_page(EXAMPLE, tmp_path, "--budget", "400K")
    assert partial_rows_at_the_peak(show(html))


def test_rows_at_the_peak_count_once_what_a_result_shares_with_its_operand(show):
    sliding = method([tensor(4096, 512), tensor(3072, 0)], [("aten::relu.out", 0, 1)])
    page = show(page_of(sliding))
    assert partial_rows_at_the_peak(page) == [["output:0", "uint8[3072]", "512", "of 3,072"]]
    assert pixel(page, 0.2, 1500) not in (pixel(page, -0.5, 1500), pixel(page, 1.5, 1500))


def test_the_peak_is_whole_and_no_labels_overprint_at_any_width(show, cut):
    page = show(cut[1])
    arena = snugfit.inspect(EXAMPLE, plans=False).methods[0].arenas[0]
    for width in (1400, 900, 400):
        page.resize(width)
        assert page.texts(".peak")[0].endswith(f"at instruction {arena.peak_instruction}, {arena.peak_operator}")
        assert page.value(
            "[...document.querySelectorAll('html, .peak, h3')].every((e) => e.scrollWidth <= e.clientWidth)"
        )
        assert overprinted(page, 0) == overprinted(page, 1) == []


def test_names_of_branches_that_share_bytes_do_not_overprint(show):
    results = [tensor(1024, 1024), tensor(1024, 1024), tensor(1024)]
    values = [tensor(1024, 0), p.Bool(True), *results, p.Bool(False), tensor(1024, 2048)]
    calls = [p.JumpFalse(1, 4), ("aten::relu.out", 0, 2), p.Move(2, 4), p.JumpFalse(5, 6)]
    calls += [("aten::cos.out", 0, 3), p.Move(3, 4), ("aten::relu.out", 4, 6)]
    page = show(page_of(method(values, calls, inputs=(0, 1))), width=900)
    page.value("board.charts[0].show([5, 8], [0, 3072])")  # both now start at the left edge
    assert {"value:2", "value:3"} <= {label[0].split()[0] for label in labels(page)}
    assert overprinted(page) == []


def test_a_chart_on_another_scale_is_marked(show):
    before, after = (subject(p.Program((chain(size, size),))) for size in (65536, 1024))
    page = show(plan_page(before, after, title="plan"))
    assert page.texts(".scale") == ["Scale: 128 KiB high", "Other scale: 2 KiB high, not 128 KiB"]
    page.click("#one-scale")
    assert page.texts(".scale") == ["Scale: 128 KiB high"] * 2 and not page.texts(".differs")
    page.value("board.charts[1].plot.focus()")
    page.press("+")
    assert page.texts(".differs") == ["Other scale: 64 KiB high, not 128 KiB"]


def test_a_workspace_is_drawn_over_its_delegates_nodes(show):
    inspection = snugfit.inspect(widening())
    page, [delegate] = show(inspection_page(inspection, title="model.pte")), inspection.methods[0].delegate_memory
    peak = delegate.peak
    [text] = page.texts(".delegate .peak")
    assert text.endswith(f"live at node {peak.node}, {peak.kind}")
    assert numbers(text)[0] == peak.scratch + sum(each.size for each in peak.tensors)
    listed = [(row[0], numbers(row[2])[0]) for row in rows(page, ".delegate .at-peak")[1:-1] if row[0] != "scratch"]
    assert listed == [(f"value {each.value}", each.size) for each in peak.tensors]
    assert page.value("board.charts[1].arena.size") == delegate.workspace
    page.value("board.charts[1].plot.scrollIntoView({block: 'center'})")
    step = page.value("board.charts[1].arena.peak") + 0.2
    assert pixel(page, step, 50_000, chart=1)[3] == 255 and pixel(page, -0.5, 50_000, chart=1)[3] == 0
    page.drag(*[point(page, step, 50_000, chart=1)] * 2)
    assert page.texts("#rows .selected > *")[:3] == [listed[0][0], "activation", "fp32[1, 32, 32, 32]"]


def test_another_delegate_can_be_chosen(show):
    page = show(inspection_page(snugfit.inspect(many(3)), title="model.pte"))
    page.choose(".delegate select", 2)
    assert page.texts(".workspace p")[0].startswith("Delegate 2 ") and len(page.texts(".plot")) == 2
    assert page.texts("#listing :checked") == ["Inside delegate 2"] and page.value("board.charts.length") == 2


def test_a_plan_that_does_not_fit_draws_the_advice(show, tmp_path):
    (tmp_path / "a model.pte").write_bytes(int8_network(0, "cortex-m55"))
    options = ["--budget", "500", "--cpu", "cortex-m55", "-o", str(tmp_path / "out.pte")]
    done, html = plan_with_page(tmp_path / "a model.pte", tmp_path, *options)
    assert isinstance(done.exception, DoesNotFitError) and not (tmp_path / "out.pte").exists()
    advice, page = done.exception.advice, show(html)
    assert page.texts(".verdict")[0].startswith("No plan was written. It does not fit 500 bytes")
    assert page.texts(".ways h3 span") == [outcome_of(way) for way in advice.ways]
    assert page.texts(".ways code") == [way.command for way in advice.ways if way.command]
    assert numbers(page.texts(".floor h3")[0]) == [advice.floor.ram_bytes, advice.floor.excess]
    assert [row[0] for row in rows(page, ".holders:not(.floor)")[1:-1]] == [each.name for each in advice.holders]
    over = page.value("((bar) => bar.lastChild.offsetWidth / bar.offsetWidth)(document.querySelector('.ways .meter'))")
    assert over == pytest.approx(advice.ways[0].excess / advice.ways[0].ram_bytes, abs=0.02)
    page.value("navigator.clipboard.writeText = async (text) => { window.copied = text; }")
    page.click(".ways button")
    assert page.value("copied") == advice.ways[0].command and page.texts(".ways button")[0] == "Copied"
    page.value("navigator.clipboard.writeText = () => Promise.reject(new Error('withheld'))")
    page.click(".floor button")
    assert page.value("getSelection().toString()") == advice.floor.command
    assert page.texts(".floor button") == ["Selected"]
