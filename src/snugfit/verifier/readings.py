"""An operator's rule, applied to one call: what it shares with its pieces, and what a box of its result reads."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from snugfit.verifier.boxes import Box, Layout, layout_of
from snugfit.verifier.links import Link, Step, simplest
from snugfit.verifier.reading_rules import rule_for
from snugfit.verifier.reads import Along, Arg, Reads
from snugfit.verifier.rules import Ints, Unfit, apply, parameters, require
from snugfit.verifier.terms import Application, Operand
from snugfit.verifier.xnnpack.reading_rules import reads_of
from snugfit.verifier.xnnpack.recipes import rows_of


class _Read(NamedTuple):
    slot: int  # among the call's operands
    layout: Layout
    axes: tuple[Along | None, ...]  # None is read whole


@dataclass(frozen=True, eq=False)
class Reading:
    """Calls of one recipe compute an element alike from what it reads, if their kernel takes the same path."""

    recipe: int
    periods: tuple[tuple[int, int], ...]  # along these axes, only elements a multiple of so much apart are alike
    reads: tuple[_Read, ...]


class Readings:
    """Pieces are many and their forms few, so each form is read once."""

    def __init__(self) -> None:
        self._by_call: dict[Application, Reading | None] = {}
        self._by_form: dict[Hashable, Reading | None] = {}
        self._recipes: dict[Hashable, int] = {}

    def of(self, call: Application) -> Reading | None:
        """None if there is no rule; the call is then equal only to the same call on the same operands."""
        if call not in self._by_call:
            key = call.form, call.kinds
            if key not in self._by_form:
                try:
                    self._by_form[key] = self._read(call)
                except Unfit:
                    self._by_form[key] = None
            self._by_call[call] = self._by_form[key]
        return self._by_call[call]

    def _read(self, call: Application) -> Reading:
        require(call.is_static and call.results)
        tensors = {
            operand: Arg(tensor.sizes, tensor.dim_order, tensor.dtype, operand.content is not None)
            for operand in call.operands
            if (tensor := operand.tensor)
        }
        slot = call.results[0].slot
        assert isinstance(slot, int)
        result = tensors[call.operands[slot]]
        found, shared = (_of_node if call.stage else _of_kernel)(call, result, tensors)

        reads = []
        for slot, operand in enumerate(call.operands):
            if operand.tensor and (arg := tensors[operand]).is_read:
                axes = tuple(map(found.operands.get(arg, {}).get, range(arg.rank)))
                require(all(_fits(along, size, result) for along, size in zip(axes, arg.sizes, strict=True) if along))
                reads.append(_Read(slot, layout_of(operand.tensor), (*axes, None)))
        alongs = [along for read in reads for along in read.axes if along]
        unplaced = range(result.rank) if found.is_uniform else {along.axis for along in alongs}
        periods = [(axis, size) for axis, size in enumerate(result.sizes) if axis not in unplaced]
        periods += [(along.axis, along.grain) for along in alongs if along.phased]

        recipe = (
            shared,
            tuple(map(_outline, reads)),
            tuple(periods),
            0 in result.sizes,  # which some kernels refuse
        )
        return Reading(self._recipes.setdefault(recipe, len(self._recipes)), tuple(periods), tuple(reads))


def _of_kernel(call: Application, result: Arg, tensors: dict[Operand, Arg]) -> tuple[Reads, Hashable]:
    """What it reads, and all else that a piece must share with it."""
    rule = rule_for(call.name, row_major=all(arg.is_row_major for arg in tensors.values()))
    if not rule:
        raise Unfit
    args = [_given(arg, tensors) for arg in call.args[:-1]]
    found = apply(rule, [result, *args])
    free = {at for at, name in enumerate(parameters(rule)[1:]) if name in found.free}
    return found, (call.name, call.kinds, *(_described(arg, is_free=at in free) for at, arg in enumerate(args)))


def _of_node(call: Application, result: Arg, tensors: dict[Operand, Arg]) -> tuple[Reads, Hashable]:
    if not (call.stage and (work := call.stage.work)):
        raise Unfit
    found, follows_rows = reads_of(work, result, [tensors[operand] for operand in call.operands[:-1]])
    return found, (work.recipe, None if follows_rows else rows_of(work.node))


def _given(arg: Any, tensors: dict[Operand, Arg]) -> Any:
    if type(arg) is tuple:
        return tuple(_given(item, tensors) for item in arg)
    return tensors[arg] if isinstance(arg, Operand) else arg


def _fits(along: Along, size: int, result: Arg) -> bool:
    """Does an operand of this size make a result of that?"""
    if not along.stride:
        return size == 1
    last = size + along.padding + along.end_padding - along.span
    stop = min(last + along.stride, size + along.padding) if along.rounds_up else last + 1
    return along.axis < result.rank and len(range(0, stop, along.stride)) * along.grain == result.sizes[along.axis]


def _described(arg: object, *, is_free: bool = False) -> Hashable:
    if isinstance(arg, Arg):
        return arg.dtype.name, arg.order
    if isinstance(arg, tuple):
        return bool(arg) if is_free else tuple(map(_described, arg))
    if is_free:
        return None
    return struct.pack("<d", arg) if isinstance(arg, float) else arg  # 0.0 is not -0.0, and a NaN is itself


def _outline(read: _Read) -> Hashable:
    pairs = zip(read.axes, read.layout.sizes, strict=True)
    return read.slot, *((along.axis, along.span, along.stride or 1) if along else size for along, size in pairs)


def are_alike(old: Reading, new: Reading, shift: Ints) -> bool:
    """May each element i of the new result be element `i + shift` of the old?"""
    return old.recipe == new.recipe and not any(shift[axis] % period for axis, period in new.periods)


def linked_operands(old: Reading, new: Reading, box: Box, shift: Ints) -> Iterator[tuple[int, Link | None]]:
    """For calls that are alike, the bytes of each operand that must be equal for the box of the new result to be.

    None if the two group or pad its elements differently. An operand of which nothing is read is left out.
    """
    for before, after in zip(old.reads, new.reads, strict=True):
        steps: list[Step] = []
        old_start = new_start = 0
        for axis, (a, b) in enumerate(zip(before.axes, after.axes, strict=True)):
            old_stride, new_stride = before.layout.strides[axis], after.layout.strides[axis]
            if not (a and b):
                steps.append((after.layout.sizes[axis], old_stride, new_stride))
                continue
            low, high, by = box.low[b.axis], box.high[b.axis], shift[b.axis]
            if a.span == a.grain == b.grain == 1 and not (a.padding or b.padding or a.after or b.after):
                old_stride, new_stride = old_stride * a.stride, new_stride * b.stride
                old_first, new_first, count = low + by, low, high - low
            else:
                old_first, *old_extent = extent(a, low + by, high + by, before.layout.sizes[axis])
                new_first, *new_extent = extent(b, low, high, after.layout.sizes[axis])
                in_step = (a.grain == b.grain and not by % b.grain) or low // b.grain == (high - 1) // b.grain
                if old_extent != new_extent or not in_step:
                    yield after.slot, None
                    return
                count = new_extent[0]
            steps.append((count, old_stride, new_stride))
            old_start, new_start = old_start + old_first * old_stride, new_start + new_first * new_stride
        if min(steps)[0] > 0:
            yield after.slot, simplest(steps, old_start, new_start)


def extent(along: Along, low: int, high: int, size: int) -> list[int]:
    """The first index that is read, how many are, and how many more lie before, after, and after even the padding."""
    start = low // along.grain * along.stride - along.padding
    stop = (high - 1) // along.grain * along.stride - along.padding + along.span
    before, after = max(-start, 0), max(stop - size, 0)
    return [start + before, stop - start - before - after, before, after, max(after - max(along.end_padding, 0), 0)]
