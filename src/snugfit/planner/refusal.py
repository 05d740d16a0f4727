"""Say why no plan fits."""

from __future__ import annotations

from snugfit.device import Device
from snugfit.errors import DoesNotFitError
from snugfit.footprint.breakdown import allocator_pool, heap_parts
from snugfit.footprint.figure import ram_figure
from snugfit.footprint.limits import LONGEST, input_bounds
from snugfit.footprint.methods import Certainty
from snugfit.footprint.ram import Ram, measure_ram
from snugfit.narrowing.context import find_context
from snugfit.planner.cut_search import Outcome
from snugfit.planner.explain import peak_holders
from snugfit.planner.search import Search

_FIGURES = {
    Certainty.EXACT: "{:,} bytes",
    Certainty.ESTIMATED: "{:,} bytes (estimated)",
    Certainty.UNKNOWN: ">= {:,} bytes",
}


def refusal(search: Search, outcome: Outcome, tokens: int | None) -> DoesNotFitError:
    """`tokens` is the context that was planned for, if one was asked for."""
    smallest, options = outcome.best, search.options
    device, reached = max(smallest.ram.by_device().items(), key=lambda entry: entry[1])
    ram = ram_figure(smallest.program, options.target, search.weights, smallest.file.size, options.budget)
    figure = _FIGURES[ram.certainty_on(device)].format(reached)
    summary = f"the smallest RAM reached is {figure}{'' if device.is_cpu else f' on {device}'}"
    details = [_pools(smallest.ram, device), peak_holders(smallest, options.target)]
    if outcome.uncapped_ram and outcome.uncapped_ram < smallest.ram.total:
        details.append(f"with a larger --max-file-growth, cuts reach {outcome.uncapped_ram:,} bytes or less")
    if options.context == LONGEST:
        summary = f"even with the shortest context, of {tokens:,} tokens, {summary}"
    details += (f"not counted: {item.description}" for item in ram.unknown)
    details += filter(None, [_limits_to_lower(search)])
    holders = f"{details[0]}, and {'; '.join(details[1:])}"
    if smallest.misfit:
        error = DoesNotFitError(f"it does not fit the target: {smallest.misfit}; {summary}: {holders}", reached)
        error.summary, error.details = f"it does not fit the target's banks: {summary}", (smallest.misfit, *details)
    else:
        summary = f"it does not fit {options.budget:,} bytes: {summary}, {search.excess(smallest):,} too many"
        error = DoesNotFitError(f"{summary}; {holders}", reached)
        error.summary, error.details = summary, tuple(details)
    error.ram = ram
    return error


def _limits_to_lower(search: Search) -> str:
    options, ram = search.options, measure_ram(search.program, search.options.target)
    if options.budget is not None and options.budget < ram.delegates.packed_weights:
        asked = options.context or options.max_shapes
        return "no limit makes weights smaller, so export with fewer or with quantized ones" if asked else ""
    remedies = ["a lower --max-shape" if options.max_shapes else "--max-shape"] if input_bounds(search.program) else []
    if options.context != LONGEST and (options.context or find_context(search.program).tokens):
        remedies.insert(0, "--context max")
    if not remedies:
        return "it needs more room, or a smaller model" if options.context else ""
    return f"if shorter inputs will do, try {' or '.join(remedies)}"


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
