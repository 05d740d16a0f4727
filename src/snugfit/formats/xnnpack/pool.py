"""Give a program new XNNPACK delegates, and drop the data of those that it no longer has."""

from __future__ import annotations

from dataclasses import replace

from snugfit.formats.blob import Blob, Span
from snugfit.formats.program import Delegate, Program
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.writer import encode_graph

# The runtime frees a segment once the delegate is loaded, but small ones are not worth padding to a page each.
_MOST_PADDING = 128


class DelegatePool:
    """Until `store`, a new delegate has a negative `data_index`. Equal graphs get the same one."""

    def __init__(self, program: Program) -> None:
        self._originals = {delegate for method in program.methods for delegate in method.delegates}
        self._blobs: list[Blob] = []
        self._by_graph: dict[x.Graph, Delegate] = {}
        self._by_content: dict[bytes, Delegate] = {}
        self._pads_little = program.segment_alignment <= _MOST_PADDING

    def delegate(self, graph: x.Graph) -> Delegate:
        if graph not in self._by_graph:
            blob = encode_graph(graph)
            anonymous = replace(graph, nodes=tuple(replace(node, debug_handle=0) for node in graph.nodes))
            key = encode_graph(anonymous).digest()
            if key not in self._by_content:
                has_weights = not isinstance(blob, Span)
                self._by_content[key] = Delegate(x.BACKEND, ~len(self._blobs), has_weights or self._pads_little)
                self._blobs.append(blob)
            self._by_graph[graph] = self._by_content[key]
        return self._by_graph[graph]

    def store(self, program: Program) -> Program:
        """New data takes the places of what is gone, so that no other segment's number changes."""
        used = dict.fromkeys(delegate for method in program.methods for delegate in method.delegates)
        if used.keys() == self._originals:
            return program
        stores = {True: list(program.segments), False: list(program.inline_delegate_data)}
        gone = {(delegate.in_segment, delegate.data_index) for delegate in self._originals}
        gone -= {(delegate.in_segment, delegate.data_index) for delegate in used}
        gone -= {(True, index) for index in _other_segments(program)}
        vacant = {kind: sorted((index for its, index in gone if its == kind), reverse=True) for kind in stores}
        for kind, index in gone:
            stores[kind][index] = Span.of(b"")
        stored = {}
        for delegate in (delegate for delegate in used if delegate.data_index < 0):
            blobs, places = stores[delegate.in_segment], vacant[delegate.in_segment]
            index = places.pop() if places else len(blobs)
            blobs[index : index + 1] = [self._blobs[~delegate.data_index]]
            stored[delegate] = replace(delegate, data_index=index)
        methods = tuple(replace(m, delegates=tuple(stored.get(d, d) for d in m.delegates)) for m in program.methods)
        return replace(
            program, methods=methods, segments=tuple(stores[True]), inline_delegate_data=tuple(stores[False])
        )


def _other_segments(program: Program) -> set[int]:
    tables = (program.constant_segment, *(program.mutable_segments or ()))
    return {index for _, index in program.named_data or ()} | {table.segment for table in tables if table}
