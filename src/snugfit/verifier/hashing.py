"""Ways to make one 64-bit fingerprint of many, in which their order counts."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from snugfit.verifier.arrays import Array

_ODD = np.uint64(0x9E3779B97F4A7C15)


def seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=8).digest(), "little")


def mix(array: Array) -> Array:
    """Scramble a fresh array in place, one to one."""
    array ^= array >> np.uint64(32)
    array *= _ODD
    array ^= array >> np.uint64(29)
    return array


def counted(key: int, start: int, count: int, step: int = 1) -> Array:
    """Unrelated fingerprints for positions start, start + step, ..."""
    return mix(mix(np.arange(start, start + count * step, step, dtype=np.uint64) * _ODD + np.uint64(key)))


@functools.lru_cache(maxsize=32)
def _weights(count: int) -> Array:
    return counted(1, 0, count) | np.uint64(1)


def summed(array: Array, axes: Sequence[int]) -> Array:
    """One fingerprint for each row along `axes`, which remain with size one."""
    axes = sorted({axis % array.ndim for axis in axes})
    kept = [1 if axis in axes else size for axis, size in enumerate(array.shape)]
    rows = np.moveaxis(array, axes, range(-len(axes), 0)).reshape(
        math.prod(kept), math.prod(array.shape[a] for a in axes)
    )
    return mix(np.einsum("ij,j->i", rows, _weights(rows.shape[1]))).reshape(kept)


def summed_down(blocks: Iterable[Array], rows: int) -> Array:
    """One fingerprint for each column of a matrix that comes a block of rows at a time."""
    total, done = np.zeros(1, np.uint64), 0
    for block in blocks:
        total = total + np.einsum("ij,i->j", block, _weights(rows)[done : done + len(block)])
        done += len(block)
    return mix(total)


def combined(key: int, shape: Sequence[int], *parts: Array | int) -> Array:
    total = np.full(1, key, np.uint64)
    for weight, part in sorted(zip(_weights(64), parts, strict=False), key=lambda pair: np.size(pair[1])):
        term = np.atleast_1d(np.asarray(part, np.uint64)) * weight
        total = (
            np.add(term, total, out=term)
            if term.shape == np.broadcast_shapes(term.shape, total.shape)
            else term + total
        )
    if total.shape != (tuple(shape) or (1,)):
        raise ValueError("not the result's shape")
    return mix(total).reshape(shape)


def slid(
    source: Array, counts: Sequence[int], kernel: Sequence[int], steps: Sequence[Any], rounds_up: bool = False
) -> Array:
    """A fingerprint of each window over the last axes. Padding, and what lies beyond it, count as elements."""
    rank = len(counts)
    kernel = list(kernel) * (rank // len(kernel))
    defaults = (kernel, [0], [1])
    stride, padding, dilation = (list(v or d) * (rank // len(v or d)) for v, d in zip(steps, defaults, strict=True))
    for n, size, k, s, p, d in zip(counts, source.shape[-rank:], kernel, stride, padding, dilation, strict=True):
        if min(k, s, d) < 1 or p < 0:
            raise ValueError("not a window")
        last_start = size + 2 * p - (k - 1) * d - 1
        starts = range(0, min(last_start + s, size + p) if rounds_up else last_start + 1, s)
        if n != len(starts):
            raise ValueError("not the result's shape")
    lead = [(0, 0)] * (source.ndim - rank)
    source = np.pad(source, lead + [(p, p) for p in padding], constant_values=np.uint64(seed("padding")))
    reach = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(counts, stride, kernel, dilation, strict=True)]
    beyond = [(0, max(0, needed - size)) for needed, size in zip(reach, source.shape[-rank:], strict=True)]
    source = np.pad(source, lead + beyond, constant_values=np.uint64(seed("beyond")))
    total = np.full((*source.shape[:-rank], *counts), seed(kernel), np.uint64)
    for weight, tap in zip(_weights(math.prod(kernel)), itertools.product(*map(range, kernel)), strict=True):
        steps = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilation, counts, stride, strict=True)
        ]
        total += source[(..., *steps)] * weight
    return mix(total)
