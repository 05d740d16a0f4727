"""The facts about XNNPACK's kernels that decide sizes, for one common core of each architecture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Tile:
    """A matrix kernel takes so many rows at once, and has its weights padded to these multiples."""

    rows: int
    columns: int
    depth: int = 1


@dataclass(frozen=True)
class Machine:
    alignment: int
    tiles: Mapping[str, Tile]  # by the type of the weights, for float32, float16 and static int8
    narrow_tile: Tile  # float32, for few output channels
    dynamic_tiles: Mapping[str, Tile]  # for an operand that is quantized at run time
    kleidi_tiles: Mapping[str, Tile]  # KleidiAI's, which take over the float32 products among those
    depthwise_channels: Mapping[str, int]
    cache: int  # of level 2; 0 where no product is taken to fit in it
    without_fp16: frozenset[str]  # kinds of node that run in float32 instead
    kernel_table: int  # bytes in each matrix operator


_INT8_X86, _INT8_ARM = Tile(3, 8, 8), Tile(4, 16, 4)

MACHINES = {
    "x86-64": Machine(  # with AVX2
        alignment=64,
        tiles={"fp32": Tile(5, 16), "fp16": Tile(4, 16), "qcint8": _INT8_X86, "qcint4": Tile(7, 8, 16)},
        narrow_tile=Tile(10, 8),
        dynamic_tiles={"qcint8": Tile(4, 8, 8), "qcint4": Tile(4, 8, 16), "qbint4": Tile(3, 8, 16)},
        kleidi_tiles={},
        depthwise_channels={"fp32": 16, "fp16": 16, "qcint8": 16},
        cache=512 * 1024,
        without_fp16=frozenset({"StaticResizeBilinear2D", "ArgMaxPooling2d"}),
        kernel_table=288,
    ),
    "arm64": Machine(  # with dot products and float16
        alignment=16,
        tiles={"fp32": Tile(6, 8), "fp16": Tile(6, 16), "qcint8": _INT8_ARM, "qcint4": Tile(3, 4, 2)},
        narrow_tile=Tile(4, 2),
        dynamic_tiles={"qcint8": _INT8_ARM, "qcint4": Tile(4, 16, 8), "qbint4": Tile(4, 16, 8)},
        kleidi_tiles=dict.fromkeys(("qcint8", "qcint4", "qbint4"), Tile(4, 4, 32)),
        depthwise_channels={"fp32": 8, "fp16": 16, "qcint8": 16},
        cache=0,
        without_fp16=frozenset({"ArgMaxPooling2d"}),
        kernel_table=1568,
    ),
}
