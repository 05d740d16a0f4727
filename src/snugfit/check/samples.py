"""Seeded inputs. A file does not say which values a method takes, so there are several to try."""

from __future__ import annotations

import enum
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit.check.domain import Shapes
from snugfit.formats import program as p
from snugfit.stock.job import Array, Call, carrier

_TURN_AT_THE_END = 2  # whose tokens fill the last places of a context


class Floats(enum.Enum):
    POSITIVE = enum.auto()  # keeps log and sqrt finite
    NORMAL = enum.auto()
    NEGATIVE = enum.auto()  # mostly; with POSITIVE, it takes both arms of a test of sign
    WHOLE = enum.auto()  # ties, zeros and exact quotients, where the last bit decides
    TINY = enum.auto()  # some are subnormal


class Integers(enum.Enum):
    """From the most varied to the most widely accepted as tokens, indices and positions."""

    BELOW_200 = enum.auto()
    BELOW_10 = enum.auto()
    CONSECUTIVE = enum.auto()
    BELOW_2 = enum.auto()
    ONES = enum.auto()
    ZEROS = enum.auto()


_LIMITS = {Integers.BELOW_200: 200, Integers.BELOW_10: 10}


@dataclass(frozen=True)
class Recipe:
    turn: int  # how many calls of the method precede this one
    floats: Floats
    integers: Integers
    shapes: Shapes
    context: int | None = None  # positions stay below it


def takes_indices(method: p.Method) -> bool:
    specs = (method.values[index] for index in method.inputs)
    return any(isinstance(spec, p.Tensor) and carrier(spec.dtype.name).kind in "iu" for spec in specs)


def sample(method: p.Method, recipe: Recipe) -> Call:
    inputs: list[Any] = []
    for position, (index, shape) in enumerate(zip(method.inputs, recipe.shapes, strict=True)):
        spec = method.values[index]
        if not isinstance(spec, p.Tensor):
            inputs.append(getattr(spec, "value", None))  # the runtime takes only the value that was traced
            continue
        random = np.random.default_rng([zlib.crc32(method.name.encode()), recipe.turn, position])
        dtype = carrier(spec.dtype.name)
        if dtype.kind == "b":
            data = _booleans(random, shape, recipe.turn, position)
        elif dtype.kind in "iu":
            data = _within_context(
                np.asarray(_integers(random, shape, dtype, recipe)), dtype, recipe, _length(method, recipe)
            )
        else:
            data = _floats(random, shape, recipe.floats, dtype)
        inputs.append(Array(np.asarray(data).astype(dtype), spec.dtype.name, spec.dim_order))
    return Call(method.name, tuple(inputs))


def _length(method: p.Method, recipe: Recipe) -> int:
    """The most tokens that the call may hold: they are integers, or the rows of embeddings."""
    lengths = [1]
    for spec, shape in zip((method.values[index] for index in method.inputs), recipe.shapes, strict=True):
        if isinstance(spec, p.Tensor):
            lengths += shape if carrier(spec.dtype.name).kind in "iu" else shape[-2:-1]
    return max(lengths)


def _within_context(data: Any, dtype: np.dtype[Any], recipe: Recipe, length: int) -> Any:
    """Any wide integer may be a position. A lone one is that of the call's first token."""
    if recipe.context is None or dtype.itemsize <= 2:
        return data
    last_start = max(recipe.context - length, 0)
    if data.ndim < 2 and recipe.integers in _LIMITS:
        start = last_start if recipe.turn == _TURN_AT_THE_END else min(recipe.turn + 1, last_start)
        data = np.arange(start, start + data.size).reshape(data.shape)
    return np.minimum(data, last_start) if data.size == 1 and data.ndim < 2 else data % recipe.context


def _floats(random: np.random.Generator, shape: tuple[int, ...], kind: Floats, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c":
        return random.standard_normal(shape) + 1j * random.standard_normal(shape)
    if kind is Floats.POSITIVE:
        return random.uniform(0.01, 1, shape)
    if kind is Floats.WHOLE:
        return random.integers(-64, 65, shape)
    normal = random.standard_normal(shape)
    if kind is Floats.TINY:
        return np.where(random.random(shape) < 0.5, normal * (float(np.finfo(dtype).tiny) / 16), normal)
    return normal - 1 if kind is Floats.NEGATIVE else normal


def _booleans(random: np.random.Generator, shape: tuple[int, ...], turn: int, position: int) -> Any:
    """Coin tosses alone would make every `all` false and every `any` true."""
    if np.prod(shape) == 1:
        return np.full(shape, (turn >> position % 2) % 2 == 0)
    if turn % 3 == 0:
        return random.random(shape) < 0.5
    if turn % 3 == 1 and len(shape) > 1:
        return random.random(shape) < random.choice([0, 0.5, 1], (*shape[:-1], 1))
    return np.full(shape, (turn + position) % 2 == 0)


def _integers(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any], recipe: Recipe) -> Any:
    kind, count = recipe.integers, int(np.prod(shape))
    if kind is Integers.BELOW_200 and dtype.itemsize <= 2:  # quantized data, more likely than indices
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    if kind in _LIMITS and count == 1 and len(shape) < 2:  # a position must rise for a cache to be read
        return np.full(shape, recipe.turn + 1)
    if kind is Integers.CONSECUTIVE and len(shape) < 2:
        return np.arange(count).reshape(shape)
    if kind in (Integers.ONES, Integers.ZEROS):
        return np.full(shape, int(kind is Integers.ONES))
    return random.integers(0, _LIMITS.get(kind, 2), shape)
