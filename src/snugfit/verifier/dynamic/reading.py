"""Turn what a trace says that bytes, shapes and scalars hold into views and sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

from snugfit.formats import program as p
from snugfit.verifier.arrays import NotExact
from snugfit.verifier.dynamic import views
from snugfit.verifier.dynamic.arguments import Given, unlaid
from snugfit.verifier.dynamic.constants import Constants
from snugfit.verifier.dynamic.knowledge import Knowledge
from snugfit.verifier.dynamic.polynomials import Shape, Size, product
from snugfit.verifier.dynamic.views import View
from snugfit.verifier.terms import (
    SHAPES,
    Carried,
    Content,
    Operand,
    Piece,
    Place,
    Result,
    Symbol,
    Term,
    is_constant,
    part,
    size_of,
)


class NotFollowed(Exception):
    """Something is read that is not one whole tensor, or whose size cannot be told."""


class Reader:
    """Results go by their call and slot, and inputs by their symbol's key."""

    def __init__(self, known: Knowledge, constants: Constants, state: Callable[[Place], list[Place]]) -> None:
        self._known, self._constants, self._state = known, constants, state
        self.shapes: dict[Hashable, Shape] = {}  # as they lie in memory
        self.tensors: dict[Hashable, tuple[View, Size, int]] = {}  # its bytes, how many, and its bound
        self.scalars: dict[Hashable, Any] = {}
        self.fixed_shapes: dict[int, p.Tensor] = {}  # dynamic tensors that nothing resizes

    def shape(self, operand: Operand) -> Shape:
        assert operand.tensor
        if not operand.shape:
            return operand.tensor.sizes
        term = operand.shape[0][0]
        if isinstance(term, Carried) and term.space == SHAPES and operand.value in self.fixed_shapes:
            return operand.tensor.sizes
        if (found := self.shapes.get(_key(term))) is None or len(found) != len(operand.tensor.sizes):
            raise NotFollowed(f"the shape that value {operand.value} had in an earlier call")
        return unlaid(found, operand.tensor)

    def scalar(self, content: Content) -> Any:
        term = content[0][0]
        if (key := _key(term)) in self.scalars:
            return self.scalars[key]
        if not isinstance(term, Symbol):
            raise NotFollowed("a scalar of an earlier call")
        return key[1] if isinstance(key, tuple) and key[0] == "Int" else key

    def given(self, operand: Operand) -> Given:
        tensor, shape = operand.tensor, self.shape(operand)
        assert tensor
        if operand.content is None:
            return Given(tensor, shape, None)
        unit = tensor.dtype.itemsize
        view = self._whole(operand.content, product(shape) * unit, tensor.nbytes)
        return Given(tensor, shape, self._constants.settled(view, unit) if view else self._fixed(operand, shape))

    def first_tensor(self, content: Content) -> View:
        """All of the tensor that the content starts with."""
        found = self.tensors.get(_key(content[0][0])) if content else None
        is_dynamic = found and not isinstance(found[1], int) and content[0][1] == 0
        return found[0] if found and is_dynamic else self.bytes(content)

    def _whole(self, content: Content, nbytes: Size, bound: int) -> View | None:
        """If it is just what one call wrote. Whatever lies beyond the smaller of the two bounds is not in use."""
        if nbytes == 0:
            return views.EMPTY
        if not content or not (found := self.tensors.get(_key(content[0][0]))):
            return None
        (view, written, room), (_, offset, length) = found, content[0]
        return view if not offset and length >= min(room, bound) and self._known.are_equal(written, nbytes) else None

    def _fixed(self, operand: Operand, shape: Shape) -> View:
        assert operand.tensor
        content, unit = operand.content or (), operand.tensor.dtype.itemsize
        nbytes = product(shape) * unit
        if not isinstance(nbytes, int) or nbytes > size_of(content):
            raise NotFollowed(f"value {operand.value}, whose bytes are not those of one tensor of its size")
        return self._constants.settled(self.bytes(part(content, 0, nbytes), unit), unit)

    def bytes(self, content: Content, itemsize: int = 1) -> View:
        if content and all(is_constant(term) for term, _, _ in content):
            with contextlib.suppress(NotExact):
                return self._constants.of(content, itemsize)
        parts = [view for piece in content for view in self._piece(piece, itemsize)]
        return views.rejoined(1, [(view, view.nbytes) for view in parts], 1) or views.joined(1, parts)

    def _piece(self, piece: Piece, itemsize: int) -> list[View]:
        term, offset, length = piece
        if found := self.tensors.get(_key(term)):
            view, written, _ = found
            if not self._known.is_at_most(offset + length, written):
                raise NotFollowed("bytes that may lie beyond the size of the dynamic tensor which wrote them")
            return [views.sliced(view, (written,), 0, offset, length)]
        if isinstance(term, Symbol):
            return [views.walk(term.key, *((0, [(length, 0)]) if term.is_uniform else (offset, [(length, 1)])))]
        if isinstance(term, Carried):
            places = self._state(Place(term.space, offset, offset + length))
            return [views.walk(("state", space), start, [(stop - start, 1)]) for space, start, stop in places]
        try:
            return [self._constants.of((piece,), itemsize)]
        except NotExact:
            raise NotFollowed("bytes of no known call") from None


def _key(term: Term) -> Hashable:
    return (term.call, term.slot) if isinstance(term, Result) else term.key if isinstance(term, Symbol) else term
