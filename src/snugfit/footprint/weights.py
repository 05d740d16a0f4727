"""Weights, each counted once: what stores them, and which device needs them. None of their bytes is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from snugfit.device import CPU, Device
from snugfit.errors import InputError
from snugfit.footprint.payloads import CUDA, cuda_weights
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.delegates import target_device
from snugfit.formats.weights import Weight
from snugfit.ranges import merged

Weights = Mapping[str, Weight]


@dataclass(frozen=True)
class StoredWeights:
    """Bytes in the program's file, and in .ptd files."""

    constants: int
    initial_state: int
    delegate_data: int  # compiled graphs, and the named data that delegates look up
    external: int
    missing: tuple[str, ...]  # keys that no given file holds; they are counted where the program gives a size

    @property
    def in_file(self) -> int:
        return self.constants + self.initial_state + self.delegate_data


def weight_bytes(program: p.Program, weights: Weights | None = None) -> int:
    """All that is stored, in the file and in the .ptd files whose entries are `weights`."""
    stored = stored_weights(program, weights or {})
    return stored.in_file + stored.external


def stored_weights(program: p.Program, weights: Weights) -> StoredWeights:
    tensors = _tensors_with_data(program.methods)
    internal = [tensor for tensor in tensors if not tensor.is_external]
    delegates = [delegate for method in program.methods for delegate in method.delegates]
    blobs = {(d.in_segment, d.data_index) for d in delegates} | {(True, i) for _, i in program.named_data or ()}

    wanted: dict[str, int] = {}
    for tensor in tensors:
        if tensor.is_external and tensor.name:
            wanted[tensor.name] = max(wanted.get(tensor.name, 0), tensor.nbytes)
    in_file = {key for key, _ in program.named_data or ()}
    for delegate in delegates:
        if delegate.backend == CUDA:
            wanted |= {w.key: w.size or 0 for w in cuda_weights(program, delegate) or () if w.key not in in_file}
    missing = {key: size for key, size in wanted.items() if key not in weights}
    # A delegate may ask for any key, so with one in the program every entry counts.
    found = (weight.data for key, weight in weights.items() if delegates or key in wanted)
    return StoredWeights(
        constants=sum(_extents(program.constant(tensor) for tensor in internal if tensor.is_constant)),
        initial_state=sum({t.data_index: t.nbytes for t in internal if t.is_initialised}.values()),
        delegate_data=sum((program.segments if s else program.inline_delegate_data)[i].size for s, i in blobs),
        external=sum(_extents(found)) + sum(missing.values()),
        missing=tuple(missing),
    )


def constant_blocks(program: p.Program, weights: Weights, methods: Iterable[p.Method]) -> dict[Device, list[int]]:
    """For each device, the size of each run of constant tensors' bytes that these methods read there."""
    spans: dict[Device, list[Span]] = defaultdict(list)
    absent: dict[Device, dict[str | None, int]] = defaultdict(dict)
    for tensor in _tensors_with_data(methods):
        if not tensor.is_constant:
            continue
        if not tensor.is_external:
            spans[tensor.device].append(program.constant(tensor))
        elif weight := weights.get(tensor.name or ""):
            spans[tensor.device].append(weight.data)
        else:
            absent[tensor.device][tensor.name] = tensor.nbytes
    return {device: [*_extents(spans[device]), *absent[device].values()] for device in sorted({*spans, *absent})}


def delegate_weight_blocks(program: p.Program, weights: Weights) -> dict[Device, list[int | None]]:
    """For each GPU, the size of each weight that CUDA delegates upload; None where it cannot be told."""
    sizes: dict[Device, dict[object, int | None]] = defaultdict(dict)
    for delegate in (d for method in program.methods for d in method.delegates if d.backend == CUDA):
        on_device = sizes[delegate_device(delegate)]
        listed = cuda_weights(program, delegate)
        if listed is None:
            on_device[delegate] = None
        for weight in listed or ():
            if weight.on_device and weight.size is not None:
                on_device[weight.key] = weight.size
            elif weight.on_device:
                data = weights[weight.key].data if weight.key in weights else program.named(weight.key)
                on_device[weight.key] = data.size if data else None
    return {device: list(by_key.values()) for device, by_key in sizes.items()}


def delegate_device(delegate: p.Delegate) -> Device:
    try:
        device = target_device(delegate)
    except InputError:
        device = None
    return device or (Device("cuda") if delegate.backend == CUDA else CPU)


def _tensors_with_data(methods: Iterable[p.Method]) -> list[p.Tensor]:
    return [v for m in methods for v in m.values if isinstance(v, p.Tensor) and (v.data_index or v.is_external)]


def _extents(spans: Iterable[Span]) -> list[int]:
    """Sizes of the runs that `spans` cover. Tensors may name the same bytes, or parts of them."""
    by_source = defaultdict(list)
    for span in spans:
        by_source[id(span.source)].append((span.start, span.start + span.size, span))  # held, so that ids stay unique
    return [
        stop - start for runs in by_source.values() for start, stop in merged((r[:2] for r in runs), touching=False)
    ]
