"""All that some contents depend on."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from snugfit.verifier.terms import Choice, Content, Piece, Result


def reached(contents: Iterable[Content]) -> Iterator[Piece]:
    """Every piece that the contents are made of."""
    pending, seen = list(contents), set[Hashable]()
    while pending:
        for piece in pending.pop():
            term = piece[0]
            yield piece
            if isinstance(term, Choice) and term not in seen:
                seen.add(term)
                pending += (term.condition, term.yes, term.no)
            elif isinstance(term, Result) and term.call not in seen:
                seen.add(term.call)
                pending += term.call.contents()
