"""Limits, what they cost, and state that is held twice, in words."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.footprint.duplicates import DuplicatedState
from snugfit.footprint.limits import DynamicInput, LimitCost, Limits, format_shape
from snugfit.footprint.methods import Certainty
from snugfit.report.figure import bounded
from snugfit.report.layout import amount, counted
from snugfit.report.text import plain
from snugfit.sizes import format_size


def narrowed_lines(narrowed: Sequence[object]) -> list[str]:
    if not narrowed:
        return []
    return ["It accepts less than the original, and the proof is only for these calls:", *_listed(narrowed)]


def limit_facts(limits: Limits) -> list[str]:
    facts = [
        f"input:{each.input} of {each.method} is {format_shape(each.shape)} at most; {_dims(each)}"
        for each in limits.inputs
    ]
    if limits.context_tokens:
        each = amount(limits.cache_bytes_per_token)
        facts.append(f"The context is {limits.context_tokens:,} tokens, and each takes {each} of cache")
    return list(map(plain, (*facts, *limits.notes)))


def cost_rows(limits: Limits, certainty: Certainty = Certainty.EXACT) -> list[tuple[int | str, ...]]:
    """The first is the heading."""
    rows = [
        (bounded(f"{cost.ram_bytes:,}", certainty), format_size(cost.ram_bytes), plain(_options(cost)))
        for cost in limits.costs
    ]
    return [("RAM", "", "after plan, with"), *rows] if rows else []


def _dims(each: DynamicInput) -> str:
    if len(each.dims) < 2:
        return f"dim {each.dims[0]} is dynamic" if each.dims else "no dim can vary"
    return f"dims {', '.join(map(str, each.dims[:-1]))} and {each.dims[-1]} are dynamic"


def _options(cost: LimitCost) -> str:
    words = [f"--max-shape {shape}" for shape in cost.max_shape]
    words += [f"--context {cost.context}"] if cost.context else []
    return " ".join(words) or "the limits as they are"


def duplicated_state_lines(duplicated: Sequence[DuplicatedState]) -> list[str]:
    if not duplicated:
        return []
    return [
        "State that is held more than once",
        *_listed([_copies(state) for state in duplicated]),
        "  If the methods are meant to share it, export with MemoryPlanningPass(share_mutable_buffers=True);",
        "  in export_llm that is multimethod.share_mutable_buffers.",
    ]


def _copies(state: DuplicatedState) -> str:
    *others, last = state.methods
    more = f" and {counted(len(state.names) - 1, 'more tensor')}" if state.names[1:] else ""
    return (
        f"{', '.join(others)} and {last} each hold their own {state.names[0]!r}{more}, of {amount(state.bytes)}. "
        f"One copy would save {amount(state.extra_bytes)}."
    )


def _listed(items: Sequence[object]) -> list[str]:
    return [f"  {plain(item)}" for item in items]
