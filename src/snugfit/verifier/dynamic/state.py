"""Find the original's place for each stretch of the new program's state. A wrong guess can only fail a proof."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from snugfit.verifier.dynamic.reading import NotFollowed
from snugfit.verifier.moved import Moved
from snugfit.verifier.state_pairs import StatePairs
from snugfit.verifier.terms import Carried, Content, Operand, Place
from snugfit.verifier.trace import Trace


def carried(contents: Iterable[Content | None]) -> list[Place]:
    pieces = (piece for content in contents for piece in content or ())
    return [Place(term.space, at, at + size) for term, at, size in pieces if isinstance(term, Carried)]


class State:
    def __init__(self, old: Trace, starts_alike: Callable[[Moved], bool]) -> None:
        self._starts_alike = starts_alike
        self._pairs = StatePairs()
        self.moved: list[Moved] = []
        operands = [*(operand for call in old.applications for operand in call.operands), *old.outputs]
        read = carried(operand.content for operand in sorted(operands, key=lambda operand: operand.value))
        self._candidates = list(dict.fromkeys([*read, *carried(map(old.exit.read, read))]))
        self._trial: list[Moved] = []

    def pair(self, old: Place, new: Place) -> bool:
        added = self._pairs.pair(old, new)
        self.moved += added or ()
        return added is not None

    def in_original(self, place: Place) -> list[Place]:
        if isinstance(place.space, tuple):
            return [place]  # the caller fills it
        for gap in self._gaps(place):
            self._adopt(next(iter(self._options(gap)), None))
        parts = sorted((pair for pair in (*self.moved, *self._trial) if pair.new.overlaps(place)), key=_new_start)
        return [Moved(pair.new, pair.old).part(place) for pair in parts]

    def pair_for(self, operands: list[Operand], fits: Callable[[], bool]) -> None:
        """Prefer the partner that makes a call one of the original's."""
        gaps = [gap for place in carried(operand.content for operand in operands) for gap in self._gaps(place)]
        if len(gaps) == 1 and len(options := self._options(gaps[0])) > 1:
            for option in options:
                self._trial = [option]
                is_found, self._trial = fits(), []
                if is_found:
                    self._adopt(option)
                    return

    def _adopt(self, option: Moved | None) -> None:
        if not option or not self.pair(*option):
            raise NotFollowed("state that the original does not have")

    def _gaps(self, place: Place) -> list[Place]:
        gaps, at = [], place.start
        for pair in sorted((pair for pair in (*self.moved, *self._trial) if pair.new.overlaps(place)), key=_new_start):
            gaps.append(place._replace(start=at, stop=pair.new.start))
            at = pair.new.stop
        gaps.append(place._replace(start=at))
        return [gap for gap in gaps if gap.start < gap.stop and isinstance(gap.space, int)]

    def _options(self, new: Place) -> list[Moved]:
        sized = (old for old in self._candidates if old.stop - old.start == new.stop - new.start)
        free = (old for old in sized if isinstance(old.space, int) and not any(old.overlaps(m.old) for m in self.moved))
        return [pair for old in free if self._starts_alike(pair := Moved(old, new))]


def _new_start(pair: Moved) -> int:
    return pair.new.start
