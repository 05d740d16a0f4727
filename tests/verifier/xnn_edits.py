"""Small delegated networks, and edits of one node, value, argument or offset of them."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import torch

from snugfit.dtypes import DTYPES
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.kinds import FIELDS
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.formats.xnnpack.writer import encode_graph
from tests.support.builder import floats
from tests.support.programs import method_of, with_instructions, with_value
from tests.support.xnn_builder import XnnBuilder


def _image(g, v, draw, *, int8):
    v = g.to_nhwc(g.quantize(v) if int8 else v)
    for _ in range(4):
        _, rows, columns, channels = g.shape(v)
        layer = draw.choice(("conv", "conv", "depthwise", "padded", "residual", "joined", "pool", "resize", "spread"))
        if layer == "conv":
            window = {"stride": draw.choice((1, 2)), "padding": tuple(draw.choices((0, 1, 2), k=4))}
            v = g.conv(v, 4, draw.choice((1, 3) if min(rows, columns) > 2 else (1,)), limits=(-1, 2), **window)
        elif layer == "depthwise":
            v = g.conv(v, channels, 3, kind="DepthwiseConv2d", padding=2, dilation=2)
            v = g.node("Clamp", v, limits=(0, 6))
        elif layer == "padded":
            v = g.conv(g.pad(v, (0, 1, 1, 0), (0, 2, 1, 0)), 4, 3)
        elif layer == "residual":
            v = g.node("Add", v, g.conv(v, channels, 3, padding=1))
        elif layer == "joined":
            v = g.concatenate([v, g.node("Multiply", v, g.constant_like(v, (channels,)))], 3)
        elif layer == "pool":
            v = g.pool(v, draw.choice(("MaxPooling2d", "AvgPooling2d")[: 2 - int8]), 3, stride=2, padding=1)
        elif layer == "resize":
            v = g.resize(v, 2 * rows, columns)
        elif not int8:
            v = g.conv(v, 4, 4, kind="ConvTranspose2d", stride=2, padding=1)
    v = g.to_nchw(v)
    return g.dequantize(v) if int8 else v


def _tokens(g, v, draw):
    weights = draw.choice((None, "qcint8", "qcint4", "qbint4"))
    query, key = (g.transpose(g.reshape(g.linear(v, 32, weights=weights), 0, 2, 16), 1, 0, 2) for _ in range(2))
    scores = g.node("BatchMatrixMultiply", query, g.transpose(key, 0, 2, 1))
    scores = g.node("Softmax", g.node("Multiply", scores, g.constant_like(scores, (1,), 0.25)))
    mixed = g.reshape(g.transpose(g.node("BatchMatrixMultiply", scores, key), 1, 0, 2), 0, 32)
    return g.linear(g.node("Gelu", g.linear(g.node("Add", mixed, v), 48)), 8, limits=(-2, 2))


FAMILIES = ("float", "int8", "tokens", "dynamic")


def network(family, draw):
    """The file, and its calls."""
    b = XnnBuilder(seed=draw.randrange(1 << 30))
    g, is_image = b.graph(inline=draw.random() < 0.3), family in ("float", "int8")
    shape = (draw.choice((1, 1, 2)), 3, 20, 7) if is_image else (12, 32)
    v = g.input(b.input(shape, dynamic=family == "dynamic"))
    outputs = g.call(_image(g, v, draw, int8=family == "int8") if is_image else _tokens(g, v, draw))
    shapes = [shape, (5, 32) if family == "dynamic" else shape]
    calls = [(torch.from_numpy(floats(*each, seed=seed)),) for seed, each in enumerate(shapes)]
    return b.build(*outputs, arenas=[b.method(*outputs).arena_sizes[1] + 64]), calls


def graphs_of(program):
    parsed = read_program(program)
    return [graph_of(parsed, delegate) for delegate in parsed.methods[0].delegates]


def with_graph(program, number, graph):
    parsed = read_program(program)
    delegates = list(parsed.methods[0].delegates)
    delegates[number] = p.Delegate(x.BACKEND, len(parsed.segments))
    method = replace(parsed.methods[0], delegates=tuple(delegates))
    return encode_program(replace(parsed, methods=(method,), segments=(*parsed.segments, encode_graph(graph)))).read()


def _with_one(items, at, item):
    return (*items[:at], item, *items[at + 1 :])


def _nudged(number, draw):
    if isinstance(number, float):
        return draw.choice((-number, number + 0.5, 2 * number, 0.0, math.inf))
    if isinstance(number, tuple):
        at = draw.choice(range(len(number)))
        return draw.choice((_with_one(number, at, _nudged(number[at], draw)), tuple(draw.sample(number, len(number)))))
    return draw.choice((0, 1, max(number - 1, 0), number + 1, 2 * number))


def _of_node(edit):
    def of_graph(graph, draw):
        at = draw.randrange(len(graph.nodes))
        return replace(graph, nodes=_with_one(graph.nodes, at, edit(graph.nodes[at], draw, graph)))

    return _of_graph(of_graph, edit.__name__)


def _of_value(edit):
    def of_graph(graph, draw):
        at = draw.randrange(len(graph.values))
        return replace(graph, values=_with_one(graph.values, at, edit(graph.values[at], draw, graph)))

    return _of_graph(of_graph, edit.__name__)


def _of_graph(edit, name=None):
    def of_program(program, draw):
        number, graph = draw.choice(list(enumerate(graphs_of(program))))
        edited = edit(graph, draw)
        is_same = repr((edited.nodes, edited.values)) == repr((graph.nodes, graph.values))
        return program if is_same else with_graph(program, number, edited)

    of_program.__name__ = name or edit.__name__
    return of_program


@_of_node
def change_option(node, draw, _):
    name, old = draw.choice(node.options)
    return node.with_options(**{name: _nudged(old, draw)})


@_of_node
def shift_padding(node, draw, _):
    """The result keeps its sizes."""
    options = dict(node.options)
    first, second = draw.choice(
        [pair for pair in (("top", "bottom"), ("left", "right"), ("before", "after")) if pair[0] in options]
    )
    if first == "before":
        return node.with_options(before=options["after"], after=options["before"])
    moved = draw.randint(0, total := options[first] + options[second])
    return node.with_options(**{first: moved, second: total - moved})


@_of_node
def change_limits(node, draw, _):
    return replace(node, limits=draw.choice((None, _nudged(tuple(map(float, node.limits or (-1, 1))), draw))))


@_of_node
def change_flags(node, draw, _):
    return replace(node, flags=node.flags ^ draw.choice((0x1, 0x4, 0x8, 0x20, 0x20, 0x40)))


@_of_node
def change_kind(node, draw, _):
    return replace(node, kind=draw.choice([kind for kind in FIELDS if FIELDS[kind] == FIELDS[node.kind]]))


@_of_node
def change_operand(node, draw, graph):
    other = _with_one(node.inputs, draw.randrange(len(node.inputs)), draw.randrange(len(graph.values)))
    return replace(node, inputs=draw.choice((node.inputs[::-1], other)))


@_of_value
def change_weight(value, draw, graph):
    if not value.data:
        return value
    others = [other.data for other in graph.values if other.data and other.data.size >= value.data.size]
    noise = np.random.default_rng(draw.randrange(99)).integers(0, 60, value.data.size, np.uint8).tobytes()
    return replace(value, data=draw.choice((*others, x.Data(value.data.size, inline=Span.of(noise)))))


@_of_value
def change_type(value, draw, _):
    if isinstance(old := value.quantization, x.PerTensor):
        changed = (replace(old, scale=_nudged(old.scale, draw)), replace(old, zero_point=old.zero_point + 1))
        return replace(value, quantization=draw.choice(changed))
    if isinstance(old, x.PerToken):
        return replace(value, quantization=x.PerToken(_nudged(old.nonbatch_dims, draw)))
    return replace(value, datatype=draw.choice(list(x.BITS)))


@_of_value
def declare_otherwise(value, draw, _):
    return replace(value, dims=draw.choice((_nudged(value.dims, draw), value.dims[1:], (1, *value.dims))))


@_of_graph
def change_every_scale(graph, draw):
    """So that the two sides of a move still agree."""
    other = x.PerTensor(draw.choice((0.0, 0.03125, 0.5)), draw.choice((-3, 0, 200)))
    return replace(
        graph,
        values=tuple(
            replace(v, quantization=other) if v.datatype == "qint8" and not v.data else v for v in graph.values
        ),
    )


@_of_graph
def add_unused(graph, draw):
    """A value, and perhaps a node that makes it."""
    node = draw.choice(graph.nodes)
    value = replace(graph.values[node.outputs[0]], position=None, is_output=False)
    if node.options and draw.random() < 0.7:
        name, old = draw.choice(node.options)
        node = node.with_options(**{name: _nudged(old, draw)})
    if draw.random() < 0.3:
        return replace(graph, values=(*graph.values, replace(value, data=x.Data(4, "missing"))))
    return x.Graph((*graph.nodes, replace(node, outputs=(len(graph.values),))), (*graph.values, value))


def _some_call(program, draw):
    steps = method_of(program).chains[0].instructions
    return steps, *draw.choice([(at, step) for at, step in enumerate(steps) if isinstance(step, p.DelegateCall)])


def call_another_delegate(program, draw):
    steps, at, call = _some_call(program, draw)
    other = draw.randrange(len(method_of(program).delegates))
    return with_instructions(program, _with_one(steps, at, replace(call, delegate=other)))


def swap_calls(program, draw):
    steps, at, call = _some_call(program, draw)
    return with_instructions(program, (*steps[:at], steps[at + 1], call, *steps[at + 2 :]))


def change_arguments(program, draw):
    steps, at, call = _some_call(program, draw)
    args = draw.choice((draw.sample(call.args, len(call.args)), call.args[:-1], (*call.args[:-1], call.args[0])))
    return with_instructions(program, _with_one(steps, at, replace(call, args=tuple(args))))


def _some_argument(program, draw):
    values, (_, _, call) = method_of(program).values, _some_call(program, draw)
    index = draw.choice([arg for arg in call.args if values[arg].allocation])
    return index, values[index], [values[arg] for arg in call.args]


def move_argument(program, draw):
    index, tensor, others = _some_argument(program, draw)
    place = draw.choice([other.allocation for other in (tensor, *others) if other.allocation])
    offset = max(place.offset + draw.choice((0, 0, -4, 4, 16, tensor.nbytes // tensor.sizes[0])), 0)
    return with_value(program, index, allocation=replace(place, offset=offset))


def describe_argument_otherwise(program, draw):
    index, tensor, _ = _some_argument(program, draw)
    changes = (
        {"sizes": _nudged(tensor.sizes, draw)},
        {"sizes": (1, *tensor.sizes), "dim_order": tuple(range(len(tensor.sizes) + 1))},
        {"dim_order": tuple(draw.sample(tensor.dim_order, len(tensor.sizes)))},
        {"dtype": draw.choice(DTYPES[:8])},
        {"dynamism": p.DYNAMIC_BOUND if tensor.is_static else p.STATIC},
    )
    return with_value(program, index, **draw.choice(changes))


EDITS = (
    change_option,
    shift_padding,
    change_limits,
    change_flags,
    change_kind,
    change_operand,
    change_weight,
    change_type,
    declare_otherwise,
    change_every_scale,
    add_unused,
    call_another_delegate,
    swap_calls,
    change_arguments,
    move_argument,
    describe_argument_otherwise,
)


def edited_programs(program, draw, rounds):
    """(what was done, the file)."""
    for edit in EDITS * rounds:
        for _ in range(4):
            with contextlib.suppress(IndexError):  # it has nothing of that kind
                if (changed := edit(program, draw)) != program:
                    yield edit.__name__, changed
                    break
