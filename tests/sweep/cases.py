"""Calls of each operator that a plan may cut, alias or run in place, drawn over the classes that kernels tell apart."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch

from snugfit.dtypes import BY_NAME
from snugfit.ops.table import SIGNATURES
from tests.ops.samples import SAMPLES, dtype_of, parameters
from tests.support.builder import CHANNELS_LAST

FLOATS = ("float32", "float32", "float32", "float16", "bfloat16", "float64")
DTYPES = (*FLOATS, "int32", "int64", "int8", "uint8", "bool")
# 9, 17 and 33 leave a tail after vectors of 4, 8 and 16 elements.
SIZES = (0, *(1, 1, 2, 3, 4, 5, 9, 17, 33) * 3)
SPECIAL = (0.0, -0.0, float("inf"), -float("inf"), float("nan"), 1e-39, 3e38, 0.5, 1.0, -1.0)
POINTWISE = [name for name, signature in SIGNATURES.items() if signature.broadcasts]


@dataclass
class Case:
    name: str
    args: list
    results: list | None = None  # where PyTorch has no such operator to give their shapes

    def __str__(self):
        def shown(arg):
            if isinstance(arg, torch.Tensor):
                return f"{dtype_of(arg)}{list(arg.shape)}{' channels-last' if order_of(arg) == CHANNELS_LAST else ''}"
            return f"[{', '.join(map(shown, arg))}]" if isinstance(arg, list) else repr(arg)

        return f"{self.name}({', '.join(map(shown, self.args))})"


class Draw:
    """One element type, one dim order and one kind of values for all the tensors of a call."""

    def __init__(self, seed, dtypes=DTYPES):
        self.rng = np.random.default_rng(seed)
        self.dtype, self.special, self.channels_last = self.one_of(*dtypes), self.chance(0.4), self.chance(0.25)

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, share):
        return bool(self.rng.random() < share)

    def shape(self, *ranks):
        shape = [self.one_of(*SIZES) for _ in range(self.one_of(*ranks or (1, 2, 2, 3, 3, 4)))]
        return shape if np.prod(shape) < 4000 else self.shape(*ranks)

    def dim(self, shape):
        return int(self.rng.integers(-len(shape), len(shape)))

    def tensor(self, shape, dtype=None):
        dtype, values = dtype or self.dtype, np.asarray(self.rng.standard_normal(shape) * 3)
        if "float" not in dtype:
            # No zero, so that division is defined. Beyond 2 ** 24, a sum that is kept in a float rounds.
            large = self.special and dtype in ("int32", "int64")
            values = (np.abs(values) if dtype == "uint8" else values) * (2**23 if large else 1)
            values = values > 0 if dtype == "bool" else values + np.sign(values)
        elif self.special:
            values = np.where(self.rng.random(shape) < 0.15, self.rng.choice(SPECIAL, shape), values)
        tensor = torch.from_numpy(np.asarray(values)).to(getattr(torch, dtype))
        return laid_out(tensor, channels_last=self.channels_last)

    def maybe(self, shape):
        return self.tensor(shape) if self.chance(0.7) else None

    def indices(self, shape, count):
        return torch.from_numpy(np.asarray(self.rng.integers(0, max(count, 1), shape)))

    def broadcast(self, shape):
        narrowed = [1 if self.chance(0.35) else size for size in shape]
        return narrowed[self.one_of(0, 0, *range(len(shape) + 1)) :]


def _pointwise(d, name, shapes=None):
    shape, args = d.shape(), []
    shapes = iter(shapes or ())
    for parameter in parameters(name):
        kind = str(parameter.type)
        if "Tensor" in kind:
            own = next(shapes, None)
            own = own if own is not None else d.broadcast(shape) if d.chance(0.6) else shape
            dtype = "bool" if parameter.name in ("condition", "mask") else d.one_of(*[d.dtype] * 30, *DTYPES)
            args.append(None if "Optional" in kind and d.chance(0.2) else d.tensor(own, dtype))
        elif parameter.name == "rounding_mode":
            args.append(d.one_of("floor", "trunc", None))
        elif parameter.name == "approximate":
            args.append(d.one_of("none", "tanh"))
        elif parameter.name in ("eps", "non_blocking"):
            args.append(d.one_of(None, 0.01) if parameter.name == "eps" else False)
        elif d.dtype == "bool":
            args.append(d.one_of(True, False))
        else:
            args.append(d.one_of(1, 3, 2, *((0.25, -1.7, 0.5, 0.0) if "float" in d.dtype else ())))
    return args


def _reduced(d, name):
    shape = d.shape()
    dims = list({d.dim(shape) % len(shape) - d.one_of(0, len(shape)) for _ in range(d.one_of(1, 1, 1, 1, 2, 0))})
    x, keep = d.tensor(shape), d.chance(0.5)
    if name in ("any.out", "argmax.out", "argmin.out"):
        return [x, d.dim(shape), keep]
    if name.startswith("var."):
        return [x, dims, d.one_of(0, 1) if "correction" in name else d.chance(0.5), keep]
    return [x, dims, keep]


def _convolution(d, _):
    spatial, groups, transposed = d.one_of(1, 2, 2, 2), d.one_of(1, 1, 2, 3), d.chance(0.3)
    kernel, stride, dilation = ([d.one_of(*sizes) for _ in range(spatial)] for sizes in ((1, 2, 3), (1, 2), (1, 1, 2)))
    padding = [d.one_of(0, 0, 1, 2) for _ in kernel]
    if transposed and d.chance(0.6):
        stride, padding, dilation = kernel, [0] * spatial, [1] * spatial
    ins, outs = d.one_of(0, *(1, 2, 3) * 5), d.one_of(1, 2, 5)
    weight = [ins * groups, outs] if transposed else [outs * groups, ins]
    x = d.tensor([d.one_of(1, 1, 3), ins * groups, *d.shape(spatial)])
    parts = [x, d.tensor([*weight, *kernel]), d.maybe([outs * groups])]
    return [*parts, stride, padding, dilation, transposed, [0] * spatial, groups]


def _pool(d, name):
    kernel, stride = ([d.one_of(1, 2, 3) for _ in range(2)] for _ in range(2))
    window = [d.tensor(d.shape(3, 4, 4)), kernel, d.one_of(stride, []), [d.one_of(0, size // 2) for size in kernel]]
    if name.startswith("max"):
        return [*window, [d.one_of(1, 1, 2), 1], d.chance(0.5)]
    return [*window, d.chance(0.5), d.chance(0.5), d.one_of(None, None, 3)]


def _resized(d, name):
    x = d.tensor(d.shape(4))
    factors = [d.one_of(1, 2, 2, 3, 4, 1.5) for _ in range(2)]
    sizes, scales = [int(n * f) for n, f in zip(x.shape[2:], factors, strict=True)], None
    return [x, sizes, False, scales] if "bilinear" in name else [x, sizes, scales]


def _product(d, name):
    batch, rows, inner, columns = (d.one_of(0, *SIZES[:12]), *(d.one_of(0, 0, *SIZES) for _ in range(3)))
    lead = [batch] if name == "bmm.out" else []
    left, right = d.tensor([*lead, rows, inner]), d.tensor([*lead, inner, columns])
    if name == "linear.out":
        return [left, right.T.contiguous(), d.maybe([columns])]
    if name == "addmm.out":
        return [d.tensor(d.broadcast([rows, columns])), left, right, d.one_of(1, 1, 0, 3), d.one_of(1, 1, 2)]
    return [left, right]


def _normalised(d, name):
    shape = d.shape(2, 3, 4)
    if "layer" in name:
        shape[-1] = d.one_of(shape[-1], shape[-1], 259)  # the optimized kernel has another path for long rows
        last = shape[d.one_of(-1, -1, -2) :]
        return [d.tensor(shape), last, d.maybe(last), d.maybe(last), 1e-5]
    if "group" in name:
        groups = d.one_of(1, 2, 3)
        shape[1] = groups * d.one_of(1, 2, 3)
        return [d.tensor(shape), *map(d.maybe, [shape[1:2]] * 2), *shape[:2], int(np.prod(shape[2:])), groups, 1e-5]
    mean, deviation = d.tensor(shape[1:2]), d.tensor(shape[1:2])
    return [d.tensor(shape), *map(d.maybe, [shape[1:2]] * 2), mean, deviation * deviation, 0.1, 1e-5]


def _joined(d, name):
    shape = d.shape()
    dim, shapes = d.dim(shape), [list(shape) for _ in range(d.one_of(1, 2, 3))]
    for own in shapes if name == "cat.out" else ():
        own[dim] = d.one_of(0, 1, 2, 5)
    return [[d.tensor(own) for own in shapes], dim]


def _of_one_tensor(d, name):
    shape = d.shape(4) if "2d" in name else d.shape()
    x, dim = d.tensor(shape), d.dim(shape)
    size = shape[dim]
    start = d.one_of(0, 1, size // 2)
    narrow = [1 if axis == dim % len(shape) else n for axis, n in enumerate(shape)]
    rest = {
        "_adaptive_avg_pool2d.out": lambda: [[d.one_of(1, 2, 3), d.one_of(1, 2)]],
        "_log_softmax.out": lambda: [dim, False],
        "_softmax.out": lambda: [dim, False],
        "constant_pad_nd.out": lambda: [[d.one_of(0, 0, 1, 2) for _ in range(2 * d.one_of(1, len(shape)))], 1],
        "cumsum.out": lambda: [dim],
        "expand_copy.out": lambda: [[d.one_of(1, 3), *(d.one_of(-1, 3, 0) if n == 1 else n for n in shape)]],
        "full_like.out": lambda: [1],
        "index.Tensor_out": lambda: [[d.indices(d.shape(1, 2), shape[0])]],
        "index_put.out": lambda: [[d.indices([d.one_of(0, 1, 3)], shape[0])], d.tensor(shape[1:]), d.chance(0.5)],
        "index_select.out": lambda: [dim, d.indices(d.shape(1), size)],
        "narrow_copy.out": lambda: [dim, start, d.one_of(0, 1, size - start)],
        "permute_copy.out": lambda: [d.rng.permutation(len(shape)).tolist()],
        "reflection_pad2d.out": lambda: [[d.one_of(0, 1) for _ in range(4)]],
        "replication_pad2d.out": lambda: [[d.one_of(0, 1, 2) for _ in range(4)]],
        "scatter.src_out": lambda: [dim, d.indices(narrow, size), d.tensor(narrow)],
        "scatter.value_out": lambda: [dim, d.indices(narrow, size), 1],
        "scatter_add.out": lambda: [dim, d.indices(narrow, size), d.tensor(narrow)],
        "select_copy.int_out": lambda: [dim, d.one_of(start, -1)],
        "select_scatter.out": lambda: [d.tensor(narrow).squeeze(dim), dim, start],
        "slice_copy.Tensor_out": lambda: [dim, d.one_of(start, None, -1), d.one_of(None, start, 99), d.one_of(1, 1, 2)],
        "slice_scatter.out": lambda: [d.tensor(narrow), dim, start, start + 1, 1],
        "split_copy.Tensor_out": lambda: [max(size // 2, 1), dim],
        "split_with_sizes_copy.out": lambda: [[start, size - start], dim],
        "squeeze_copy.dim_out": lambda: [dim],
        "squeeze_copy.dims_out": lambda: [[dim]],
        "transpose_copy.int_out": lambda: [dim, d.dim(shape)],
        "unbind_copy.int_out": lambda: [dim],
        "unsqueeze_copy.out": lambda: [dim],
        "view_copy.out": lambda: [[x.numel()]],
    }
    return [x, *rest.get(name, list)()]


def _converted(d, name):
    """These have no functional twin with the same arguments, so their results are given."""
    x = d.tensor(d.shape(), "int8" if "dequantize" in name else d.one_of(*FLOATS) if "quantize" in name else None)

    def like(dtype, channels_last=d.channels_last):
        return laid_out(torch.empty(x.shape, dtype=dtype), channels_last=channels_last)

    if "quantize" in name:
        args = [x, 0.05, d.one_of(0, -3), -128, 127, BY_NAME["int8"].code]
        if "dequantize" in name:
            return Case(name, [*args, None], [like(torch.float32)])
        return Case(name, args, [like(torch.int8)])
    dtype = x.dtype if "clone" in name else getattr(torch, d.one_of(d.dtype, "float32", "float16", "bool"))
    if name.startswith("aten"):
        return Case(name, [x, False, None], [like(dtype)])
    result = like(dtype, d.chance(0.5))
    return Case(name, [x, False, list(order_of(result))], [result])


def laid_out(tensor, *, channels_last):
    """Strides cannot show the order where sizes are 1, so it is noted on the tensor."""
    channels_last &= tensor.ndim == 4
    tensor = tensor.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    tensor.channels_last = channels_last
    return tensor


def order_of(tensor):
    return CHANNELS_LAST if getattr(tensor, "channels_last", False) else tuple(range(tensor.ndim))


_FAMILIES = {
    "amax.out amin.out any.dims_out any.out argmax.out argmin.out mean.out sum.IntList_out var.out "
    "var.correction_out": _reduced,
    "convolution.out": _convolution,
    "avg_pool2d.out max_pool2d_with_indices.out": _pool,
    "upsample_bilinear2d.vec_out upsample_nearest2d.vec_out": _resized,
    "addmm.out bmm.out linear.out mm.out": _product,
    "_native_batch_norm_legit_no_training.out native_group_norm.out native_layer_norm.out": _normalised,
    "cat.out stack.out": _joined,
    "embedding.out": lambda d, _: [d.tensor([5, *d.shape(1)]), d.indices(d.shape(1, 2), 5)],
    "full.out": lambda d, _: [d.shape(), 1.5],
    "t_copy.out": lambda d, _: [d.tensor(d.shape(1, 2))],
    "_adaptive_avg_pool2d.out _log_softmax.out _softmax.out alias_copy.out clone.out constant_pad_nd.out "
    "cumsum.out detach_copy.out expand_copy.out full_like.out index.Tensor_out index_put.out index_select.out "
    "lift_fresh_copy.out narrow_copy.out permute_copy.out reflection_pad2d.out replication_pad2d.out scatter.src_out "
    "scatter.value_out scatter_add.out select_copy.int_out select_scatter.out slice_copy.Tensor_out "
    "slice_scatter.out split_copy.Tensor_out split_with_sizes_copy.out squeeze_copy.dim_out squeeze_copy.dims_out "
    "transpose_copy.int_out unbind_copy.int_out unsqueeze_copy.out view_copy.out": _of_one_tensor,
}
_DRAWN = {f"aten::{name}": family for names, family in _FAMILIES.items() for name in names.split()}
_CONVERSIONS = (
    "aten::_to_copy.out",
    "dim_order_ops::_clone_dim_order.out",
    "dim_order_ops::_to_dim_order_copy.out",
    "quantized_decomposed::dequantize_per_tensor.out",
    "quantized_decomposed::quantize_per_tensor.out",
)
BINARY = [name for name in POINTWISE if sum("Tensor" in str(p.type) for p in parameters(name)) == 2]
OPERATORS = sorted({*POINTWISE, *_DRAWN, *_CONVERSIONS})


def drawn(name, seed):
    """It may be a call that PyTorch or the kernel refuses."""
    d = Draw([seed, *name.encode()], DTYPES[6:] if "bitwise" in name else (*DTYPES, *FLOATS))
    if name in _CONVERSIONS:
        return _converted(d, name)
    return Case(name, _pointwise(d, name) if name in POINTWISE else _DRAWN[name](d, name.removeprefix("aten::")))


def every_broadcast(name, dtype, shape=(3, 2, 5)):
    """Along each axis, both operands of a binary operator are whole, or either has size 1, or both."""
    for seed, narrowed in enumerate(itertools.product(("", "a", "b", "ab"), repeat=len(shape))):
        d = Draw(seed, [dtype])
        shapes = [[1 if side in which else n for n, which in zip(shape, narrowed, strict=True)] for side in "ab"]
        args = _pointwise(d, name, shapes)
        scalars = (arg if isinstance(arg, str | None | bool) else 3 for arg in args[2:])
        yield Case(name, [*(d.tensor(own) for own in shapes), *scalars])


def emptied(name):
    """The operator's sample call with a size of 0: in one place, or wherever its tensors have some size."""
    args = SAMPLES[name]
    tensors = [at for at, arg in enumerate(args) if isinstance(arg, torch.Tensor)]

    def without(tensor, dims):
        return tensor.new_zeros([0 if dim in dims else size for dim, size in enumerate(tensor.shape)])

    for at in tensors:
        for dim in range(args[at].ndim):
            yield Case(name, [without(arg, [dim]) if n == at else arg for n, arg in enumerate(args)])
    for size in sorted({size for at in tensors for size in args[at].shape}):
        dims = {at: [dim for dim, n in enumerate(args[at].shape) if n == size] for at in tensors}
        yield Case(name, [without(arg, dims[at]) if at in dims else arg for at, arg in enumerate(args)])
