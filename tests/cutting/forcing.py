"""Cut a program at random places, whether that pays or not, and compare what comes of it."""

import random
from dataclasses import replace

import torch

from snugfit.cutting.operand_order import last_operands_first
from snugfit.cutting.regions import Regions
from snugfit.cutting.splits import splits_to_slices
from snugfit.cutting.streaming import Choice, cut_regions
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.ops.pins import find_pinned
from snugfit.planner.obstacles import why_not_cut
from snugfit.planner.options import Options
from snugfit.planner.rewrite import Cutting
from snugfit.planner.search import Search
from snugfit.target import Target
from tests.support.stock import run_stock


def _random_choices(regions, draw):
    end = len(regions.graph.nodes) - 1
    while end > 0:
        if (axes := regions.axes(end)) and draw.random() < 0.8:
            axis, wide = draw.choice(axes), draw.random() < 0.3
            members = [time for time, member in regions.walk(end, axis, wide=wide) if member]
            first, rows = draw.choice([*members, *members[-1:] * 3]), regions.member(end, axis).rows
            yield Choice(first, end, axis, wide, -(-rows // draw.randint(2, 7)))
            end = first
        end -= 1


def cut_at_random(program, seed, *, rules=None, target=None, **options):
    """The new file, unproved, and how many regions it has."""

    def cutter(graph):
        if why_not_cut(graph):
            return Cutting()
        if seed % 5:
            splits_to_slices(graph, 0)
        if seed % 4 == 3:
            last_operands_first(graph)
        choices = list(_random_choices(Regions(graph, rules or {}), random.Random(seed)))[::-1]
        return Cutting(cut_regions(graph, choices, rules or {}, frozenset()))

    return _built(program, cutter, Options(target or Target(), **options))


def cut_last_call(program, axis, step, rules=None):
    """The new file, unproved, with the last call run `step` rows at a time; None if it may not be cut so."""

    def cutter(graph):
        last = len(graph.nodes) - 2
        if last < 1 or axis not in Regions(graph, rules or {}).axes(last):
            return Cutting()
        return Cutting(cut_regions(graph, [Choice(last, last, axis, False, step)], rules or {}, frozenset()))

    cut, regions = _built(program, cutter, Options())
    return cut if regions else None


def _built(program, cutter, options):
    parsed = read_program(program)
    search = Search(parsed, find_pinned(parsed, options.target.pins), options, {}, len(program))
    candidate = search.build(replace(search.first, cutter=cutter))
    count = sum(len(cutting.regions) for cutting in candidate.rewritten.cuttings.values())
    return encode_program(candidate.program).read(), count


def worst_error(program, original, calls):
    """On the stock runtime, relative to the largest value of each output."""
    pairs = zip(sum(run_stock(program, calls), []), sum(run_stock(original, calls), []), strict=True)  # noqa: RUF017
    pairs = ((got.double(), want.double()) for got, want in pairs)
    errors = [(got - want).abs().max() / want.abs().max().clamp(min=1e-3) for got, want in pairs]
    return float(torch.stack(errors).nan_to_num(float("inf")).max())
