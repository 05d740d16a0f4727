"""An operator's arguments, declared as text: "input, dim: dim, start: int? -> out".

Names are those of torch's schema, with `input` for its `self`. An argument with no kind is a tensor, and `?` allows
None. What precedes the arrow is read and what follows it is written, unless its kind says otherwise.

Of the tensor kinds, `shape` is read only for its shape, `modified` is written in part, `overwritten` is written whole,
`scratch` means nothing outside the call, and `alias` is made to point at the first. `dim` is an axis of `input`, and
`result_dim` one of the result. A call that does not fit its kinds is not aliased, folded or cut.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from inspect import CO_VARKEYWORDS
from typing import Any, NamedTuple, TypeVar

from snugfit.formats.program import Tensor
from snugfit.ops import facts as s
from snugfit.ops.xnnpack.unit import Unit

T = TypeVar("T")
_Binding = tuple[list[tuple[str, int]], list[str]]  # the arguments that a rule wants, and the offers that it does not


class Kind(NamedTuple):
    types: tuple[type, ...]
    holds: Callable[[Any], bool] | None = None
    role: str | None = None


def _list_of(*types: type) -> Kind:
    return Kind((tuple, list), lambda items: all(isinstance(item, types) for item in items))


def _is_whole(value: Any) -> bool:
    """Python takes a bool for an int. The runtime does not, and nor does numpy as an axis or a size."""
    return isinstance(value, int) and not isinstance(value, bool)


_INTS = Kind((tuple, list), lambda items: all(map(_is_whole, items)))


def _of_rank(rank: int) -> Kind:
    return Kind((Tensor,), lambda tensor: len(tensor.sizes) == rank)


KINDS = {
    "tensor": Kind((Tensor,)),
    **{f"{rank}d": _of_rank(rank) for rank in (2, 3, 4)},
    "shape": Kind((Tensor,), role=s.SHAPE),
    "modified": Kind((Tensor,), role=s.MODIFY),
    "overwritten": Kind((Tensor,), role=s.WRITE),
    "scratch": Kind((Tensor,), role=s.SCRATCH),
    "alias": Kind((Tensor,), role=s.ALIAS),
    "tensors": _list_of(Tensor),
    "indices": _list_of(Tensor, type(None)),
    "unit": Kind((Unit,)),
    "bool": Kind((int,)),
    "int": Kind((int,)),
    "positive": Kind((int,), lambda value: value > 0),
    "number": Kind((int, float)),
    "str": Kind((str,)),
    "bools": _list_of(int),
    "ints": _INTS,
    "positives": Kind((tuple, list), lambda items: all(_is_whole(item) and item > 0 for item in items)),
    "numbers": _list_of(int, float),
    "dim": Kind((int,), _is_whole),  # an axis of `input`
    "dims": _INTS,
    "result_dim": Kind((int,), _is_whole),  # an axis of the result
}


class Arguments:
    def __init__(self, declaration: str) -> None:
        before, _, after = "".join(declaration.split()).partition("->")
        inputs, results = before.split(","), after.split(",") if after else []
        declared = [entry.partition(":") for entry in (*inputs, *results)]
        self.kinds = {name: kind or "tensor" for name, _, kind in declared}
        self.inputs = tuple(self.kinds)[: len(inputs)]
        self.positions = {"result": len(inputs), **{name: at for at, name in enumerate(self.kinds)}}

        kinds = [KINDS[kind.removesuffix("?")] for kind in self.kinds.values()]
        self.roles = "".join(kind.role or (s.READ if at < len(inputs) else s.WRITE) for at, kind in enumerate(kinds))
        if results and int not in kinds[-1].types and kinds[-1].role != s.ALIAS:
            self.roles += s.UNUSED  # an out variant is given its results once more, as what it returns

        checked = list(zip(self.kinds.values(), kinds[: len(inputs) + 1], strict=False))
        self._types = [(*kind.types, type(None)) if text.endswith("?") else kind.types for text, kind in checked]
        self._conditions = [(at, kind.holds) for at, (_, kind) in enumerate(checked) if kind.holds]
        self._axes = [
            (at, self.positions["result" if text == "result_dim" else "input"])
            for at, (text, _) in enumerate(checked)
            if text.removesuffix("?") in ("dim", "dims", "result_dim")
        ]
        self._bindings: dict[Callable[..., Any], _Binding] = {}

    def fit(self, args: Sequence[Any]) -> bool:
        """Are the arguments, up to the first result, of their kinds?"""
        if len(args) < len(self._types) or not all(map(isinstance, args, self._types)):
            return False
        for at, holds in self._conditions:
            if args[at] is not None and not holds(args[at]):
                return False
        for at, of in self._axes:
            rank, dims = len(args[of].sizes), args[at]
            if not all(-rank <= dim < rank for dim in ((dims,) if isinstance(dims, int) else dims or ())):
                return False
        return True

    def call(self, rule: Callable[..., T], args: Sequence[Any], **offered: Any) -> T:
        """Hand a rule what its parameters name: inputs, `result` for the first result, or something offered.

        `**rest` takes the other inputs, and a parameter with a default may be one that this operator lacks.
        """
        wanted, declined = self._bindings.get(rule) or self._bind(rule, offered)
        for name in declined:
            del offered[name]
        for name, at in wanted:
            offered[name] = args[at]
        return rule(**offered)

    def _bind(self, rule: Callable[..., Any], offered: Collection[str]) -> _Binding:
        code = rule.__code__
        named = code.co_varnames[: code.co_argcount]
        names = dict.fromkeys((*named, *self.inputs) if code.co_flags & CO_VARKEYWORDS else named)
        wanted = [(name, self.positions[name]) for name in names if name == "result" or name in self.inputs]
        self._bindings[rule] = wanted, [name for name in offered if name not in named]
        return self._bindings[rule]
