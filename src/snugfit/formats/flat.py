"""FlatBuffers tables to and from lists of fields.

The `flatbuffers` package cannot serve here: it checks no bounds, cannot tell that a table has fields it was not
told of, and builds in memory, inline weights included.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.blob import Blob, Span, join
from snugfit.formats.limits import MAX_ENTRIES, check_limit
from snugfit.sizes import align_up

_U32, _I32, _U16 = struct.Struct("<I"), struct.Struct("<i"), struct.Struct("<H")
_SCALARS = {code: struct.Struct("<" + code) for code in "?bBhHiIqQd"}
MAX_BYTES = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Table:
    """A table's fields in slot order, and how a list of them becomes an object and back.

    A field is a struct code (a scalar whose default is zero), `[` and a code (a vector of those), "text", "bytes",
    "blob" (bytes that stay in the file), a Table, a one-item list (a vector of that Table), or a Union (two slots).
    """

    name: str
    fields: Sequence[Any]
    build: Callable[..., Any] = lambda *fields: fields
    split: Callable[[Any], Sequence[Any]] = lambda fields: fields
    limit: tuple[int, str] = (MAX_ENTRIES, "entries of one kind")  # checked before they are read


class Union:
    """Tables numbered from 1, each with the class that it builds."""

    def __init__(self, *members: tuple[type, Table]) -> None:
        self.tables = [table for _, table in members]
        self.tags = {kind: number for number, (kind, _) in enumerate(members, 1)}


class Decoder:
    """Reads one buffer. Absent scalars are zero and absent references None."""

    def __init__(self, span: Span, *, strict: bool = True) -> None:
        self.unknown: dict[str, None] = {}
        self.blob_positions: list[int] = []
        self._span = span
        self._data = span.view()
        self._strict = strict
        self._vtables: dict[tuple[int, Table], list[int]] = {}
        # References may be shared, so a small file could otherwise unfold into a huge one.
        self._allowance = 8 * span.size + 4096
        self._counts: Counter[Table] = Counter()

    def root(self, table: Table) -> Any:
        try:
            return self._table(self._follow(0), table)
        except (struct.error, IndexError) as error:
            raise InputError("a reference points outside the file; it is truncated or damaged") from error

    def _follow(self, position: int) -> int:
        offset: int = _U32.unpack_from(self._data, position)[0]
        return position + offset

    def _slots(self, vtable: int, table: Table) -> list[int]:
        if vtable < 0:
            raise IndexError(vtable)
        count = max(_U16.unpack_from(self._data, vtable)[0] - 4, 0) // 2
        self._spend(count)
        slots = list(struct.unpack_from(f"<{count}H", self._data, vtable + 4))
        known = sum(2 if isinstance(field, Union) else 1 for field in table.fields)
        if self._strict and any(slots[known:]):
            first = next(slot for slot in range(known, count) if slots[slot])
            self.unknown[f"field {first} of {table.name}"] = None
        return self._vtables.setdefault((vtable, table), slots[:known] + [0] * (known - count))

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise InputError("it holds far more entries than its size allows; it is damaged")

    def _table(self, position: int, table: Table) -> Any:
        data = self._data
        vtable = position - _I32.unpack_from(data, position)[0]
        slots = iter(self._vtables.get((vtable, table)) or self._slots(vtable, table))
        fields: list[Any] = []
        for field in table.fields:
            slot = next(slots)
            if type(field) is str and len(field) == 1:
                fields.append(_SCALARS[field].unpack_from(data, position + slot)[0] if slot else 0)
            elif type(field) is Union:
                tag, slot = data[position + slot] if slot else 0, next(slots)
                if not tag or not slot:
                    raise InputError(f"an entry of kind {table.name} is empty; the file is damaged")
                if tag > len(field.tables):
                    raise UnsupportedError(f"it has a kind of {table.name} ({tag}) that this snugfit does not know")
                fields.append(self._table(self._follow(position + slot), field.tables[tag - 1]))
            else:
                fields.append(self._reference(self._follow(position + slot), field) if slot else None)
        return table.build(*fields)

    def _reference(self, position: int, field: Any) -> Any:
        if type(field) is Table:
            return self._table(position, field)
        count = _U32.unpack_from(self._data, position)[0]
        position += 4
        if field == "blob":
            if count:
                self.blob_positions.append(position)
            return self._span.part(position, count)
        if position + count > self._span.size:
            raise IndexError(position + count)
        if type(field) is list:
            self._counts[field[0]] += count
            check_limit(self._counts[field[0]], *field[0].limit)
            self._spend(32 * count)
            offsets = struct.unpack_from(f"<{count}I", self._data, position)
            return tuple([self._table(position + 4 * i + offset, field[0]) for i, offset in enumerate(offsets)])
        self._spend(count)
        if field == "text":
            return bytes(self._data[position : position + count]).decode(errors="surrogateescape")
        if field == "bytes":
            return bytes(self._data[position : position + count])
        check_limit(count, MAX_ENTRIES, "numbers in one list")
        return struct.unpack_from(f"<{count}{field[1]}", self._data, position)


class Encoder:
    """Writes parents before children, since references point forward. Blobs come last, and are streamed."""

    def __init__(self, prefix_size: int, blob_alignment: int, stricter: Mapping[Blob, int] | None = None) -> None:
        self.head = bytearray(prefix_size)  # the root offset, then room for the caller's identifier and header
        self._blob_alignment, self._stricter = blob_alignment, stricter or {}
        self._blobs: list[tuple[int, Blob]] = []
        self._layouts: dict[tuple[str, ...], tuple[int, struct.Struct, list[int], list[int]]] = {}

    def root(self, item: Any, table: Table) -> Blob:
        """The whole buffer. The prefix of `head` may still be filled in afterwards."""
        self._link(0, self._table(item, table))
        parts: list[tuple[int, Blob]] = [(0, Span(self.head, 0, len(self.head)))]  # type: ignore[arg-type]
        end = len(self.head)
        for reference, blob in self._blobs:
            alignment = max(self._blob_alignment, self._stricter.get(blob, 1)) if blob.size else self._blob_alignment
            start = align_up(end + 4, alignment)
            end = start + blob.size
            if end > MAX_BYTES:
                raise UnsupportedError("the program's inline data would pass the format's limit of 2 GiB")
            self._link(reference, start - 4)
            parts += [(start - 4, Span.of(_U32.pack(blob.size))), (start, blob)]
        return join(parts)

    def _link(self, reference: int, target: int) -> None:
        _U32.pack_into(self.head, reference, target - reference)

    def _pad(self, alignment: int, ahead: int = 0) -> int:
        self.head += bytes(-(len(self.head) + ahead) % alignment)
        return len(self.head)

    def _layout(self, codes: tuple[str, ...]) -> tuple[int, struct.Struct, list[int], list[int]]:
        """Write the vtable for slots with these codes ("" is absent); widest first needs no padding."""
        order = sorted((slot for slot, code in enumerate(codes) if code), key=lambda s: -_SCALARS[codes[s]].size)
        offsets, end = [0] * len(codes), 4
        for slot in order:
            offsets[slot], end = end, end + _SCALARS[codes[slot]].size
        vtable = self._pad(2)
        self.head += struct.pack(f"<{len(codes) + 2}H", 4 + 2 * len(codes), end, *offsets)
        packer = struct.Struct("<i" + "".join(codes[slot] for slot in order))
        return self._layouts.setdefault(codes, (vtable, packer, order, offsets))

    def _table(self, item: Any, table: Table) -> int:
        codes: list[str] = []
        scalars: list[Any] = []
        children = []
        for field, value in zip(table.fields, table.split(item), strict=True):
            if type(field) is str and len(field) == 1:
                codes.append(field if value or field == "d" else "")  # -0.0 is not the default
                scalars.append(value)
                continue
            if type(field) is Union:
                tag = field.tags[type(value)]
                codes.append("B")
                scalars.append(tag)
                field = field.tables[tag - 1]
            if value is not None:
                children.append((len(codes), field, value))
            codes.append("" if value is None else "I")
            scalars.append(0)
        vtable, packer, order, offsets = self._layouts.get(tuple(codes)) or self._layout(tuple(codes))
        position = self._pad(8, 4) if order and codes[order[0]] in "qQd" else self._pad(4)
        self.head += packer.pack(position - vtable, *[scalars[slot] for slot in order])
        for slot, field, value in children:
            if field == "blob":
                self._blobs.append((position + offsets[slot], value))
            else:
                self._link(position + offsets[slot], self._child(value, field))
        return position

    def _child(self, value: Any, field: Any) -> int:
        if type(field) is Table:
            return self._table(value, field)
        if type(field) is list:
            position = self._pad(4)
            self.head += _U32.pack(len(value)) + bytes(4 * len(value))
            for index, item in enumerate(value):
                self._link(position + 4 + 4 * index, self._table(item, field[0]))
        elif field in ("text", "bytes"):
            encoded = value.encode(errors="surrogateescape") if field == "text" else value
            position = self._pad(4)
            self.head += _U32.pack(len(encoded)) + encoded + b"\0"
        else:
            position = self._pad(max(4, _SCALARS[field[1]].size), 4)
            self.head += struct.pack(f"<I{len(value)}{field[1]}", len(value), *value)
        return position
