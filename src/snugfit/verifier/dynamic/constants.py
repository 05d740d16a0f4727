"""Constants go by their bytes, so one that was folded or cut is the same as the work that made it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from snugfit.formats.blob import CHUNK
from snugfit.verifier.arrays import Array, Evaluator
from snugfit.verifier.dynamic.polynomials import Size, quotient
from snugfit.verifier.dynamic.views import View, all_of, walk
from snugfit.verifier.terms import Content, Stored, size_of, whole


@dataclass(frozen=True, slots=True)
class Constant:
    digest: bytes
    content: Content = field(compare=False)


def filled(element: bytes, count: Size) -> View:
    base = Constant(hashlib.sha256(element).digest(), whole(Stored(element), len(element)))
    return walk(base, 0, [(count, 0), (len(element), 1)])


def only_element(view: View, itemsize: int) -> View | None:
    """If it is a constant whose elements are all alike."""
    if not isinstance(view.base, Constant) or size_of(view.base.content) != itemsize:
        return None
    count = quotient(view.nbytes, itemsize)
    return all_of(view.base, itemsize) if count and view == walk(view.base, 0, [(count, 0), (itemsize, 1)]) else None


class Constants:
    def __init__(self) -> None:
        self._evaluator = Evaluator()
        self._known: dict[tuple[Content, int], View] = {}
        self._latest: tuple[Constant, Array] | None = None

    def of(self, content: Content, itemsize: int) -> View:
        """Raises NotExact if it cannot be worked out."""
        if (content, itemsize) not in self._known:
            self._known[content, itemsize] = self._read(content, itemsize)
        return self._known[content, itemsize]

    def settled(self, view: View, itemsize: int) -> View:
        """A fixed walk through a constant is a constant of its own."""
        base, numbers = view.base, [view.offset, *(number for digit in view.digits for number in digit)]
        if not isinstance(base, Constant) or not all(isinstance(number, int) for number in numbers):
            return view
        if only_element(view, itemsize) or view == all_of(base, size_of(base.content)):
            return view
        if not self._latest or self._latest[0] != base:
            self._latest = base, np.concatenate([self._evaluator.bytes_of(*piece) for piece in base.content])
        offset, *steps = cast(list[int], numbers)
        data = np.lib.stride_tricks.as_strided(self._latest[1][offset:], steps[::2], steps[1::2]).tobytes()
        return self._read(whole(Stored(data), len(data)), itemsize)

    def _read(self, content: Content, itemsize: int) -> View:
        digest, size = hashlib.sha256(), size_of(content)
        element: bytes | None = None
        is_uniform = not size % itemsize
        for term, offset, length in content:
            for at in range(0, length, CHUNK):
                data = self._evaluator.bytes_of(term, offset + at, min(CHUNK, length - at)).tobytes()
                digest.update(data)
                element = element or data[:itemsize]
                is_uniform = is_uniform and len(element) == itemsize and data == element * (len(data) // itemsize)
        if element and is_uniform:
            return filled(element, size // itemsize)
        return all_of(Constant(digest.digest(), content), size)
