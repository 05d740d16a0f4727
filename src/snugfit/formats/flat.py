"""FlatBuffers tables to and from lists of fields.

The `flatbuffers` package cannot serve here: it checks no bounds, cannot tell that a table has fields it was not
told of, and builds in memory, inline weights included.
"""

from __future__ import annotations

import functools
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter, sub, truth
from typing import Any, NamedTuple, NoReturn

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.blob import Blob, Span, join
from snugfit.formats.limits import MAX_ENTRIES, check_limit
from snugfit.sizes import align_up

_U32, _I32, _U16 = struct.Struct("<I"), struct.Struct("<i"), struct.Struct("<H")
_SCALARS = {code: struct.Struct("<" + code) for code in "?bBhHiIqQfd"}
_WRAPPER = struct.Struct("<i4xB")  # a table that holds only a union: the reference, then the tag
_PADDING = [bytes(size) for size in range(8)]
MAX_BYTES = 2**31 - 1
_MOST_PLANS = 4096  # kept for one Table; a real file has a few dozen vtables

_Reader = Callable[[int], Any]  # from a position in the buffer
# For one vtable: what reads the scalars, what puts them among the defaults, and (field, offset, reader) for the rest.
_Plan = tuple[Callable[..., tuple[Any, ...]], Callable[[Any], Any], list[tuple[int, int, _Reader]]]
_Writer = Callable[[Any], int]  # gives the position that it wrote at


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
    repeats: bool = False  # equal fields are built once; never with floats, since 0.0 equals -0.0


def unwrapped(inner: Any) -> Any:
    """With `wrapped`, the `build` and `split` of a table that stands for its only field."""
    return inner


def wrapped(inner: Any) -> tuple[Any]:
    return (inner,)


class Union:
    """Tables numbered from 1, each with the class that it builds."""

    def __init__(self, *members: tuple[type, Table]) -> None:
        self.tables = [table for _, table in members]
        self.tags = {kind: number for number, (kind, _) in enumerate(members, 1)}


def _is_scalar(field: Any) -> bool:
    return type(field) is str and len(field) == 1


def _wraps_union(table: Table) -> bool:
    """Every value and instruction has such a table, so it gets a shorter way."""
    return table.build is unwrapped and len(table.fields) == 1 and type(table.fields[0]) is Union


def _picker(indices: Sequence[int]) -> Callable[[Any], Any]:
    """Gives a sequence, however few the indices."""
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _unpacker(scalars: Sequence[tuple[int, str]]) -> Callable[[memoryview, int], tuple[Any, ...]]:
    """For (offset, code) in rising order. One call reads them all, unless they overlap."""
    ends = [0, *(offset + _SCALARS[code].size for offset, code in scalars)]
    gaps = [offset - end for (offset, _), end in zip(scalars, ends, strict=False)]
    if any(gap < 0 for gap in gaps):
        return lambda data, at: tuple(_SCALARS[code].unpack_from(data, at + offset)[0] for offset, code in scalars)
    return struct.Struct(
        "<" + "".join(f"{gap}x{code}" for gap, (_, code) in zip(gaps, scalars, strict=True))
    ).unpack_from


def _refuse(table: Table, tag: int) -> NoReturn:
    if not tag:
        raise InputError(f"an entry of kind {table.name} is empty; the file is damaged")
    raise UnsupportedError(f"it has a kind of {table.name} ({tag}) that this snugfit does not know")


class Decoder:
    """Reads one buffer. Absent scalars are zero and absent references None.

    What depends only on a field or a vtable is worked out once, and kept.
    """

    def __init__(self, span: Span, *, strict: bool = True) -> None:
        self.unknown: dict[str, None] = {}
        self.blob_positions: list[int] = []
        self._span = span
        self._data = span.view()
        self._strict = strict
        # References may be shared, so a small file could otherwise unfold into a huge one.
        self._allowance = 8 * span.size + 4096
        self._counts: Counter[Table] = Counter()
        self._followers: dict[Table | str, _Reader] = {}

    def root(self, table: Table) -> Any:
        try:
            return self._follower(table)(0)
        except (struct.error, IndexError) as error:
            raise InputError("a reference points outside the file; it is truncated or damaged") from error
        finally:
            self._followers.clear()  # they make a cycle, which would keep the file mapped

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise InputError("it holds far more entries than its size allows; it is damaged")

    def _follower(self, field: Any) -> _Reader:
        """Reads what the reference at a position points to."""
        if type(field) is list:
            return functools.partial(self._tables, field[0])
        if field in ("blob", "bytes", "text"):
            return {"blob": self._blob, "bytes": self._bytes, "text": self._text}[field]
        if field not in self._followers:
            if type(field) is not Table:
                self._followers[field] = self._numbers(field[1])
            else:
                self._followers[field] = self._wrapped_union(field) if _wraps_union(field) else self._table(field)
        return self._followers[field]

    def _table(self, table: Table) -> _Reader:
        data, u32, i32 = self._data, _U32.unpack_from, _I32.unpack_from
        build = functools.cache(table.build) if table.repeats else table.build
        defaults = tuple(0 if _is_scalar(field) else None for field in table.fields)
        plans: dict[int, _Plan] = {}

        def follow(position: int) -> Any:
            position += u32(data, position)[0]
            vtable = position - i32(data, position)[0]
            unpack, arrange, references = plans.get(vtable) or self._plan(table, vtable, plans)
            fields = arrange(defaults + unpack(data, position))
            if references:
                fields = [*fields]
                for index, slot, follow_field in references:
                    fields[index] = follow_field(position + slot)
            return build(*fields)

        return follow

    def _wrapped_union(self, table: Table) -> _Reader:
        data, u32, i32 = self._data, _U32.unpack_from, _I32.unpack_from
        members = dict(enumerate(map(self._follower, table.fields[0].tables), 1))
        known: dict[int, tuple[int, int]] = {}

        def follow(position: int) -> Any:
            position += u32(data, position)[0]
            vtable = position - i32(data, position)[0]
            tag_slot, slot = known.get(vtable) or known.setdefault(vtable, self._slots(vtable, table)[:2])
            tag = data[position + tag_slot] if tag_slot and slot else 0
            return (members.get(tag) or _refuse(table, tag))(position + slot)

        return follow

    def _slots(self, vtable: int, table: Table) -> tuple[Any, ...]:
        if vtable < 0:
            raise IndexError(vtable)
        count = max(_U16.unpack_from(self._data, vtable)[0] - 4, 0) // 2
        self._spend(count)
        slots = struct.unpack_from(f"<{count}H", self._data, vtable + 4)
        known = sum(2 if isinstance(field, Union) else 1 for field in table.fields)
        if self._strict and any(slots[known:]):
            first = next(slot for slot in range(known, count) if slots[slot])
            self.unknown[f"field {first} of {table.name}"] = None
        return slots + (0,) * (known - count)

    def _plan(self, table: Table, vtable: int, plans: dict[int, _Plan]) -> _Plan:
        slots = iter(self._slots(vtable, table))
        scalars: list[tuple[int, str, int]] = []
        references: list[tuple[int, int, _Reader]] = []
        for index, field in enumerate(table.fields):
            slot = next(slots)
            if type(field) is Union:
                references.append((index, 0, functools.partial(self._union, table, field, slot, next(slots))))
            elif slot and _is_scalar(field):
                scalars.append((slot, field, index))
            elif slot:
                references.append((index, slot, self._follower(field)))
        scalars.sort()
        found = {index: len(table.fields) + place for place, (_, _, index) in enumerate(scalars)}
        arrange = _picker([found.get(index, index) for index in range(len(table.fields))])
        if len(plans) > _MOST_PLANS:
            plans.clear()
        plans[vtable] = _unpacker([(slot, code) for slot, code, _ in scalars]), arrange, references
        return plans[vtable]

    def _union(self, table: Table, union: Union, tag_slot: int, slot: int, position: int) -> Any:
        tag = self._data[position + tag_slot] if tag_slot and slot else 0
        if not 0 < tag <= len(union.tables):
            _refuse(table, tag)
        return self._follower(union.tables[tag - 1])(position + slot)

    def _vector(self, position: int) -> tuple[int, int]:
        """Where its items start, and their count."""
        position += _U32.unpack_from(self._data, position)[0] + 4
        count = _U32.unpack_from(self._data, position - 4)[0]
        if position + count > self._span.size:
            raise IndexError(position + count)
        return position, count

    def _numbers(self, code: str) -> _Reader:
        data, u32 = self._data, _U32.unpack_from
        unpackers: dict[int, Callable[[memoryview, int], Any]] = {}

        def follow(reference: int) -> Any:
            position = reference + u32(data, reference)[0]
            (count,) = u32(data, position)
            if count in unpackers and count <= self._allowance:
                self._allowance -= count
            else:
                self._spend(self._vector(reference)[1])
                check_limit(count, MAX_ENTRIES, "numbers in one list")
                unpackers[count] = struct.Struct(f"<4x{count}{code}").unpack_from
            return unpackers[count](data, position)

        return follow

    def _tables(self, table: Table, position: int) -> tuple[Any, ...]:
        start, count = self._vector(position)
        self._counts[table] += count
        check_limit(self._counts[table], *table.limit)
        self._spend(32 * count)
        if start + 4 * count > self._span.size:
            raise IndexError(start + 4 * count)
        return tuple(map(self._follower(table), range(start, start + 4 * count, 4)))

    def _blob(self, position: int) -> Span:
        start, count = self._vector(position)
        if count:
            self.blob_positions.append(start)
        return self._span.part(start, count)

    def _bytes(self, position: int) -> bytes:
        start, count = self._vector(position)
        self._spend(count)
        return bytes(self._data[start : start + count])

    def _text(self, position: int) -> str:
        return self._bytes(position).decode(errors="surrogateescape")


class _Layout(NamedTuple):
    """How a table is written when these of its fields are present."""

    vtable: int
    alignment: int  # of its fields, which start 4 bytes in
    pack: Callable[..., bytes]
    pick: Callable[[Any], Any]  # what `pack` takes, out of (the distance to the vtable, *the fields, *tags)
    tags: tuple[int, ...]
    children: tuple[tuple[int, int, _Writer | None], ...]  # field, offset of its reference; a blob has no writer


class Encoder:
    """Writes parents before children, since references point forward. Blobs come last, and are streamed."""

    def __init__(self, prefix_size: int, blob_alignment: int, stricter: Mapping[Blob, int] | None = None) -> None:
        self.head = bytearray(prefix_size)  # the root offset, then room for the caller's identifier and header
        self._blob_alignment, self._stricter = blob_alignment, stricter or {}
        self._blobs: list[tuple[int, Blob]] = []
        self._vtables: dict[tuple[str, ...], int] = {}

    def root(self, item: Any, table: Table) -> Blob:
        """The whole buffer. The prefix of `head` may still be filled in afterwards."""
        _U32.pack_into(self.head, 0, self._table(table)(item))
        parts: list[tuple[int, Blob]] = [(0, Span(self.head, 0, len(self.head)))]  # type: ignore[arg-type]
        end = len(self.head)
        for reference, blob in self._blobs:
            alignment = max(self._blob_alignment, self._stricter.get(blob, 1)) if blob.size else self._blob_alignment
            start = align_up(end + 4, alignment)
            end = start + blob.size
            if end > MAX_BYTES:
                raise UnsupportedError("the program's inline data would pass the format's limit of 2 GiB")
            _U32.pack_into(self.head, reference, start - 4 - reference)
            parts += [(start - 4, Span.of(_U32.pack(blob.size))), (start, blob)]
        return join(parts)

    def _append(self, data: bytes, alignment: int) -> int:
        self.head += _PADDING[-len(self.head) % alignment] + data
        return len(self.head) - len(data)

    def _writer(self, field: Any) -> _Writer:
        if type(field) is Table:
            return self._table(field)
        if type(field) is list:
            return functools.partial(self._tables, self._table(field[0]))
        if field == "text":
            return lambda text: self._bytes(text.encode(errors="surrogateescape"))
        return self._bytes if field == "bytes" else self._numbers(field[1])

    def _table(self, table: Table) -> _Writer:
        if _wraps_union(table):
            return self._wrapped_union(table)
        head, split, link = self.head, table.split, _U32.pack_into
        has_no_union = Union not in map(type, table.fields)
        layouts: dict[object, tuple[Any, ...]] = {}  # a plain tuple unpacks faster than a _Layout

        def write(item: Any) -> int:
            nonlocal head
            fields = split(item)
            present = (has_no_union and all(fields)) or (*map(type, fields), *map(truth, fields))
            layout = layouts.get(present) or layouts.setdefault(present, tuple(self._layout(table, fields)))
            vtable, alignment, pack, pick, tags, children = layout
            position = len(head)
            if padding := -(position + 4) % alignment:
                head += _PADDING[padding]
                position += padding
            head += pack(*pick((position - vtable, *fields, *tags)))
            for index, offset, write_child in children:
                if write_child:
                    link(head, position + offset, write_child(fields[index]) - position - offset)
                else:
                    self._blobs.append((position + offset, fields[index]))
            return position

        return write

    def _wrapped_union(self, table: Table) -> _Writer:
        head, pack, link = self.head, _WRAPPER.pack, _U32.pack_into
        layouts: dict[type, tuple[int, int, Any]] = {}

        def first_of_its_kind(item: Any) -> tuple[int, int, Any]:
            layout = self._layout(table, (item,))
            return layouts.setdefault(type(item), (layout.vtable, layout.tags[0], layout.children[0][2]))

        def write(item: Any) -> int:
            nonlocal head
            vtable, tag, write_member = layouts.get(type(item)) or first_of_its_kind(item)
            position = len(head)
            if padding := -position % 4:
                head += _PADDING[padding]
                position += padding
            head += pack(position - vtable, tag)
            link(head, position + 4, write_member(item) - position - 4)
            return position

        return write

    def _layout(self, table: Table, fields: Sequence[Any]) -> _Layout:
        """Also writes the vtable, if it is new. Widest first needs no padding."""
        codes: list[str] = []  # by slot; "" is absent
        sources: dict[int, int] = {}
        references: dict[int, tuple[int, Any]] = {}
        tags: list[int] = []
        for index, (field, value) in enumerate(zip(table.fields, fields, strict=True)):
            if _is_scalar(field):
                sources[len(codes)] = 1 + index
                codes.append(field if value or field in "fd" else "")  # -0.0 is not the default
                continue
            if type(field) is Union:
                tags.append(field.tags[type(value)])
                sources[len(codes)] = len(fields) + len(tags)
                codes.append("B")
                field = field.tables[tags[-1] - 1]
            if value is not None:
                references[len(codes)] = index, field
            codes.append("" if value is None else "I")
        order = sorted((slot for slot, code in enumerate(codes) if code), key=lambda slot: -_SCALARS[codes[slot]].size)
        offsets, end = [0] * len(codes), 4
        for slot in order:
            offsets[slot], end = end, end + _SCALARS[codes[slot]].size
        if tuple(codes) not in self._vtables:
            vtable = struct.pack(f"<{len(codes) + 2}H", 4 + 2 * len(codes), end, *offsets)
            self._vtables[tuple(codes)] = self._append(vtable, 2)
        return _Layout(
            vtable=self._vtables[tuple(codes)],
            alignment=8 if order and codes[order[0]] in "qQd" else 4,
            pack=struct.Struct("<i" + "".join("4x" if slot in references else codes[slot] for slot in order)).pack,
            pick=_picker([0, *(sources[slot] for slot in order if slot in sources)]),
            tags=tuple(tags),
            children=tuple(
                (index, offsets[slot], None if field == "blob" else self._writer(field))
                for slot, (index, field) in references.items()
            ),
        )

    def _tables(self, write: _Writer, items: Sequence[Any]) -> int:
        position = self._append(bytes(4 + 4 * len(items)), 4)
        references = range(position + 4, position + 4 + 4 * len(items), 4)
        struct.pack_into(f"<I{len(items)}I", self.head, position, len(items), *map(sub, map(write, items), references))
        return position

    def _bytes(self, data: bytes) -> int:
        return self._append(_U32.pack(len(data)) + data + b"\0", 4)

    def _numbers(self, code: str) -> _Writer:
        head, alignment = self.head, max(4, _SCALARS[code].size)
        packer = functools.cache(lambda padding, count: struct.Struct(f"<{padding}xI{count}{code}").pack)

        def write(numbers: Sequence[Any]) -> int:
            nonlocal head
            end, count = len(head), len(numbers)
            padding = -(end + 4) % alignment
            head += packer(padding, count)(count, *numbers)
            return end + padding

        return write
