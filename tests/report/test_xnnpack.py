"""XNNPACK's memory in every report and limit. How near the figures are to the real heap is tested elsewhere."""

import json
import re
from dataclasses import replace

import pytest

import snugfit
from snugfit.footprint.breakdown import delegates_by_reason
from snugfit.formats.blob import Span
from snugfit.formats.delegates import XNNPACK_PADDING
from snugfit.formats.reader import read_program
from snugfit.report.diff import diff_text
from snugfit.report.estimate import estimate_text
from snugfit.report.header import c_header
from snugfit.report.inspect import inspection_text
from snugfit.report.plan import plan_text
from tests.footprint.programs import pte
from tests.footprint.programs import snugfit as command
from tests.report.test_header import macros
from tests.support.programs import method_of, with_method
from tests.support.xnn_builder import XnnBuilder


def widening(channels=32):
    """Its arguments are the same, however large the tensor between its convolutions."""
    b = XnnBuilder()
    g = b.graph()
    wide = g.conv(g.to_nhwc(g.input(b.input([1, 3, 32, 32]))), channels, padding=1)
    data = b.build(*g.call(g.to_nchw(g.conv(wide, 3, padding=1))))
    return with_method(data, arena_sizes=(0, method_of(data).arena_sizes[1] + XNNPACK_PADDING))


def many(count):
    b = XnnBuilder()
    y = b.input([4, 8])
    for _ in range(count):
        g = b.graph()
        (y,) = g.call(g.node("Sigmoid", g.linear(g.input(y), 8)))
    return b.build(y)


def with_unreadable(data, number):
    program = read_program(Span.of(data))
    at = program.methods[0].delegates[number].data_index
    later = program.segments[at].read().replace(b"XN01", b"XN99")
    return pte(replace(program, segments=(*program.segments[:at], Span.of(later), *program.segments[at + 1 :])))


def figures(lines, column=0):
    return [int(re.findall(r"(?<= )\d[\d,]*(?= |$)", line)[column].replace(",", "")) for line in lines]


def block(text, title):
    return next(part for part in text.split("\n\n") if part.lstrip().startswith(title)).splitlines()


def test_an_estimate_adds_up_and_is_marked():
    result = snugfit.estimate(widening(), budget="1GiB")
    [host], [method] = result.devices, result.methods
    assert host.delegate_parts.workspace >= 32 * 32 * 32 * 4 and host.delegate_parts.packed_weights >= 2 * 32 * 27 * 4
    assert result.ram_bytes == host.arena_bytes + host.method_allocator_bytes + host.delegate_bytes
    assert (host.ram_certainty, method.scratch_certainty, result.uncounted) == ("estimated", "exact", ())
    *parts, total = figures(block(estimate_text(result, ""), "Program on cpu")[1:])
    assert sum(parts) == total == result.ram_bytes
    defined = macros(c_header(result))
    assert (defined["SNUGFIT_RAM_IS_EXACT"], defined["SNUGFIT_RAM_IS_ESTIMATE"]) == ("0", "1")
    pools = ("METHOD_FORWARD_ARENA_1", "METHOD_ALLOCATOR", "DELEGATE_HEAP")
    assert sum(int(defined[f"SNUGFIT_{pool}_BYTES"][:-1]) for pool in pools) == result.ram_bytes


def test_every_verb_gives_the_same_figures():
    data, board = widening(), snugfit.Target((snugfit.Bank("dram"),), xnnpack=snugfit.Xnnpack.preset("android"))
    result, inspected = snugfit.estimate(data, target=board), snugfit.inspect(data, target=board)
    before, [host], [bank] = snugfit.plan(data, target=board).before, result.devices, result.banks
    assert result.ram_bytes == inspected.ram_bytes == before.ram
    assert result.ram_bytes == snugfit.diff(data, data, target=board).totals[0].new_bytes
    assert host.delegate_parts == inspected.delegate_parts == before.delegate_parts
    assert host.delegate_bytes == inspected.delegate_bytes == before.delegates == bank.delegates
    assert host.method_allocator_bytes == before.method_allocator == bank.method_allocator
    assert host.method_allocator_bytes == inspected.methods[0].method_allocator_bytes
    *_, row = block(estimate_text(result, ""), "Pool")
    assert sum(figures([part])[0] for part in row.split("  ")[-1].split(" + ")) == bank.required


def test_a_budget_holds_it():
    data = widening()
    [host] = snugfit.estimate(data).devices
    assert [snugfit.estimate(data, budget=host.ram_bytes - less).fits for less in (0, 1)] == [True, False]


def test_missing_padding_is_for_plan_to_mend():
    result = snugfit.estimate(many(1), budget="1GiB")
    assert [finding.kind for finding in result.rejections] == ["padding"]
    assert snugfit.estimate(many(1), budget="1GiB", advice=True).advice.ways[0].fits
    assert snugfit.estimate(snugfit.plan(many(1)).to_bytes(), budget="1GiB").fits


def test_growth_inside_a_delegate_fails_a_diff():
    result = snugfit.diff(widening(32), widening(128), max_growth="2%")
    assert result.within_limit is False and result.estimated and not (result.tensors or result.uncounted)
    assert result.delegates[0].name == "delegate 0 (XNNPACK Conv2d +3) workspace"
    assert sum(pool.growth for pool in result.pools if pool.name not in ("file", "weights")) == result.totals[0].growth
    assert "estimated" in diff_text(result, 10)


def test_inspect_names_the_peak_inside_a_delegate():
    result = snugfit.inspect(widening())
    [method] = result.methods
    [inside], [arena] = method.delegate_memory, method.arenas
    assert inside.peak.kind == "Conv2d" and (1, 32, 32, 32) in [tensor.shape for tensor in inside.peak.tensors]
    assert (arena.peak_operator, arena.peak_label) == ("XnnpackBackend", "XNNPACK Conv2d +3")
    text = inspection_text(result, 10)
    assert "fp32[1, 32, 32, 32]" in text and "not counted" not in text.lower()
    total, *parts = figures(block(text, "RAM"))
    assert sum(parts) == total


def test_many_delegates_are_folded_into_a_row_that_keeps_the_sum():
    result = snugfit.inspect(many(40))
    text = inspection_text(result, 3)
    assert len(text.splitlines()) < 45 and "and 37 more" in text
    rows = block(text, "Inside XNNPACK")[2:6]
    assert sum(figures(rows, -2)) == result.delegate_parts.packed_weights


def test_a_delegate_that_cannot_be_read_is_named_with_the_reason():
    whole, data, why = many(3), with_unreadable(many(3), 1), "a version that this snugfit does not know"
    result, compared = snugfit.estimate(data), snugfit.diff(whole, data)
    assert result.devices[0].ram_certainty == "unknown" and result.devices[0].delegate_bytes
    assert [each.delegate for each in result.methods[0].unread_delegates] == [1]
    assert compared.uncounted == ("XnnpackBackend",)
    for text in (estimate_text(result, ""), inspection_text(snugfit.inspect(data), 10), *compared.warnings):
        assert re.search(f"delegate 1 .*{why}", text)


def test_reasons_are_folded():
    reasons = [(9, "rare"), *((number, "common") for number in range(5))]
    assert delegates_by_reason(reasons) == [("delegates 0, 1, 2 and 2 more", "common"), ("delegate 9", "rare")]
    assert delegates_by_reason((n, str(n)) for n in range(7))[5:] == [("delegates 5, 6", "for other reasons")]


@pytest.mark.parametrize("options", [{}, {"smallest": True}])
def test_a_plan_adds_up_and_names_its_floor(options):
    result = snugfit.plan(widening(), **options)
    text = plan_text(result, None)
    total, *parts = text.split("\n\n")[0].splitlines()[1:-2]
    for column, sizes in enumerate((result.before, result.after)):
        assert sum(figures(parts, column)) == figures([total], column)[0] == sizes.ram
    assert sum(saving.bytes for saving in result.savings) == result.before.ram - result.after.ram
    assert f"{result.after.ram / result.after.delegate_parts.packed_weights:,.2f} times the floor" in text


def test_a_plan_credits_delegates_and_lists_those_that_it_left():
    result = snugfit.plan(widening())
    assert max(result.savings, key=lambda saving: saving.bytes).name == "delegates"
    assert not any("XnnpackBackend" in line for line in result.left_alone)
    assert (
        sum(saving.instructions for saving in result.savings) == result.before.instructions - result.after.instructions
    )
    left = snugfit.plan(with_unreadable(with_unreadable(many(4), 1), 3)).left_alone
    assert left[0] == "forward: XNNPACK delegates 1, 3 (its data is of a version that this snugfit does not know)"


def test_regions_within_one_delegate_call_are_told_apart():
    b = XnnBuilder()
    g = b.graph()
    y = g.input(b.input([256, 8]))
    for _ in range(2):  # a transpose between the two ends every cut
        y = g.linear(g.node("Gelu", g.linear(y, 512)), 8)
        y = g.reshape(g.transpose(g.reshape(y, 16, 16, 8), 1, 0, 2), 256, 8)
    result = snugfit.plan(b.build(*g.call(y)), smallest=True, max_file_growth="1MiB")
    first, second = result.regions
    assert first.original == second.original == (0,) and first.first < first.last < second.first < second.last
    assert re.search(r"instruction 0 .* pieces .* operators to [A-Z]", plan_text(result, None))


def test_a_phone_needs_no_target_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pte").write_bytes(widening())
    (tmp_path / "android").mkdir()
    (tmp_path / "ios").write_text("xnnpack = { threads = 7 }")
    done = command("estimate", "model.pte", "--target", "android", "--budget", "64K")
    assert "on arm64" in done.stdout and "-o model.fit.pte --target android" in done.stdout
    assert json.loads(command("estimate", "model.pte", "--target", "ios", "--json").stdout)["xnnpack"]["threads"] == 7
