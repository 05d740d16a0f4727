"""Cut a program at random places, whether that pays or not, and compare what comes of it."""

import random
from dataclasses import replace

import torch

from snugfit.cutting.operand_order import last_operands_first
from snugfit.cutting.permissions import Permissions, why_not_cut
from snugfit.cutting.regions import Regions
from snugfit.cutting.splits import splits_to_slices
from snugfit.cutting.streaming import Choice
from snugfit.cutting.survey import Cuts
from snugfit.cutting.walk import End, Walk
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.ops.pins import find_pinned
from snugfit.planner.options import Options
from snugfit.planner.search import Search
from snugfit.target import Target
from tests.support.stock import run_stock


def _random_choices(regions, draw):
    time = len(regions.graph.nodes) - 1
    while time > 0:
        if regions.members(time) and draw.random() < 0.8:
            last = draw.choice(regions.members(time))
            end = End(time, last.axis, wide=draw.random() < 0.3)
            members = [time for time, member in Walk(regions, end) if member]
            time = draw.choice([*members, *members[-1:] * 3])
            yield Choice(time, end, -(-last.rows // draw.randint(2, 7)))
        time -= 1


def cut_at_random(program, seed, *, rules=None, target=None, **options):
    """The new file, unproved, and how many regions it has."""

    def choose(graph):
        if why_not_cut(graph):
            return []
        if seed % 5:
            splits_to_slices(graph, 0)
        if seed % 4 == 3:
            last_operands_first(graph)
        return list(_random_choices(Regions(graph, rules or {}), random.Random(seed)))[::-1]

    return built_with(program, choose, rules, Options(target or Target(), **options))


def cut_last_call(program, axis, step, rules=None):
    """The new file, unproved, with the last call run `step` rows at a time; None if it may not be cut so."""

    def choose(graph):
        last = len(graph.nodes) - 2
        return [Choice(last, End(last, axis), step)] if Regions(graph, rules or {}).member(last, axis) else []

    cut, regions = built_with(program, choose, rules, Options())
    return cut if regions else None


def built_with(program, choose, rules, options):
    parsed, cuts = read_program(program), {}
    search = Search(parsed, find_pinned(parsed, options.target.pins), options, {}, len(program))
    search.permissions = Permissions(rules or {})
    for graph in search.ready_to_cut.graphs:
        choices = tuple(choose(graph))
        cuts[graph.name] = Cuts(graph.nodes, choices)
    candidate = search.build(replace(search.opening, cuts=cuts))
    return encode_program(candidate.program).read(), sum(map(len, candidate.draft.regions.values()))


def worst_error(program, original, calls):
    """On the stock runtime, relative to the largest value of each output."""
    pairs = zip(sum(run_stock(program, calls), []), sum(run_stock(original, calls), []), strict=True)  # noqa: RUF017
    pairs = ((got.double(), want.double()) for got, want in pairs)
    errors = [(got - want).abs().max() / want.abs().max().clamp(min=1e-3) for got, want in pairs]
    return float(torch.stack(errors).nan_to_num(float("inf")).max())
