"""The record of one operator. docs/architecture.md says how to write one.

A rule is a function whose parameters name what it needs: any of the operator's inputs, `result` for its first result,
and what its field offers besides. It is only called with arguments that the record accepts, so it never has to guard
against others, and any exception from it is a bug.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from snugfit.ops.arguments import Arguments
from snugfit.ops.cut_rule import NamedCut
from snugfit.ops.facts import Kernels, Path, Signature

REAL = frozenset({"float16", "bfloat16", "float32", "float64"})
FLOATING = REAL | {"complex32", "complex64", "complex128"}
_REFUSED = Path("its kernel refuses these arguments")

ShapeRule = Callable[..., Any]  # see shaping/rule.py; offers `need` and `has_masks`


@dataclass(frozen=True)
class CopyRule:
    """For some shapes, each tensor of `parts` equals a run of the bytes of `whole`."""

    offsets: Callable[..., tuple[int, ...] | None]  # where each run starts
    whole: str = "input"
    parts: str = "result"
    any_dim_order: bool = False  # otherwise a rule is only used where all tensors are row-major


@dataclass(frozen=True)
class FoldRule:
    """The result for constant inputs, which are arrays here; None unless every machine gives the same bits."""

    array: Callable[..., Any]  # offers `np`, so that reading a program need not import NumPy
    moves: bool = False  # it never looks at an element, so it works on the raw bits of any type
    any_dim_order: bool = False


@dataclass(frozen=True)
class CutRule:
    """What a range of the result needs of the inputs. It never cuts an axis that is summed over."""

    along: Callable[..., NamedCut | None]  # offers `axis`
    any_dim_order: bool = False


@dataclass(frozen=True)
class Operator:
    declaration: str  # see arguments.py
    valid: Callable[..., bool] | None = None  # what else its rules take for granted

    # The facts that the verifier shares; see Signature.
    in_place: str = ""  # the names of the inputs
    portable_only: bool = False
    broadcasts: bool = False
    ordered: bool = False
    opaque: bool = False
    aligned: bool = False
    rigid: bool = False
    is_product: bool = False
    writes_from_nothing: bool = False
    helium_lanes: int = 1
    path: Callable[..., Path | None] | None = None  # offers `kernels`
    rounds: Callable[..., bool] | None = None  # offers `kernels`
    scratch: Callable[..., int] | None = None  # the bytes that its scratch tensor needs; offers `cmsis`

    temp_bytes: Callable[..., int] | None = None  # what it takes from the temp allocator
    on_any_device: bool = True  # every device has a kernel for it
    cuda_types: frozenset[str] | None = None  # of its first tensor, if CUDA lacks some ordinary ones
    needs_core: bool = False  # it is only cut for a known Cortex-M core
    updates_input: bool = False  # it changes `input` on the device where that lives
    is_step: bool = False  # the last bit of an operand can change its result by a whole step
    is_fill: bool = False  # its first input gives the shape of a result whose elements are all alike
    is_split: bool = False  # its results are consecutive slices of `input` along `dim`
    picks: str = ""  # the names of broadcast inputs whose elements reach the result as they are

    shape: ShapeRule | None = None
    copy: CopyRule | None = None
    fold: FoldRule | None = None
    cut: CutRule | None = None
    slide: Callable[..., Any] | None = None  # see slides.py; offers `core`

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.declaration)

    def positions(self, names: str) -> tuple[int, ...]:
        return tuple(self.arguments.positions[name] for name in names.split())

    def accepts(self, args: Sequence[Any]) -> bool:
        """`args` are tensor descriptions, numbers, tuples and None, at least up to the first result."""
        return self.arguments.fit(args) and (self.valid is None or self.arguments.call(self.valid, args))

    @cached_property
    def signature(self) -> Signature:
        path, rounds = self.path, self.rounds

        def path_taken(args: Sequence[Any], kernels: Kernels) -> Path | None:
            return self.arguments.call(path, args, kernels=kernels) if path and self.accepts(args) else _REFUSED

        def may_round(args: Sequence[Any], kernels: Kernels) -> bool:
            return self.arguments.call(rounds, args, kernels=kernels) if rounds and self.accepts(args) else True

        return Signature(
            self.arguments.roles,
            in_place=self.positions(self.in_place),
            portable_only=self.portable_only,
            broadcasts=self.broadcasts,
            ordered=self.ordered,
            opaque=self.opaque,
            aligned=self.aligned,
            rigid=self.rigid,
            is_product=self.is_product,
            writes_from_nothing=self.writes_from_nothing,
            helium_lanes=self.helium_lanes,
            path=path_taken if path else None,
            rounds=may_round if rounds else None,
        )


def always() -> bool:
    return True
