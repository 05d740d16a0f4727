"""What a firmware must know of a file beside its sizes, for the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.footprint.limits import format_shape
from snugfit.footprint.operators import LinkedOperator
from snugfit.footprint.overlaps import Overlaps
from snugfit.footprint.scratch_room import ScratchRoom
from snugfit.formats.quantized_io import QuantizedTensor
from snugfit.ops.facts import CPUS_OF
from snugfit.report.layout import amount, counted, table
from snugfit.report.text import plain


def quantized_io_lines(tensors: Sequence[QuantizedTensor], whose: str = "The interface") -> list[str]:
    if not tensors:
        return []
    rows = [
        (
            each.method,
            f"{each.kind}:{each.index}",
            each.dtype,
            format_shape(each.shape) + _layout(each),
            f"{each.scale:.9g}",
            str(each.zero_point),
            f"{each.quant_min} to {each.quant_max}",
        )
        for each in tensors
    ]
    return [
        f"{plain(whose)} changed: these were floats as exported, and are now integers",
        *table([("method", "tensor", "type", "shape", "scale", "zero point", "range"), *rows], "<<<<>><"),
        "  Give round(x / scale) + zero point, clamped to the range. An output q stands for (q - zero point) * scale.",
    ]


def _layout(tensor: QuantizedTensor) -> str:
    """Where a dim of size 1 lies makes no difference."""
    order = [dim for dim in tensor.dim_order if tensor.shape[dim] != 1]
    if order == sorted(order):
        return ""
    others = order[:-1]
    return ", channels last" if order[-1] == 1 and others == sorted(others) else f", dim order {tensor.dim_order}"


def overlap_lines(overlaps: Overlaps | None, cpu: str | None, where: str = "") -> list[str]:
    if overlaps is None:
        return []
    title = f"Results overlap their operands in {counted(overlaps.calls, 'call')}{plain(where)}"
    if not overlaps.cores:
        return [title, f"  That is not known to be safe on {plain(cpu) if cpu else 'any core'}."]
    kinds = " or ".join(f"{kind} ({', '.join(CPUS_OF[kind])})" for kind in overlaps.cores)
    return [
        title,
        f"  Run it only on a core whose kernels are built for {kinds}. The header refuses any other.",
        f"  That rests on the order of the kernels' loops, tried under emulation with {overlaps.tried_with}.",
        *([] if cpu else ["  Give --cpu to check the kernels' scratch too, and to count 32-bit pointers."]),
    ]


def scratch_room_lines(room: ScratchRoom | None, where: str = "") -> list[str]:
    if room is None:
        return []
    return [
        f"The temp allocator{plain(where)} lies in an arena, and is counted there",
        f"  Give it exactly {amount(room.bytes)} at offset {room.offset:,} of arena {room.mem_id} "
        f"of {plain(room.methods[0])}, for loading and running every method.",
        *(
            ["  It overwrites an input once that has been read, so set the inputs for each call."]
            if room.over_inputs
            else []
        ),
    ]


def operator_lines(operators: Sequence[LinkedOperator], cpu: str | None) -> list[str]:
    """Only for a microcontroller, where the list is short and selective builds are the rule."""
    if not (cpu and operators):
        return []
    rows = [(operator.name, ", ".join(operator.element_types)) for operator in operators]
    return ["Operators to link; --operators writes them for a selective build", *table(rows, "<<")]
