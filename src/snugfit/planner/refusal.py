"""Say why no plan fits."""

from __future__ import annotations

from snugfit.device import Device
from snugfit.errors import DoesNotFitError
from snugfit.footprint.breakdown import allocator_pool, heap_parts
from snugfit.footprint.ram import Ram
from snugfit.planner.cut_search import Outcome
from snugfit.planner.explain import peak_holders
from snugfit.planner.search import Search


def refusal(search: Search, outcome: Outcome) -> DoesNotFitError:
    smallest, options = outcome.best, search.options
    device, reached = max(smallest.ram.by_device().items(), key=lambda entry: entry[1])
    summary = f"the smallest RAM reached is {reached:,} bytes{'' if device.is_cpu else f' on {device}'}"
    holders = f"{_pools(smallest.ram, device)}, and {peak_holders(smallest, options.target)}"
    if outcome.uncapped_ram and outcome.uncapped_ram < smallest.ram.total:
        holders += f"; with a larger --max-file-growth, cuts reach {outcome.uncapped_ram:,} bytes or less"
    if smallest.misfit:
        return DoesNotFitError(f"it does not fit the target: {smallest.misfit}; {summary}: {holders}", reached)
    excess = f"{search.excess(smallest):,} too many"
    return DoesNotFitError(f"it does not fit {options.budget:,} bytes: {summary}, {excess}; {holders}", reached)


def _pools(ram: Ram, device: Device) -> str:
    """All that holds the device's RAM."""
    arenas = sum(size for (_, owner), size in ram.arenas.items() if owner == device)
    parts = [f"the arenas take {arenas:,}"]
    if device.is_cpu:
        parts.append(f"the method allocator takes {allocator_pool(ram):,}")
        parts += (f"{name}: {size:,}" for name, size in heap_parts(ram.delegates).items() if size)
        if ram.scratch:
            parts.append(f"scratch takes {ram.scratch:,}")
        if ram.resident:
            parts.append(f"delegate data that must lie in RAM takes {ram.resident:,}")
    return ", ".join(parts)
