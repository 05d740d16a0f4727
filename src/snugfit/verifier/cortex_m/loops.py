"""The order in which each path through CMSIS-NN reads and writes. All of them work through the result's pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from snugfit.ops.facts import HELIUM
from snugfit.verifier.cortex_m.geometry import AVERAGE_POOL, CONVOLUTION, DEPTHWISE, Geometry
from snugfit.verifier.rules import require

_CHANNELS_IN_A_PASS = 124  # of the optimized depthwise convolution on Helium
_MOST_CHANNELS_LEFT_DEPTHWISE = 8  # with Arm's compiler; 1 with any other


class Loop(NamedTuple):
    """By the time that a pixel of the result is first written, the first `finished(pixel)` have read all they need."""

    finished: Callable[[int], int]
    in_passes: bool = False  # it walks the image once for each block of channels


def gathering(count: int) -> Loop:
    """It copies what so many pixels need to scratch, and then writes them."""
    return Loop(lambda pixel: pixel - pixel % count + count)


def direct(count: int) -> Loop:
    """It works on so many pixels at once, and is still reading the operand as it writes them."""
    return Loop(lambda pixel: pixel - pixel % count)


def loops_of(name: str, shape: Geometry, core: str) -> list[Loop]:
    """Each path that a build for this kind of core may take. Raises Unfit if one of them is not known to be right."""
    if name == CONVOLUTION:
        return [_convolution(shape, core)]
    if name == DEPTHWISE:
        return _depthwise(shape, core)
    return [gathering(1) if name == AVERAGE_POOL and core != HELIUM else direct(1)]


def _convolution(shape: Geometry, core: str) -> Loop:
    require(not shape.is_grouped)  # which walks the whole image once for each group
    rows, columns = shape.rows, shape.columns
    if all((each.kernel, each.padding, each.dilation) == (1, 0, 1) for each in (rows, columns)):
        # One matrix product, or one for each row if there is a stride. Without Helium, its outer loop is on channels.
        length = columns.windows * (rows.windows if rows.stride == columns.stride == 1 else 1)
        return Loop(lambda pixel: pixel - pixel % length % 4) if core == HELIUM else direct(length)
    if core != HELIUM:
        return gathering(2)
    if rows.size == rows.kernel == columns.dilation == 1 and not columns.stride * shape.channels_in % 4:
        require(columns.stride == 1 and rows.windows == 1)
        return Loop(lambda pixel: pixel - 3)  # four at once, counted from where the left padding ends
    return gathering(4)


def _depthwise(shape: Geometry, core: str) -> list[Loop]:
    slides = (shape.rows, shape.columns)
    if core == HELIUM and shape.channels_in == 1 < shape.channels_out:
        converted = _convolution(shape, core)
        return [converted] if shape.channels_out > _MOST_CHANNELS_LEFT_DEPTHWISE else [converted, direct(1)]
    if shape.channels_in != shape.channels_out or any(each.dilation > 1 for each in slides):
        return [direct(1)]
    if core == HELIUM:
        return [gathering(4)._replace(in_passes=shape.channels_in > _CHANNELS_IN_A_PASS)]
    return [direct(1) if all(each.kernel == 3 and each.padding <= 1 for each in slides) else gathering(1)]
