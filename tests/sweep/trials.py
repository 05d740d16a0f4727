"""Try one call on the stock runtime: whole, in pieces, planned, and with its result on bytes that were in use."""

from collections import Counter
from dataclasses import dataclass, field

import executorch.kernels.quantized  # noqa: F401
import torch

import snugfit
from snugfit.formats.reader import read_program
from snugfit.ops import facts as s
from snugfit.ops.calls import resolve_calls
from snugfit.ops.table import SIGNATURES
from tests.cutting.forcing import cut_last_call
from tests.ops.samples import completed, dtype_of, eager, emit
from tests.support.builder import CHANNELS_LAST, Builder
from tests.support.child import ABORTED, each_in_child
from tests.support.stock import run_stock
from tests.sweep.cases import laid_out, order_of

_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 1e-1}


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)
    rounded: set = field(default_factory=set)  # operators of which a piece really had other bits

    def __iadd__(self, other):
        self.counts += other.counts
        self.faults += other.faults
        self.rounded |= other.rounded
        return self


def _results(case):
    """Empty tensors like the results, or None if PyTorch refuses the call."""
    if case.results:
        return case.results
    try:
        results = eager(case.name, completed(case.name, case.args))
    except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
        return None
    is_image = any(order_of(arg) == CHANNELS_LAST for arg in case.args if isinstance(arg, torch.Tensor))
    return [laid_out(torch.empty(result.shape, dtype=result.dtype), channels_last=is_image) for result in results]


def _program(case, results, *, over=None):
    """With `over`, each result lies on a further input that is filled with that byte."""
    b, inputs = Builder(reuse=False), []

    def place(tensor):
        inputs.append(tensor)
        return b.input(tensor.shape, dtype_of(tensor), order=order_of(tensor))

    def result(like):
        if over is None:
            return b.tensor(like.shape, dtype_of(like), order=order_of(like))
        junk = place(torch.full([like.nbytes], over, dtype=torch.uint8))
        return b.overlay(junk, like.shape, dtype_of(like), order=order_of(like))

    outs = [result(like) for like in results]
    if case.results:
        b.emit(case.name, place(case.args[0]), *case.args[1:], *outs, *outs)
    else:
        emit(b, case.name, case.args, place, outs)
    # Further results, such as a norm's statistics, keep a call from being cut if they are used.
    lone = over is None and SIGNATURES[case.name].roles.count(s.WRITE) > 1
    return b.build(*(outs[:1] if lone else outs)), tuple(inputs)


def _run(program, inputs):
    try:
        return run_stock(program, [inputs])[0]
    except RuntimeError:
        return None


def _same(wanted, got, *, rounds=False):
    """Every NaN counts as the same one."""

    def alike(a, b):
        if not a.is_floating_point():
            return torch.equal(a, b)
        if not rounds:
            return bool((((a == b) & (a.signbit() == b.signbit())) | (a.isnan() & b.isnan())).all())
        scale = float(a.double().nan_to_num(0, 0, 0).abs().max()) if a.numel() else 0
        return torch.allclose(a.double(), b.double(), 0, _TOLERANCES.get(a.dtype, 1e-5) * max(scale, 1), equal_nan=True)

    return got is not None and all(map(alike, wanted, got))


def try_unwritten(case):
    """A result that is taken to be written whole must not show what its bytes held before."""
    tally, results = Tally(), _results(case)
    if not results or not any(result.numel() for result in results):
        return tally
    (program, zeros), (_, ones) = (_program(case, results, over=byte) for byte in (0, 1))
    if (first := _run(program, zeros)) is None:
        return tally
    tally.counts["results on used bytes"] += 1
    parsed = read_program(program)
    [call] = resolve_calls(parsed, parsed.methods[0])
    if s.MODIFY not in call.signature.roles and not _same(first, _run(program, ones)):
        tally.faults.append(f"{case} leaves some of its result unwritten")
    return tally


def try_rewrites(case, steps=(1, 2, 3)):
    tally, results = try_unwritten(case), _results(case)
    program, inputs = _program(case, results) if results else (None, ())
    if not program or (whole := _run(program, inputs)) is None:
        return tally
    tally.counts["calls"] += 1
    planned = snugfit.plan(program)
    tally.counts["aliased or in place"] += any(saving.name in ("alias", "in-place") for saving in planned.savings)
    if planned.warnings or not _same(whole, _run(planned.to_bytes(), inputs)):
        tally.faults.append(f"{case} changes when planned {planned.warnings}")
    for axis, rows in enumerate(results[0].shape):
        for step in (step for step in steps if step < rows <= 12 * step):
            if cut := cut_last_call(program, axis, step):
                tally += _try_cut(f"{case} along axis {axis}, {step} at a time,", program, cut, inputs, whole)
    return tally


def _try_cut(what, program, cut, inputs, whole):
    tally, proof, pieces = Tally(Counter(cuts=1)), snugfit.verify(cut, against=program), _run(cut, inputs)
    if not proof.ok:
        tally.faults.append(f"{what} is not proved: {proof.errors[0]}")
    elif _same(whole, pieces):
        pass
    elif not proof.bit_exact and _same(whole, pieces, rounds=True):
        tally.rounded.update(proof.rounding)
    else:
        near = _same(whole, pieces, rounds=True)
        tally.faults.append(f"{what} {'fails' if pieces is None else 'rounds otherwise' if near else 'is wrong'}")
    return tally


def sweep(cases, trial=try_rewrites):
    total = Tally()
    for case, tally in zip(cases, each_in_child(trial, cases), strict=True):
        if tally is not ABORTED:
            total += tally
        elif each_in_child(_runs_whole, [case]) != [ABORTED]:
            total.faults.append(f"{case} makes the runtime abort once it is rewritten")
    return total


def _runs_whole(case):
    return _run(*_program(case, _results(case))) is not None
