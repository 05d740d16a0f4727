"""Shapes of reductions, norms and matrix products."""

from collections.abc import Sequence

from snugfit.formats.program import Tensor
from snugfit.ops.shaping.rule import Needs, Outline, Shape, Sizes, with_dim
from snugfit.symbolic import Size


def reduced(input: Shape, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Outline:
    gone = {each % len(input) for each in ((dim,) if isinstance(dim, int) else dim or range(len(input)))}
    return tuple(1 if axis in gone else size for axis, size in enumerate(input) if keepdim or axis not in gone)


def reduced_if_named(input: Shape, dim: Sequence[int] | None, keepdim: bool) -> Outline:
    return reduced(input, dim, keepdim) if dim or dim is None else input


def largest(need: Needs, input: Shape, k: Size, dim: int) -> Outline:
    need.at_most(k, input[dim])
    return with_dim(input, dim, k)


def spectrum(input: Shape, dim: Sequence[int], onesided: bool) -> Outline:
    return with_dim(input, dim[-1], input[dim[-1]] // 2 + 1) if onesided else input


def signal(input: Shape, dim: Sequence[int], last_dim_size: Size) -> Outline:
    return with_dim(input, dim[-1], last_dim_size)


def distances(need: Needs, x1: Shape, x2: Shape) -> Outline:
    need.equal(x1[-1], x2[-1])
    return (*need.broadcast(x1[:-2], x2[:-2]), x1[-2], x2[-2])


def halved(input: Shape, dim: int) -> Outline:
    return with_dim(input, dim, input[dim] // 2)


def layer_norm(need: Needs, input: Shape, normalized_shape: Sizes, weight: Shape | None) -> list[Outline]:
    count = len(normalized_shape)
    need.equal_shapes(input[-count:], normalized_shape)
    need.equal_shapes(normalized_shape if weight is None else weight, normalized_shape)
    statistics = input[:-count] + (1,) * count
    return [input, statistics, statistics]


def group_norm(need: Needs, input: Shape, N: Size, C: Size, group: Size) -> list[Outline]:
    need.equal_shapes(input[:2], (N, C))
    return [input, (N, group), (N, group)]


def batch_norm(need: Needs, input: Shape, running_mean: Shape) -> list[Outline]:
    need.equal(input[1], running_mean[0])
    return [input, (0,), (0,)]


def batch_norm_in_training(input: Shape) -> list[Outline]:
    return [input, input[1:2], input[1:2]]


def multiplied(need: Needs, input: Shape, mat2: Shape) -> Outline:
    need.equal(input[1], mat2[0])
    return input[0], mat2[1]


def multiplied_in_batches(need: Needs, input: Shape, mat2: Shape) -> Outline:
    """The optimized kernel does not compare the inner sizes."""
    need.equal(input[0], mat2[0])
    need.expect(input[2], mat2[1])
    return (*input[:2], mat2[2])


def multiplied_and_added(need: Needs, input: Shape, mat1: Shape, mat2: Shape) -> Outline:
    need.broadcast(input, (mat1[0], mat2[1]))
    return multiplied(need, mat1, mat2)


def linear(need: Needs, input: Shape, weight: Shape) -> Outline:
    need.equal(input[-1], weight[1])
    return (*input[:-1], weight[0])


def attention(need: Needs, query: Shape, key: Shape) -> Outline:
    need.expect_shapes((query[0], query[-1]), (key[0], key[-1]))
    return query


def cache_update(need: Needs, value: Shape, cache: Shape, result: Tensor) -> Outline:
    """Its result is a placeholder."""
    need.expect_shapes((value[0], value[-1]), (cache[0], cache[-1]))
    return result.sizes
