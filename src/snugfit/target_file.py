"""A Target from its TOML file, as people really type it."""

from __future__ import annotations

import codecs
import contextlib
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from snugfit.device import Device
from snugfit.errors import InputError, suggest
from snugfit.files import PathLike, map_file
from snugfit.sizes import parse_size
from snugfit.target import Bank, DeviceRule, Pin, Target, Xnnpack

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TargetSource = Target | PathLike | bytes | None

_MAX_FILE_BYTES = 1 << 20
_CURLY_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
# A flag or a size that TOML does not take without quotes: True, 128KiB, 0.25 MiB, 0X400.
_BARE = re.compile(
    r"""("[^"\n]*"|'[^'\n]*'|#.*)|(?<![\w.])(true|false|0x[\da-f_]+|[\d_.]+ ?(?:[kmgt]i?b?|b|bytes?))(?![\w.])""", re.I
)
_HEADER = re.compile(r"^[ \t]*\[\[[ \t]*(bank|pin|rule)[ \t]*\]\]", re.I | re.M | re.A)
_ARCHITECTURES = {"x86-64": "x86-64", "amd64": "x86-64", "x64": "x86-64", "aarch64": "arm64", "arm64-v8a": "arm64"}
_Readers = Mapping[str, Callable[[Any], Any]]


class NamedTarget(bytes):
    """The bytes of a target file that only names a preset. It prints as it was typed."""

    @property
    def name(self) -> str:
        return self.decode().split('"')[1]

    def __str__(self) -> str:
        return self.name


def load_target(source: TargetSource) -> Target:
    """Read a target from a path or from the bytes of its file. None gives the default target."""
    return read_target(source, Target())


def read_target(source: TargetSource, default: Target) -> Target:
    """`default` stands in for no target, and gives the pointers' width where a file does not."""
    if source is None or isinstance(source, Target):
        return source or default
    data = source if isinstance(source, bytes) else map_file(source)
    try:
        if len(data) > _MAX_FILE_BYTES:
            raise InputError("it is over 1 MiB, so it is not a target file")
        return _target(_parse(bytes(data)), default.pointer_bits)
    except InputError as error:
        raise InputError(f"{'target' if isinstance(source, bytes) else source}: {error}") from None


def _parse(data: bytes) -> dict[str, Any]:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # what older Windows editors save
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")
    text = _HEADER.sub(lambda header: header[0].lower(), text)  # so that [[bank]] and [[Bank]] keep their order
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("not valid TOML: nested too deeply") from None
    except ValueError as error:
        with contextlib.suppress(ValueError, RecursionError):
            return tomllib.loads(_BARE.sub(_quoted, text.translate(_CURLY_QUOTES)))
        hint = '; text and sizes go in straight quotes, like "128KiB"' if "line" in str(error) else ""
        raise InputError(f"not valid TOML: {error}{hint}") from None


def _quoted(found: re.Match[str]) -> str:
    word = found[0].lower()
    return found[1] or (word if word in ("true", "false") else f'"{word}"')


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"expected text, not {value!r}")
    return value.strip()


def _word(value: Any) -> str:
    return _text(value).lower()


def _flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false"):
        raise InputError(f"expected true or false, not {value!r}")
    return word == "true"


def _size(value: Any) -> int:
    if isinstance(value, int) and value.bit_length() > 64:
        raise InputError("the number is too large")
    return parse_size(value)


def _address(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 2**64 else _size(value)


def _mem_id(value: Any) -> int:
    if not _size(value):
        raise InputError("mem_id counts from 1")
    return _size(value)


def _match(value: Any) -> str:
    kind, colon, subject = _text(value).partition(":")
    return kind.strip().lower() + colon + subject.strip()


def _each(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


def _ranges(value: Any) -> tuple[tuple[int, ...], ...]:
    if isinstance(value, list) and value and not any(isinstance(item, list) for item in value):
        value = [value]
    if not isinstance(value, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        raise InputError("expected ranges like [[0, 1024]]")
    return tuple(tuple(map(_size, pair)) for pair in value)


def _fields(table: Any, readers: _Readers, required: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError("expected a table")
    fields = {}
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_")
        if key not in readers:
            misplaced = key in _TARGET and readers is not _TARGET
            hint = "; it belongs above the first [[table]]" if misplaced else suggest(key, readers)
            raise InputError(f"unknown key {written!r}{hint}")
        if key in fields:
            raise InputError(f"{key} is given twice, in different spellings")
        try:
            fields[key] = readers[key](value)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    for key in required:
        if key not in fields:
            raise InputError(f"{key} is missing")
    return fields


def _tables(kind: Callable[..., Any], readers: _Readers, *required: str) -> Callable[[Any], tuple[Any, ...]]:
    def read(value: Any) -> tuple[Any, ...]:
        tables = []
        for number, table in enumerate(value if isinstance(value, list) else [value], 1):
            try:
                tables.append(kind(**_fields(table, readers, required)))
            except InputError as error:
                raise InputError(f"entry {number}: {error}") from None
        return tuple(tables)

    return read


def _architecture(value: Any) -> str:
    return _ARCHITECTURES.get(_word(value).replace("_", "-"), _word(value))


def _xnnpack(value: Any) -> Xnnpack:
    """A preset's name alone, or a table whose other keys override its preset."""
    fields = _fields({"preset": value} if isinstance(value, str) else value, _XNNPACK)
    return replace(Xnnpack.preset(fields.pop("preset", "wheel")), **fields)


_BANK: _Readers = {
    "name": _text,
    "size": _size,
    "alignment": _size,
    "mem_id": _mem_id,
    "address": _address,
    "reserved": _ranges,
    "device": Device.parse,
}
_PIN: _Readers = {
    "match": _match,
    "bank": _text,
    "offset": _size,
    "not_in": _each(_text),
    "operand": lambda value: _match(_word(value)),
    "nth": _each(_size),
    "method": _text,
}
_XNNPACK: _Readers = {
    "preset": _word,
    "workspace": _word,
    "weights_cache": _flag,
    "threads": _size,
    "arch": _architecture,
    "bank": _text,
}
_TARGET: _Readers = {
    "pointer_bits": _size,
    "kernels": _word,
    "cpu": _word,
    "method_allocator": _text,
    "temp_allocator": lambda value: _flag(value) if str(value).lower() in ("true", "false") else _text(value),
    "scratch_in_arena": _flag,
    "weights": _text,
    "share_arenas": _flag,
    "xnnpack": _xnnpack,
    "bank": _tables(Bank, _BANK, "name"),
    "pin": _tables(Pin, _PIN, "match"),
    "rule": _tables(DeviceRule, {"match": _match, "device": Device.parse}, "match", "device"),
}


def _target(document: dict[str, Any], pointer_bits: int) -> Target:
    if not document:
        raise InputError("it is empty, so nothing would be checked")
    fields: dict[str, Any] = {"pointer_bits": pointer_bits} | _fields(document, _TARGET)
    if isinstance(fields.get("temp_allocator"), bool):
        fields["has_temp_allocator"] = fields.pop("temp_allocator")
    return Target(fields.pop("bank", ()), fields.pop("pin", ()), fields.pop("rule", ()), **fields)
