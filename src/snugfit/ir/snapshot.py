"""Tell whether objects have changed, so that nothing that edits them has to say so."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any


class Snapshot:
    """Every slot of some objects, in groups of one class each. A list in a slot counts as changed if it is replaced."""

    def __init__(self, *groups: Sequence[Any]) -> None:
        self._groups = [(attrgetter(*group[0].__slots__), group) for group in groups if group]
        self._values = self._read()

    def is_current(self) -> bool:
        return self._read() == self._values

    def _read(self) -> list[list[object]]:
        return [list(map(slots, group)) for slots, group in self._groups]
