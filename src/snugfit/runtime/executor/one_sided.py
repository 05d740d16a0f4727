"""Cortex-M kernels make as many rows as their result has, and pad below as needed. Their references do not."""

from __future__ import annotations

import torch

from snugfit.ops.records import record_of
from snugfit.runtime.executor.direct import Arguments, Compute

TRUSTS_HEIGHT = tuple(f"cortex_m::quantized_{name}.out" for name in ("conv2d", "depthwise_conv2d", "max_pool2d"))
_LOWEST = -128


def to_the_results_height(name: str, reference: Compute) -> Compute:
    positions = record_of(name).arguments.positions

    def compute(arguments: Arguments, outs: Arguments) -> Arguments:
        given = {key: arguments[at] for key, at in positions.items() if at < len(arguments)}
        image, rows = given["input"], outs[0].shape[2]
        kernel = given["weight"].shape[1] if "weight" in given else given["kernel_size"][0]
        reach = (rows - 1) * (given["stride"] or [kernel])[0] + (kernel - 1) * given["dilation"][0] + 1
        missing = reach - 2 * given["padding"][0] - image.shape[2]
        if missing > 0 and not given.get("ceil_mode"):
            nothing = -given["input_offset"] if "weight" in given else _LOWEST
            padded = torch.nn.functional.pad(image, (0, 0, 0, missing), value=nothing)
            arguments = [padded.contiguous(memory_format=torch.channels_last), *arguments[1:]]
        return [reference(arguments, outs)[0][:, :, :rows]]

    return compute
