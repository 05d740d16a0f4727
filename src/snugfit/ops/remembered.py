"""Answers kept for as long as the frozen object that they are about. Hashing a whole method would cost as much."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Remembered(Generic[T]):
    def __init__(self) -> None:
        self._answers: dict[int, tuple[weakref.ref[object], object, T]] = {}

    def get(self, subject: object, work_out: Callable[[], T], given: object = None) -> T:
        """`given` is whatever else the answer depends on."""
        key = id(subject)
        kept = self._answers.get(key)
        if not kept or kept[0]() is not subject or kept[1] != given:
            forget = self._answers.pop
            kept = self._answers[key] = weakref.ref(subject, lambda _: forget(key, None)), given, work_out()
        return kept[2]
