"""Hold `ops/xnnpack_facts.py` to the stock runtime: a delegate whole, against every form that a plan may give it."""

import random
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.ops import xnnpack_facts as facts
from tests.support.child import ABORTED, each_in_child
from tests.support.xnn_builder import DTYPES
from tests.sweep.trials import Tally
from tests.sweep.xnn_bench import Bench, on_host
from tests.sweep.xnn_cases import TANGLE, Grower, random_array, single_node, tangle
from tests.sweep.xnn_pieces import try_pieces


def flagged(graph):
    indirect = kinds.CONVOLUTIONS | {"StaticResizeBilinear2D"}
    nodes = (replace(n, flags=n.flags | x.TRANSIENT_INDIRECTION) if n.kind in indirect else n for n in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def units_of(graph, kept):
    """The live nodes, in groups that can run in this order and that no value in `kept` leaves."""
    live = set()
    for at, node in reversed(list(enumerate(graph.nodes))):
        if any(graph.values[v].is_output or live.intersection(graph.readers[v]) for v in node.outputs):
            live.add(at)
    after = np.eye(len(graph.nodes), dtype=bool)
    for value, writer in graph.writers.items():
        for reader in live.intersection(graph.readers[value]):
            after[reader, writer] = True
            after[writer, reader] |= value in kept
    for middle in live:
        after |= after[:, [middle]] & after[[middle]]
    units = {tuple(np.flatnonzero(after[at] & after[:, at])) for at in live}
    return sorted(units, key=lambda unit: (after[unit[0]].sum(), unit)), live


def cut_out(graph, unit, live):
    """The unit as a graph, and what its arguments were in the whole."""
    nodes = [graph.nodes[at] for at in unit]
    used = sorted({value for node in nodes for value in node.inputs + node.outputs})
    made = [value for node in nodes for value in node.outputs]
    inputs = [value for value in used if value not in made and not graph.values[value].data]
    outputs = [v for v in made if graph.values[v].is_output or live.intersection(graph.readers[v]) - set(unit)]
    positions = {value: at for at, value in enumerate(inputs + outputs)}
    values = tuple(replace(graph.values[v], position=positions.get(v), is_output=v in outputs) for v in used)
    numbers = {value: at for at, value in enumerate(used)}
    return x.Graph(tuple(node.renumbered(numbers) for node in nodes), values), inputs + outputs, numbers


def try_split(bench, graph, refs, wholes):
    kept = facts.inseparable(graph)
    units, live = units_of(graph, kept)
    tensors = dict(zip(graph.arguments.values(), refs, strict=False))
    for unit in units:
        own, arguments, numbers = cut_out(graph, unit, live)
        for value in (value for value in arguments if value not in tensors):
            tensors[value] = bench.amid_junk(graph.values[value].dims, DTYPES[graph.values[value].datatype])
        bench.b.call_delegate(bench.b.add_delegate(flagged(own)), *(tensors[value] for value in arguments))
        inner = sorted(numbers[v] for v in kept if graph.writers[v] in unit and live.intersection(graph.readers[v]))
        bench.expect("the facts of a unit", lambda _, a=inner: a, lambda _, a=own: sorted(facts.inseparable(a)))
    for value, whole in zip(list(graph.arguments.values())[len(refs) :], wholes, strict=True):
        bench.expect("split", whole, bench.result(tensors[value]))


def _whole(bench, case):
    """Its outputs have room to spare, so that their shapes are XNNPACK's own."""
    kind, datatype, seed = case
    bench.label, bench.special = f"{kind} {datatype} {seed}", 0.15 if seed % 3 == 2 else 0
    bench.b.rng = np.random.default_rng(seed)
    g = bench.b.graph(inline=seed % 2)
    grower = Grower(g, bench.feed_random, bench.label)
    outputs = tangle(grower, datatype) if kind == TANGLE else single_node(grower, kind, datatype)
    roomy = [([size + 2 for size in g.shape(value)], DTYPES[g.values[value].datatype]) for value in outputs]
    outs = g.call(*outputs, outs=[bench.b.tensor(*room, dynamic=True) for room in roomy])
    wholes = [bench.result(out) for out in outs]
    for value, whole in zip(outputs, wholes, strict=True):
        bench.expect("shape", lambda found, whole=whole: whole(found).shape, lambda _, value=value: g.shape(value))
    return g, wholes


def _rewritten(bench, case):
    g, wholes = _whole(bench, case)
    graph, arrays = flagged(g.graph), [bench.arrays[ref] for ref in g.arguments]
    delegate, values = bench.b.add_delegate(graph), list(graph.arguments.values())
    for whole, got in zip(wholes, bench.call(graph, delegate, arrays), strict=True):
        bench.expect("flagged", whole, got)
    for at, source in enumerate(values[: len(arrays)]):
        if g.shape(source) == g.shape(values[-1]) and facts.may_run_in_place(graph, source, values[-1]):
            bench.expect("in place", wholes[0], bench.call(graph, delegate, arrays, onto=at)[0])
    if case[0] == TANGLE:
        try_split(bench, g.graph, g.arguments, wholes)
    elif not (bench.special and case[0] in ("Minimum", "Maximum")):
        try_pieces(bench, graph, arrays, wholes[0], random.Random(case[2]))


def _every_broadcast(bench, case):
    """Each element by itself, against the whole. Floats meet as zeros of both signs, infinities and NaNs."""
    kind, datatype, seed = case
    bench.label, rng = f"{kind} {datatype} {seed}", np.random.default_rng(seed)
    for shapes in product(((3, 4), (3, 1), (4,), (1,)), repeat=2):
        g = bench.b.graph()
        grower = Grower(g, bench.feed, bench.label)
        arrays = [random_array(rng, shape, DTYPES[datatype], special=seed % 2) for shape in shapes]
        if kind in ("Minimum", "Maximum"):  # which of a NaN and a number wins goes by their order
            arrays = [np.where(np.isnan(array), 0, array) for array in arrays]
        operands = [g.input(bench.feed(array), grower.scale(datatype)) for array in arrays]
        whole = bench.result(*g.call(g.node(kind, *operands, quantization=grower.scale(datatype))))
        try_pieces(bench, g.graph, arrays, whole, grower.draw)
        for at in np.ndindex(shape := np.broadcast_shapes(*shapes)):
            [got] = bench.call(g.graph, g.delegate, [np.broadcast_to(array, shape)[at][None] for array in arrays])
            wanted = partial(lambda whole, at, found: whole(found)[at][None], whole, at)
            bench.expect(f"elements: {at} of {shapes}", wanted, got, facts.may_round(g.graph))


def sweep_broadcasts(cases, runner=on_host):
    total = Tally()
    for tally in each_in_child(partial(_run, runner, _every_broadcast), [[case] for case in cases]):
        total += tally
    return total


def _run(runner, add, cases):
    bench = Bench()
    for case in cases:
        add(bench, case)
    try:
        return bench.run(runner)
    except RuntimeError:
        return None


def sweep(cases, runner=on_host, together=8):
    """A case is (kind or TANGLE, type, seed). Those that run `together` share a workspace."""
    total, groups = Tally(), [cases[at : at + together] for at in range(0, len(cases), together)]
    for group, tally in zip(groups, each_in_child(partial(_run, runner, _rewritten), groups), strict=True):
        if isinstance(tally, Tally):
            total += tally
            total.counts["graphs"] += len(group)
        elif len(group) > 1:
            total += sweep(group, runner, -(-len(group) // 4))
        elif isinstance(each_in_child(partial(_run, runner, _whole), [group])[0], Tally):
            total.faults.append(f"{group[0]} {'aborts' if tally is ABORTED else 'fails'} once it is rewritten")
        else:
            total.counts[f"refused whole: {group[0][0]} {group[0][1]}"] += 1
    return total
