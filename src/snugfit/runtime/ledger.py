"""Tells running trackers about every allocation and mapping that the runtime makes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, Protocol

from snugfit.runtime.backends.base import Backend

Purpose = Literal["arenas", "weights", "other"]
Bill = Mapping[Purpose, int]


class Listener(Protocol):
    def _watch(self, backend: Backend) -> None: ...

    def _record(self, backend: Backend, bill: Bill, sign: int) -> None: ...


listeners: list[Listener] = []


def announce(backend: Backend) -> None:
    """Let trackers read the device before it is first allocated on."""
    for listener in tuple(listeners):
        listener._watch(backend)


def charge(backend: Backend, bill: Bill) -> Callable[[], None]:
    """Count bytes as in use. The result undoes it, for the same trackers, so that none sees older memory freed."""
    charged = tuple(listeners)
    for listener in charged:
        listener._record(backend, bill, 1)

    def refund() -> None:
        for listener in charged:
            listener._record(backend, bill, -1)

    return refund
