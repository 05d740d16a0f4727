"""Programs of any size, for measuring how time and memory grow. Each function returns the bytes of a .pte."""

from collections import defaultdict
from heapq import heappop, heappush

from tests.support.builder import Builder, floats


class _QuickBuilder(Builder):
    """Lays tensors out in time that is nearly linear: each takes the place of a dead one of its size, or a new one."""

    def _place(self, arenas):
        places, end = defaultdict(list), 0
        for block in sorted(dict.fromkeys(block for block, _ in self._places.values()), key=lambda block: block.first):
            alike = places[block.size]
            if alike and alike[0][0] < block.first:
                block.offset = heappop(alike)[1]
            else:
                block.offset, end = end, end + block.size
            heappush(alike, (block.last, block.offset))
        return 0, end


def _widen_and_narrow(b, x, up, down):
    """Four operators, between which lie tensors that are worth cutting."""
    wide = b.op("relu.out", b.op("mm.out", x, up, out=[x.shape[0], up.shape[1]]))
    return b.op("tanh.out", b.op("mm.out", wide, down, out=x.shape))


def chain(operators, *, rows=2048, width=16, widened=1024):
    b = _QuickBuilder()
    up, down = b.constant(floats(width, widened)), b.constant(floats(widened, width))
    x = b.input([rows, width])
    for _ in range(operators // 4):
        x = _widen_and_narrow(b, x, up, down)
    return b.build(x)


def large_tensor(mebibytes):
    return chain(4, rows=64 * mebibytes, widened=4096)


def lstm(steps, *, batch=1, features=64, hidden=128):
    """Unrolled, as the exporter leaves it: the input is projected at once, and the steps' results are joined."""
    b, gates = _QuickBuilder(), 4 * hidden
    project, recur = b.constant(floats(features, gates)), b.constant(floats(gates, hidden))
    bias = b.constant(floats(gates))
    projected = b.op("addmm.out", bias, b.input([steps * batch, features]), project, 1, 1, out=[steps * batch, gates])
    h, c, results = b.input([batch, hidden]), b.input([batch, hidden]), []
    for step in range(steps):
        row = b.op("slice_copy.Tensor_out", projected, 0, step * batch, (step + 1) * batch, 1, out=[batch, gates])
        weight = b.op("permute_copy.out", recur, [1, 0], out=[hidden, gates])
        summed = b.op("add.out", b.op("addmm.out", bias, h, weight, 1, 1, out=row.shape), row, 1)
        parts = b.op_many("split_with_sizes_copy.out", summed, [hidden] * 4, 1, outs=[h.shape] * 4, as_list=True)
        admit, keep, emit = (b.op("sigmoid.out", parts[index]) for index in (0, 1, 3))
        c = b.op("add.out", b.op("mul.out", keep, c), b.op("mul.out", admit, b.op("tanh.out", parts[2])), 1)
        h = b.op("mul.out", emit, b.op("tanh.out", c))
        results.append(h)
    return b.build(b.op("cat.out", results, 0, out=[steps * batch, hidden]))


def _branch(b, x, number):
    return b.op("relu.out", b.op("mul.Scalar_out", x, number + 2.0))


def _total(b, tensors):
    total, *others = tensors
    for other in others:
        total = b.op("add.out", total, other, 1)
    return total


def outputs(count):
    b = _QuickBuilder()
    x = b.input([16, 64])
    return b.build(*(_branch(b, x, number) for number in range(count)))


def inputs(count):
    b = _QuickBuilder()
    return b.build(_total(b, [b.op("relu.out", b.input([16, 64])) for _ in range(count)]))


def branches(count):
    """All are worked out before the first is added, so the order matters."""
    b = _QuickBuilder()
    x = b.input([16, 64])
    return b.build(_total(b, [_branch(b, x, number) for number in range(count)]))


def cat_parts(count):
    b = _QuickBuilder()
    x = b.input([16, 64])
    joined = b.op("cat.out", [_branch(b, x, number) for number in range(count)], 0, out=[16 * count, 64])
    return b.build(b.op("neg.out", joined))


# Each with its usual size.
FAMILIES = {chain: 1000, lstm: 50, outputs: 100, inputs: 100, branches: 100, cat_parts: 100}
