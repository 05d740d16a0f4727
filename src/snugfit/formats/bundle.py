"""A bundled program (.bpte): a whole .pte, and test cases for its methods."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import attrgetter

from snugfit.dtypes import DType
from snugfit.errors import InputError, UnsupportedError
from snugfit.formats import identify, tables
from snugfit.formats import program as p
from snugfit.formats.blob import Blob, Span
from snugfit.formats.flat import Decoder, Encoder, Table, Union, unwrapped, wrapped
from snugfit.formats.limits import MAX_METHODS, MAX_RANK, MAX_VALUES, check_limit

IDENTIFIER = b"BP08"
_DATA_ALIGNMENT, _PROGRAM_ALIGNMENT = 16, 32


@dataclass(frozen=True)
class CaseTensor:
    """`data` is in memory order, and may run on past the last element."""

    dtype: DType
    sizes: tuple[int, ...]
    data: Span
    dim_order: tuple[int, ...]


CaseValue = CaseTensor | p.Int | p.Bool | p.Double


@dataclass(frozen=True)
class Case:
    inputs: tuple[CaseValue, ...]
    outputs: tuple[CaseValue, ...]  # none, if the case expects nothing


@dataclass(frozen=True)
class Suite:
    method: str
    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Bundle:
    version: int
    suites: tuple[Suite, ...]
    program: Span
    unknown: tuple[str, ...] = ()


def _tensor(code: int, sizes: tuple[int, ...] | None, data: Span | None, order: tuple[int, ...] | None) -> CaseTensor:
    check_limit(len(sizes or ()), MAX_RANK, "dimensions in one tensor")
    return CaseTensor(tables.dtype_of(code), sizes or (), data or Span.of(b""), order or ())


def _scalar(kind: type, code: str) -> tuple[type, Table]:
    return kind, Table("a test case's number", code, kind, lambda scalar: (scalar.value,))


_TENSOR = Table(
    "a test case's tensor", ["b", "[i", "blob", "[B"], _tensor, attrgetter("dtype.code", "sizes", "data", "dim_order")
)
_KINDS = Union((CaseTensor, _TENSOR), _scalar(p.Int, "q"), _scalar(p.Bool, "?"), _scalar(p.Double, "d"))
_VALUE = Table("test value", [_KINDS], unwrapped, wrapped, limit=(MAX_VALUES, "values in test cases"))
_CASE = Table(
    "a test case",
    [[_VALUE], [_VALUE]],
    lambda inputs, outputs: Case(inputs or (), outputs or ()),
    attrgetter("inputs", "outputs"),
)
_SUITE = Table(
    "a test suite",
    ["text", [_CASE]],
    lambda method, cases: Suite(tables.required(method, "a test suite's method"), cases or ()),
    attrgetter("method", "cases"),
    limit=(MAX_METHODS, "test suites"),
)
_BUNDLE = Table(
    "the bundle",
    ["I", [_SUITE], "blob"],
    lambda version, suites, program: Bundle(version, suites or (), tables.required(program, "its .pte")),
    attrgetter("version", "suites", "program"),
)


def is_bundle(file: Span) -> bool:
    """Of any version."""
    found = bytes(file.view()[4:8])
    return len(found) == 4 and found[:2] == IDENTIFIER[:2] and found[2:].isdigit()


def read_bundle(file: Span) -> Bundle:
    identify.expect(file, IDENTIFIER, ".bpte")
    decoder = Decoder(file)
    try:
        bundle: Bundle = decoder.root(_BUNDLE)
    except InputError as error:
        raise InputError(f"in this bundled program, {error}") from None
    return replace(bundle, unknown=tuple(decoder.unknown))


def require_writable(bundle: Bundle) -> None:
    if bundle.unknown:
        raise UnsupportedError(
            f"the bundle has {', '.join(bundle.unknown[:4])}, which this snugfit does not know and would have to drop"
        )
    # Each is written out by itself, so shared bytes would let a small file grow without bound.
    values = (value for suite in bundle.suites for case in suite.cases for value in (*case.inputs, *case.outputs))
    if sum(value.data.size for value in values if isinstance(value, CaseTensor)) > len(bundle.program.source):
        raise InputError("the bundle's test cases hold more data than the file does; it is damaged")


def encode_bundle(bundle: Bundle) -> Blob:
    encoder = Encoder(8, _DATA_ALIGNMENT, {bundle.program: _PROGRAM_ALIGNMENT})
    encoded = encoder.root(bundle, _BUNDLE)
    encoder.head[4:8] = IDENTIFIER
    return encoded
