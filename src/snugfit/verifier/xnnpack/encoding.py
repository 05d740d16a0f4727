"""What the runtime asks of a graph's bytes before it reads them, beyond what snugfit's reader does."""

from __future__ import annotations

import struct
from typing import Any

from snugfit.formats.blob import Span
from snugfit.formats.flat import Table, Union
from snugfit.formats.xnnpack import tables
from snugfit.verifier.rules import Unfit, require

_MOST_ARGUMENTS = 4096
_ARGUMENT_COUNT = 3  # its slot in the graph


def would_load(data: Span) -> bool:
    """For data that the reader has read. Everything must be aligned and inside it, and each string must end in 0."""
    if data.size >= struct.calcsize(tables.HEADER) and data.view()[4:8] == tables.MAGIC:
        data = data.part(*struct.unpack_from(tables.HEADER, data.view())[2:4])
    buffer = _Buffer(data.view())
    try:
        buffer.check(tables.GRAPH, 0)
        count = buffer.fields(buffer.follow(0)).get(_ARGUMENT_COUNT)
        return not count or buffer.number("I", count) <= _MOST_ARGUMENTS
    except Unfit:
        return False


class _Buffer:
    def __init__(self, data: memoryview) -> None:
        self._data = data

    def number(self, code: str, at: int) -> Any:
        size = struct.calcsize(code)
        require(0 <= at <= len(self._data) - size and not at % size)
        return struct.unpack_from(f"<{code}", self._data, at)[0]

    def follow(self, at: int) -> int:
        distance: int = self.number("I", at)
        require(distance)
        return at + distance

    def fields(self, table: int) -> dict[int, int]:
        """Where each that is present lies, by slot."""
        vtable = table - self.number("i", table)
        size = self.number("H", vtable)
        require(not size % 2 and vtable + size <= len(self._data))
        offsets = struct.unpack_from(f"<{size // 2}H", self._data, vtable)[2:]
        return {slot: table + offset for slot, offset in enumerate(offsets) if offset}

    def check(self, field: Any, at: int) -> None:
        if isinstance(field, Table):
            self._check_table(field, self.fields(self.follow(at)))
        elif isinstance(field, list):
            for item in self._items(at, 4):
                self.check(field[0], item)
        elif field == "text":
            require(not self.number("B", self._items(at, 1).stop))
        elif len(field) > 1:
            self._items(at, struct.calcsize(field[1]) if field[0] == "[" else 1)
        else:
            self.number(field, at)

    def _check_table(self, table: Table, found: dict[int, int]) -> None:
        slot = 0
        for field in table.fields:
            kind = field
            if isinstance(field, Union):
                kind, slot = field.tables[self.number("B", found[slot]) - 1], slot + 1
            if slot in found:
                self.check(kind, found[slot])
            slot += 1

    def _items(self, at: int, size: int) -> range:
        start = self.follow(at) + 4
        stop = start + size * self.number("I", start - 4)
        require(stop <= len(self._data))
        return range(start, stop, size)
