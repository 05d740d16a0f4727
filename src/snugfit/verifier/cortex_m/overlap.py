"""May a kernel's result share bytes with its operand? Only if each of them is read for the last time, then written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from snugfit.formats.program import Tensor
from snugfit.ops.facts import HELIUM, core_kind
from snugfit.verifier.cortex_m.geometry import AVERAGE_POOL, CONVOLUTION, DEPTHWISE, MAX_POOL, Geometry, geometry_of
from snugfit.verifier.cortex_m.loops import Loop, loops_of
from snugfit.verifier.rules import Unfit, require

_QUANTIZE = "cortex_m::quantize_per_tensor.out"
_DEQUANTIZE = "cortex_m::dequantize_per_tensor.out"
# The element types of operand and result. With int16, a compiler may take the two to lie apart, and reorder.
_ELEMENTWISE = {
    _QUANTIZE: ("float32", "int8"),
    _DEQUANTIZE: ("int8", "float32"),
    "cortex_m::quantized_add.out": ("int8", "int8"),
    "cortex_m::quantized_mul.out": ("int8", "int8"),
}
# The positions of the arguments that a result may lie on.
SLIDES_OVER: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((CONVOLUTION, DEPTHWISE, MAX_POOL, AVERAGE_POOL, _QUANTIZE, _DEQUANTIZE), (0,)),
    "cortex_m::quantized_add.out": (0, 4),
    "cortex_m::quantized_mul.out": (0, 2),
}
_HELIUM_LANES = 16
_MOST_PIXELS = 1 << 24  # far beyond any microcontroller, and it bounds the walk


def is_safe(name: str, args: Sequence[object], position: int, distance: int, cpu: str | None) -> bool:
    """The result, which is the last of `args`, starts `distance` bytes below the argument at `position`."""
    core, operand, result = core_kind(cpu), args[position], args[-1]
    if not (core and distance >= 0 and isinstance(operand, Tensor) and isinstance(result, Tensor)):
        return False
    try:
        if name in _ELEMENTWISE:
            require((operand.dtype.name, result.dtype.name) == _ELEMENTWISE[name] and operand.sizes == result.sizes)
            return name != _DEQUANTIZE or _can_widen(operand.nbytes, distance, core)
        shape = geometry_of(name, args)
        require(shape.rows.size * shape.columns.size <= _MOST_PIXELS)
        return all(_can_slide(shape, loop, distance) for loop in loops_of(name, shape, core))
    except Unfit:
        return False


def why_not(cpu: str | None) -> str:
    """Ends the message about an overlap that is not safe."""
    if not cpu:
        return (
            "whether that is safe depends on the core. "
            "If the file was planned with --overlap, give the core that it was planned for with --cpu"
        )
    if not core_kind(cpu):
        return f"that is not known to be safe on {cpu}, which has neither Helium nor the DSP extension"
    return f"at that distance it is not known to be safe on {cpu}"


def _can_widen(count: int, distance: int, core: str) -> bool:
    require(count <= _MOST_PIXELS)
    in_vectors = count - count % _HELIUM_LANES if core == HELIUM else 0
    loop = Loop(lambda at: at - at % _HELIUM_LANES + _HELIUM_LANES if at < in_vectors else at + 1)
    return _is_read_first(((distance + at, at) for at in range(count)), loop, count, 4)


def _can_slide(shape: Geometry, loop: Loop, distance: int) -> bool:
    if loop.in_passes and distance % shape.channels_in:
        return False  # one pass would write on the channels of a later one
    return _is_read_first(_reads(shape, distance), loop, shape.rows.windows * shape.columns.windows, shape.channels_out)


def _reads(shape: Geometry, distance: int) -> Iterator[tuple[int, int]]:
    columns = [(x, last) for x, last in enumerate(shape.columns.last_readers()) if last is not None]
    for y, row in enumerate(shape.rows.last_readers()):
        if row is not None:
            for x, column in columns:
                yield distance + (y * shape.columns.size + x) * shape.channels_in, row * shape.columns.windows + column


def _is_read_first(reads: Iterable[tuple[int, int]], loop: Loop, pixels: int, pixel_bytes: int) -> bool:
    """`reads` has, in order, where in the result each pixel of the operand starts, and the last pixel that reads it."""
    for start, reader in reads:
        writer = start // pixel_bytes
        if writer >= pixels:
            break
        if reader >= loop.finished(writer):
            return False
    return True
