"""Run many comparisons of delegates as one program, here or on an emulated Arm core."""

import math
from collections import Counter

import numpy as np
import torch

from snugfit.formats.xnnpack.shapes import shapes_of
from tests.support.stock import run_stock
from tests.support.xnn_builder import DTYPES, XnnBuilder
from tests.sweep.trials import Tally
from tests.sweep.xnn_cases import random_array

_MARGIN = 160  # bytes, more than any kernel reads past an end
_JUNK = 0xFF  # as a float, a NaN


def on_host(program, calls):
    """The outputs of each call."""
    results = run_stock(program, [tuple(torch.from_numpy(array.copy("K")) for array in call) for call in calls])
    return [[tensor.numpy() for tensor in call] for call in results]


def on_probe(probe, threads, program, calls):
    outputs = probe.measure(program, calls=len(calls), threads=threads, inputs=calls).outputs
    each = len(outputs) // len(calls)
    return [outputs[at : at + each] for at in range(0, len(outputs), each)]


def same(wanted, got, *, rounds=False):
    """Every NaN counts as the same one."""
    if wanted.shape != got.shape or wanted.dtype.kind != "f":
        return np.array_equal(wanted, got)
    if not rounds:
        return bool(
            (((wanted == got) & (np.signbit(wanted) == np.signbit(got))) | (np.isnan(wanted) & np.isnan(got))).all()
        )
    scale = np.abs(np.nan_to_num(wanted.astype(float), posinf=0, neginf=0)).max(initial=1)
    return np.allclose(wanted, got, 0, (1e-2 if wanted.dtype == np.float16 else 1e-5) * scale, equal_nan=True)


class Bench:
    """A *result* is a function from the outputs of one run to an array."""

    def __init__(self):
        self.b = XnnBuilder(reuse=False)
        self.label, self.special = "", 0
        self.arrays, self._outputs, self._checks = {}, [], []

    def feed(self, array):
        ref = self.b.input(array.shape, array.dtype.name)
        self.arrays[ref] = array
        return ref

    def feed_random(self, shape, dtype):
        return self.feed(random_array(self.b.rng, shape, dtype, self.special))

    def result(self, ref):
        self._outputs.append(ref)
        at = len(self._outputs) - 1
        return lambda outputs: outputs[at]

    def expect(self, what, wanted, got, rounds=False):
        self._checks.append((what, self.label, wanted, got, rounds))

    def amid_junk(self, shape, dtype, array=None):
        """A tensor at any multiple of its element size. Nothing may be written around it."""
        size = np.dtype(dtype).itemsize
        start = size * int(self.b.rng.integers(1, 17))
        end = start + size * math.prod(shape)
        junk = np.full(end + _MARGIN, _JUNK, np.uint8)
        if array is not None:
            junk[start:end] = np.frombuffer(array.tobytes(), np.uint8)
        around, found = np.r_[:start, end : len(junk)], self.result(base := self.feed(junk))
        self.expect("the bytes around an argument", lambda _: junk[around], lambda outputs: found(outputs)[around])
        return self.b.overlay(base, shape, dtype, offset=start)

    def call(self, graph, delegate, arrays, onto=None):
        """The result for each output. With `onto`, the only one lies on that input."""
        refs = [self.amid_junk(array.shape, array.dtype.name, array) for array in arrays]
        shapes = shapes_of(graph, {position: array.shape for position, array in enumerate(arrays)})
        kinds = [(shapes[n], DTYPES[graph.values[n].datatype]) for n in list(graph.arguments.values())[len(arrays) :]]
        outs = [self.amid_junk(*kind) if onto is None else self.b.overlay(refs[onto], *kind) for kind in kinds]
        self.b.call_delegate(delegate, *refs, *outs)
        return [self.result(out) for out in outs]

    def run(self, runner):
        """Twice, since a delegate keeps state from one call to the next."""
        tally = Tally(Counter(what.partition(":")[0] for what, *_ in self._checks))
        for outputs in runner(self.b.build(*self._outputs), [list(self.arrays.values())] * 2):
            for what, label, wanted, got, rounds in self._checks:
                pair = (np.asarray(wanted(outputs)), np.asarray(got(outputs)))
                if same(*pair):
                    continue
                if (near := same(*pair, rounds=True)) and rounds:
                    tally.rounded.add(label.rpartition(" ")[0])
                elif (fault := f"{label}, {what}, {'rounds otherwise' if near else 'is wrong'}") not in tally.faults:
                    tally.faults.append(fault)
        return tally
