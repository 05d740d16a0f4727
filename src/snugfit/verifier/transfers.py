"""DMA transfers. One uses its source until a wait names its destination, or else until the method's last call."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from snugfit.ops import facts as s
from snugfit.verifier.findings import DMA_SOURCE
from snugfit.verifier.memory import Memory
from snugfit.verifier.roles import Call
from snugfit.verifier.step import Written
from snugfit.verifier.tensors import Tensors
from snugfit.verifier.terms import Content, Place


class Transfers:
    def __init__(self, tensors: Tensors, calls: Sequence[Call | None]) -> None:
        self._tensors = tensors
        self._last = next((at for at in reversed(range(len(calls))) if calls[at]), 0)
        self._running: list[Call] = []
        self._sources: dict[int, tuple[Place, Content]] = {}  # with what each held when its transfer began
        self._reused: dict[int, Content] = {}  # sources whose bytes another tensor has taken

    def _address(self, index: int) -> Hashable:
        return getattr(self._tensors.values[index], "allocation", None) or index

    def ending(self, call: Call, at: int) -> dict[int, Content | None]:
        """The tensors whose transfers end here. A source that was reused is taken to hold what was sent."""
        awaited = self._address(call.args[0]) if call.name == s.DMA_WAIT and not call.guessed else None
        others = [start for start in self._running if self._address(start.args[-1]) != awaited]
        used = [start.args[0] for start in self._running if at == self._last or start not in others]
        used += [start.args[-1] for start in others if at == self._last]
        self._running = others
        return {index: self._reused.get(index) for index in used}

    def after(self, memory: Memory, call: Call, at: int, written: Sequence[Written], ended: Sequence[int]) -> None:
        for write in () if call.signature.rigid else written:
            self._check_sources(call, write, at)
        for index in ended:
            self._sources.pop(index, None)
            self._reused.pop(index, None)
        if call.name in s.DMA_STARTS:
            if not call.guessed:
                self._running.append(call)
            if source := self._tensors.home(call.args[0]):
                self._sources[call.args[0]] = (source, memory.read(source))

    def _check_sources(self, call: Call, write: Written, at: int) -> None:
        for source, (busy, sent) in self._sources.items():
            if any(map(busy.overlaps, write.places)):
                label, index = self._tensors.label, write.value
                # The exporter frees a source when its transfer starts. A change to the source itself is no such reuse.
                reuse = index != source and not write.was_read and call.name != s.COPY_INTO
                if reuse:
                    self._reused[source] = sent
                message = f"instruction {at} writes {label(index)} over {label(source)} while a transfer reads it"
                self._tensors.report(DMA_SOURCE if reuse else "overlap", message, at, index, source)
