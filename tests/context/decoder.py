"""One head of attention over a cache, built without the exporter, with a switch for each way to spoil it."""

import numpy as np

from tests.support.builder import Builder

LENGTH, WIDTH = 8, 4


def causal(length=LENGTH):
    return np.where(np.tri(length), 0, -np.inf).astype("float32")


def decoder(b=None, *, mask=None, initial=None, arena=1, wraps=False, also=None, length=LENGTH):
    """`forward(x, position)`. `also(b, cache)` makes a second output."""
    b = b or Builder()
    x, position = b.input([1, WIDTH]), b.input([1], "int64")
    initial = np.zeros((length, WIDTH)) if initial is None else initial
    cache = b.state([length, WIDTH], initial=initial, name="cache", arena=arena)
    slot = b.op("remainder.Scalar_out", position, length) if wraps else position
    updated = b.op("index_put.out", cache, b.optional([slot]), x, False)
    keys = b.op("permute_copy.out", updated, [1, 0], out=[WIDTH, length])
    scores = b.op("mm.out", x, keys, out=[1, length])
    table = b.constant(causal(length) if mask is None else mask)
    row = b.op("index.Tensor_out", table, b.optional([position]), out=[1, length])
    weights = b.op("_softmax.out", b.op("add.out", scores, row, 1), -1, False)
    result = b.op("mm.out", weights, updated, out=[1, WIDTH])
    outputs = [result, also(b, updated)] if also else [result]
    b.assign(cache, updated)
    return b, outputs


def build(**options):
    b, outputs = decoder(**options)
    return b.build(*outputs)
