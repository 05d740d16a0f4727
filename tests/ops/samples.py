"""A valid call of each ATen operator in the table, and a way to put one in a program."""

import numpy as np
import torch

from snugfit.ops.table import SIGNATURES
from tests.support.builder import Value


def numbers(*shape, dtype="float32", seed=0):
    """Both signs, and no zero, so that integer division is defined."""
    draws = np.random.default_rng([seed, *shape]).standard_normal(shape)
    tensor = torch.from_numpy(np.asarray(draws * 2 + np.sign(draws) * dtype.startswith(("int", "uint"))))
    return tensor > 0 if dtype == "bool" else tensor.to(getattr(torch, dtype))


def overload(name):
    namespace, _, rest = name.partition("::")
    operator, _, variant = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), operator), variant or "default")


def parameters(name):
    return [argument for argument in overload(name)._schema.arguments if not argument.is_out]


def completed(name, args):
    """With the defaults of the arguments that were left out."""
    return [*args, *(argument.default_value for argument in parameters(name)[len(args) :])]


def eager(name, args):
    """The results of PyTorch's functional form, which give the shapes and types."""
    wanted = [(argument.name, str(argument.type)) for argument in parameters(name)]
    packet = overload(name).overloadpacket
    variants = (getattr(packet, variant) for variant in packet.overloads())
    for variant in sorted(variants, key=lambda variant: len(variant._schema.arguments)):
        arguments = variant._schema.arguments
        have = [(argument.name, str(argument.type)) for argument in arguments]
        if not any(argument.is_out for argument in arguments) and [p for p in have if p in wanted] == wanted:
            results = variant(**{key: value for (key, _), value in zip(wanted, args, strict=False)})
            return list(results) if isinstance(results, list | tuple) else [results]
    raise LookupError(name)


def dtype_of(tensor):
    return str(tensor.dtype).removeprefix("torch.")


def emit(b, name, args, place, outs):
    """`place` turns each tensor among the arguments into a value of the builder's."""

    def value(arg, parameter):
        if isinstance(arg, torch.Tensor):
            return place(arg)
        if isinstance(arg, list) and any(isinstance(member, torch.Tensor) for member in arg):
            members = [None if member is None else place(member) for member in arg]
            return b.optional(members) if "Optional" in str(parameter.type) else members
        if arg is None and str(parameter.type) == "Tensor":
            return b.tensor([0], planned=False)
        return arg if isinstance(arg, Value) else b.literal(arg)

    values = [value(arg, parameter) for arg, parameter in zip(completed(name, args), parameters(name), strict=True)]
    if "List[Tensor]" in str(overload(name)._schema.arguments[-1].type):
        b.emit(name, *values, outs, outs)
    else:
        b.emit(name, *values, *outs, outs if len(outs) > 1 else outs[0])


def pointwise(name, shape, dtype):
    """The arguments of an operator that works element by element, each tensor with that shape."""
    required = [argument for argument in parameters(name) if not argument.has_default_value() or "clamp" in name]
    fixed = {"rounding_mode": "floor", "min": -1, "max": 2}
    return [
        numbers(*shape, dtype="bool" if argument.name in ("condition", "mask") else dtype, seed=seed)
        if "Tensor" in str(argument.type)
        else fixed.get(argument.name, 2)
        for seed, argument in enumerate(required)
    ]


def _samples():
    f, t = numbers, torch.tensor
    matrix, image, volume, line = f(3, 4), f(1, 4, 4, 6), f(1, 2, 3, 4, 4), f(1, 2, 6)
    ints, picks, mask = f(3, 4, dtype="int32"), t([[2, 0, 1, 1]]), f(3, 4, dtype="bool")
    window = [[2, 2], [2, 2], [0, 0], [1, 1], False]
    geometry = [[1, 1], [1, 1], [1, 1], False, [0, 0], 1]
    pooled, where = torch.nn.functional.max_pool2d(image, 2, return_indices=True)
    spectrum = torch.fft.rfft(matrix)
    table = {
        "alias_copy.out any.all_out clone.out detach_copy.out lift_fresh_copy.out max.unary_out min.unary_out "
        "mean.dtype_out nonzero.out prod.out t_copy.out tril.out _to_copy.out _pdist_forward.out": [matrix],
        "amax.out amin.out any.dims_out flip.out mean.out sum.IntList_out var.out var.correction_out "
        "var_mean.correction_out": [matrix, [1]],
        "any.out argmax.out argmin.out cumsum.out glu.out max.dim_max min.dim_min prod.int_out unbind_copy.int_out "
        "unsqueeze_copy.out": [matrix, 1],
        "fill.Scalar_out full_like.out topk.values": [matrix, 2],
        "split_copy.Tensor_out": [matrix, 2],
        "_softmax.out _log_softmax.out": [matrix, 1, False],
        "_conj_physical.out view_as_real_copy.out": [spectrum],
        "_fft_r2c.out": [matrix, [1], 0, True],
        "_fft_c2r.out": [spectrum, [1], 0, 4],
        "arange.out scalar_tensor.out": [5.0],
        "arange.start_out": [1, 9, 2],
        "ones.out zeros.out": [[3, 4]],
        "full.out": [[3, 4], 0.5],
        "fill.Tensor_out": [matrix, t(2.0)],
        "bitwise_left_shift.Tensor_Scalar_out bitwise_right_shift.Tensor_Scalar_out": [ints, 1],
        "bitwise_left_shift.Tensor_out bitwise_right_shift.Tensor_out": [ints, ints.abs()],
        "cat.out stack.out": [[matrix, f(3, 4, seed=1)], 1],
        "index.Tensor_out": [matrix, [t([2, 0])]],
        "index_put.out": [matrix, [t([2, -3])], f(2, 4)],
        "index_select.out": [matrix, 0, picks[0]],
        "embedding.out": [matrix, picks],
        "gather.out": [matrix, 0, picks],
        "scatter.src_out scatter_add.out": [matrix, 0, picks, f(1, 4)],
        "scatter.value_out": [matrix, 0, picks, 2.0],
        "select_scatter.out": [matrix, f(3), 1, 2],
        "slice_scatter.out": [matrix, f(3, 2), 1, 0, 4, 2],
        "masked_select.out": [matrix, mask],
        "masked_scatter.out": [matrix, mask, f(12)],
        "mm.out": [matrix, f(4, 2)],
        "bmm.out": [f(2, 3, 4), f(2, 4, 2)],
        "linear.out": [matrix, f(2, 4), f(2)],
        "addmm.out": [f(2), matrix, f(4, 2)],
        "_cdist_forward.out": [matrix, f(2, 4), 2.0, None],
        "permute_copy.out": [matrix, [1, 0]],
        "repeat.out": [matrix, [2, 1]],
        "repeat_interleave.Tensor_out": [t([2, 0, 1])],
        "view_copy.out": [matrix, [2, -1]],
        "expand_copy.out": [matrix, [2, 3, -1]],
        "squeeze_copy.dim_out": [line, 0],
        "squeeze_copy.dims_out": [line, [0, 1]],
        "select_copy.int_out transpose_copy.int_out": [matrix, 1, 0],
        "split_with_sizes_copy.out": [matrix, [1, 3], 1],
        "slice_copy.Tensor_out narrow_copy.out unfold_copy.out": [matrix, 1, 1, 2],
        "as_strided_copy.out": [matrix, [2, 2], [1, 4], 1],
        "diagonal_copy.out": [matrix, 1],
        "roll.out": [matrix, [1], [1]],
        "constant_pad_nd.out reflection_pad1d.out replication_pad1d.out": [line, [1, 2]],
        "reflection_pad2d.out replication_pad2d.out": [image, [1, 2, 1, 0]],
        "reflection_pad3d.out replication_pad3d.out": [volume, [1, 2, 1, 0, 1, 1]],
        "pixel_shuffle.out pixel_unshuffle.out": [image, 2],
        "_adaptive_avg_pool2d.out avg_pool2d.out": [image, [2, 2]],
        "upsample_nearest2d.vec_out": [image, [8, 12], None],
        "upsample_bilinear2d.vec_out": [image, [8, 12], False, None],
        "_upsample_bilinear2d_aa.out": [image, [2, 3], False],
        "grid_sampler_2d.out": [image, f(1, 3, 3, 2), 0, 0, False],
        "max_pool2d_with_indices.out": [image, *window],
        "max_pool2d_with_indices_backward.grad_input": [pooled, image, *window, where],
        "convolution.out": [image, f(2, 4, 3, 3), f(2), *geometry],
        "convolution_backward.out": [f(1, 2, 4, 6), image, f(2, 4, 3, 3), [2], *geometry, [True] * 3],
        "native_layer_norm.out": [matrix, [4], f(4), f(4, seed=1), 1e-5],
        "native_group_norm.out": [image, f(4), f(4, seed=1), 1, 4, 24, 2, 1e-5],
        "_native_batch_norm_legit_no_training.out": [image, f(4), f(4, seed=1), f(4, seed=2), f(4).abs(), 0.1, 1e-5],
        "_native_batch_norm_legit.no_stats_out": [image, f(4), f(4, seed=1), True, 0.1, 1e-5],
    }
    samples = {f"aten::{name}": args for names, args in table.items() for name in names.split()}
    for name, signature in SIGNATURES.items():
        if signature.broadcasts:
            samples[name] = pointwise(name, (3, 4), "int32" if "bitwise" in name else "float32")
    return samples


SAMPLES = _samples()
