"""Whatever is still proved after an edit of a dynamic plan gives the same outputs at every size that is tried.

The bounds equal fixed sizes of the same programs, so that an edit which confuses the two is right at the bounds.
"""

import contextlib
import os
import random
from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.narrowing.bounds import lower_bounds
from tests.support.builder import floats
from tests.support.programs import method_of, with_method
from tests.support.random_programs import seeds
from tests.support.stock import run_stock
from tests.support.xnn_builder import XnnBuilder
from tests.verifier.edits import edited_programs, failures, is_proved, one_thread

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="a wrong file may abort the runtime")

N = 4  # the bound, the heads and the width
CUBE = [N, N, N]


def attention(*, cut=False):
    b = XnnBuilder()

    def op(name, *args, shape, dtype="float32"):
        return b.op(name, *args, out=b.tensor(shape, dtype, dynamic=True))

    def attend(x, heads):
        cube = [heads, N, N]
        scores = op("bmm.out", x, op("permute_copy.out", x, [0, 2, 1], shape=cube), shape=cube)
        weights = op("_softmax.out", scores, -1, False, shape=cube)
        large = op("gt.Scalar_out", scores, 0.5, shape=cube, dtype="bool")
        weights = op("where.self_out", large, weights, op("full_like.out", weights, 0, None, shape=cube), shape=cube)
        weights = op("expand_copy.out", weights, [heads, n, n], False, shape=cube)
        return op("add.out", op("bmm.out", weights, x, shape=cube), x, 1, shape=cube)

    x = b.input([N, N * N], dynamic=True)
    n = b.prim("sym_size.int", x, 0)
    x = op("mm.out", x, b.constant(floats(N * N, N * N) / N), shape=x.shape)
    x = op("permute_copy.out", b.et_view(x, [n, N, N], CUBE), [1, 0, 2], shape=CUBE)
    if cut:
        parts = [op("slice_copy.Tensor_out", x, 0, a, z, 1, shape=[z - a, N, N]) for a, z in ((0, 1), (1, N))]
        y = op("cat.out", [attend(part, part.shape[0]) for part in parts], 0, shape=CUBE)
        y = b.et_view(y, [N, n, N], CUBE)
    else:
        y = attend(x, N)
    y = op("squeeze_copy.dims_out", op("unsqueeze_copy.out", y, 0, shape=[1, *CUBE]), [0], shape=CUBE)
    g = b.graph()
    source = g.input(y)
    (y,) = g.call(g.node("Multiply", g.node("Sigmoid", source), source))
    last = op("slice_copy.Tensor_out", op("tanh.out", y, shape=CUBE), 1, -1, None, 1, shape=[N, 1, N])
    return b.build(y, last, arenas=(4096,))


def _with_value(method, index, value):
    return {"values": (*method.values[:index], value, *method.values[index + 1 :])}


def _dynamic(method, draw):
    return draw.choice([(n, v) for n, v in enumerate(method.values) if isinstance(v, p.Tensor) and not v.is_static])


def change_size_list(method, draw):
    index, listed = draw.choice([(n, v) for n, v in enumerate(method.values) if isinstance(v, p.IntList)])
    items, at = list(listed.items), draw.randrange(len(listed.items))
    items[at] = draw.choice([len(method.values), draw.choice(items)])
    values = _with_value(method, index, p.IntList(tuple(items)))["values"]
    return {"values": (*values, p.Int(draw.choice((-1, N, N, 1))))}


def change_integer(method, draw):
    index, number = draw.choice([(n, v) for n, v in enumerate(method.values) if isinstance(v, p.Int)])
    return _with_value(method, index, p.Int(number.value + draw.choice((-N, -1, 1, N))))


def change_bound(method, draw):
    index, tensor = _dynamic(method, draw)
    sizes = list(tensor.sizes)
    sizes[draw.randrange(len(sizes))] = draw.choice((1, N - 1, N))
    return _with_value(method, index, replace(tensor, sizes=tuple(sizes)))


def make_static(method, draw):
    index, tensor = _dynamic(method, draw)
    return _with_value(method, index, replace(tensor, dynamism=p.STATIC))


def move_tensor(method, draw):
    (index, tensor), (_, other) = _dynamic(method, draw), _dynamic(method, draw)
    if not (tensor.allocation and other.allocation):
        raise IndexError
    place = replace(other.allocation, offset=other.allocation.offset + draw.choice((0, 0, 16)))
    return _with_value(method, index, replace(tensor, allocation=place))


def edits_of_sizes(program, draw, rounds):
    for edit in (change_size_list, change_integer, change_bound, make_static, move_tensor) * rounds:
        with contextlib.suppress(IndexError):
            yield edit.__name__, with_method(program, **edit(method_of(program), draw))


def planned(original):
    return snugfit.plan(original, smallest=True, max_file_growth="1MiB").to_bytes()


def lowered(original):
    return encode_program(lower_bounds(read_program(original), {("forward", 0): (N - 1, N * N)})).read()


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("rewrite", [planned, lowered, lambda _: attention(cut=True)], ids=["plan", "lower", "cut"])
def test_what_is_proved_after_an_edit_gives_the_same_outputs_at_every_size(rewrite, seed):
    original, draw = attention(), random.Random(seed)
    good = rewrite(original)
    assert is_proved(good, original)
    calls = [(torch.from_numpy(floats(rows, N * N, seed=rows)),) for rows in (2, N, 1, 0, 3)]
    expected = run_stock(original, calls)

    def agrees(program):
        method = method_of(program)
        rows, width = method.values[method.inputs[0]].sizes
        accepted = [at for at, (x,) in enumerate(calls) if len(x) <= rows and width == N * N]
        found = run_stock(program, [calls[at] for at in accepted])
        torch.testing.assert_close(found, [expected[at] for at in accepted], rtol=0, atol=1e-5)
        return True

    edited = [*edits_of_sizes(good, draw, rounds=6), *edited_programs(good, draw, rounds=1)]
    proved = [(edit, program) for edit, program in edited if is_proved(program, original)]
    assert len(proved) < len(edited)
    with one_thread():
        assert [edit for edit, _ in failures([("none", good), *proved], agrees)] == []
