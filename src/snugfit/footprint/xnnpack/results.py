"""The memory of XNNPACK delegates, as plain values. Every figure is an estimate, in bytes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkspaceTensor:
    """An intermediate of a delegate, with its dims as XNNPACK has them: images are NHWC."""

    value: int  # in the delegate's graph
    datatype: str
    shape: tuple[int, ...]
    size: int
    made_by: str  # the kind of node


@dataclass(frozen=True)
class WorkspacePeak:
    """The node at which most of the workspace is in use."""

    node: int  # in the delegate's graph
    kind: str
    scratch: int  # the node's own, with a transient indirection buffer
    tensors: tuple[WorkspaceTensor, ...]  # largest first


@dataclass(frozen=True)
class DelegateMemory:
    method: str
    delegate: int
    instruction: int | None  # of the call that needs the largest workspace; None if nothing calls it
    calls: int
    nodes: int
    packed_weights: int  # without those that the weights cache already has
    workspace: int  # what that call needs; delegates may share it
    indirection: int
    overhead: int
    method_allocator: int
    peak: WorkspacePeak | None  # None if it needs no workspace


@dataclass(frozen=True)
class UnreadDelegate:
    """A delegate that is not counted."""

    method: str
    delegate: int
    reason: str


@dataclass(frozen=True)
class DelegateParts:
    packed_weights: int = 0
    workspace: int = 0  # once it has stopped growing
    indirection: int = 0  # the buffers that stay; transient ones are in the workspace
    overhead: int = 0  # XNNPACK's operators and tables, and what malloc adds to the methods' own
    transient: int = 0  # the peak over those four: an old workspace beside the new one, or what loading needs
    method_allocator: int = 0  # the delegates' share of it

    @property
    def heap(self) -> int:
        return self.packed_weights + self.workspace + self.indirection + self.overhead + self.transient

    @property
    def total(self) -> int:
        return self.heap + self.method_allocator


@dataclass(frozen=True)
class MethodDelegates:
    name: str
    parts: DelegateParts  # were it the only method loaded
    delegates: tuple[DelegateMemory, ...]
    unread: tuple[UnreadDelegate, ...]
