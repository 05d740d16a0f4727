"""Operators that scale each element by others of its row, group or channel.

Where they run in place, each element of the input is finished with before its place in the result is written.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Follow, NamedCut
from snugfit.ops.facts import Kernels
from snugfit.ops.families.common import EXCEPT_ALONG_DIM
from snugfit.ops.record import CutRule, Operator
from snugfit.ops.shaping import reductions as shapes
from snugfit.ops.shaping.rule import like_input


def _is_across_rows(kernels: Kernels, input: Tensor, dim: int) -> bool:
    return kernels.may_be_optimized and dim % len(input.sizes) != len(input.sizes) - 1


def _cut_batch_norm(axis: int, **inputs: Any) -> NamedCut:
    statistics = ("weight", "bias", "running_mean", "running_var") if axis == 1 else ()
    return NamedCut({"input": Follow(axis), **{name: Follow(0) for name in statistics if inputs[name]}})


def _cut_layer_norm(axis: int, input: Tensor, normalized_shape: Sequence[int]) -> NamedCut | None:
    return NamedCut({"input": Follow(axis)}) if axis < len(input.sizes) - len(normalized_shape) else None


def _cut_group_norm(axis: int, weight: Tensor | None, bias: Tensor | None, C: int, group: int) -> NamedCut | None:
    if axis != 1:
        return NamedCut({"input": Follow(0)}, literals=lambda rows, _: {"N": rows}) if axis == 0 else None
    grain = C // group
    follows = {name: Follow(0, grain, grain) for name, given in (("weight", weight), ("bias", bias)) if given}
    return NamedCut(
        {"input": Follow(1, grain, grain), **follows}, grain, lambda rows, _: {"C": rows, "group": rows // grain}
    )


_SOFTMAX = Operator(
    "input, dim: dim, half_to_float: bool -> out", in_place="input", cut=EXCEPT_ALONG_DIM, shape=like_input
)

RECORDS = {
    "_softmax.out": _SOFTMAX,
    # The optimized kernel has restrict pointers.
    "_log_softmax.out": replace(_SOFTMAX, portable_only=True, rounds=_is_across_rows),
    "glu.out": Operator("input, dim: dim -> out", shape=shapes.halved),
    "native_layer_norm.out": Operator(
        "input, normalized_shape: ints, weight: tensor?, bias: tensor?, eps: number -> out0, out1, out2",
        in_place="input",
        cut=CutRule(_cut_layer_norm),
        shape=shapes.layer_norm,
    ),
    "native_group_norm.out": Operator(
        "input, weight: tensor?, bias: tensor?, N: int, C: int, HxW: int, group: positive, eps: number"
        "-> out0, out1, out2",
        in_place="input",
        cut=CutRule(_cut_group_norm),
        shape=shapes.group_norm,
    ),
    "_native_batch_norm_legit_no_training.out": Operator(
        "input, weight: tensor?, bias: tensor?, running_mean, running_var, momentum: number, eps: number"
        "-> out0, out1, out2",
        in_place="input",
        cut=CutRule(_cut_batch_norm),
        shape=shapes.batch_norm,
    ),
    "_native_batch_norm_legit.no_stats_out": Operator(
        "input, weight: tensor?, bias: tensor?, training: bool, momentum: number, eps: number"
        "-> out, save_mean, save_invstd",
        shape=shapes.batch_norm_in_training,
    ),
    "_native_batch_norm_legit.out": Operator(
        "input, weight: tensor?, bias: tensor?, running_mean: modified, running_var: modified, training: bool,"
        "momentum: number, eps: number -> out, save_mean, save_invstd",
        shape=shapes.batch_norm,
    ),
}
