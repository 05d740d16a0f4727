"""Cuts of Cortex-M operators. Each piece gets the scratch that the core needs, which the board does not check."""

from dataclasses import replace
from functools import partial
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Cut, Rule
from snugfit.ops.cuts import own_cut
from snugfit.ops.facts import core_kind
from snugfit.ops.records import OPERATORS
from snugfit.ops.table import scratch_sizers


def cortex_m_rules(cpu: str) -> dict[str, Rule]:
    sizers = scratch_sizers(cpu)

    def rule(name: str, axis: int, result: Tensor, *inputs: Any) -> Cut | None:
        record, args, sizer = OPERATORS[name], (*inputs, result), sizers.get(name)
        cut = own_cut(record, args, axis)
        if cut and not core_kind(cpu):
            cut = replace(cut, padding_above=None)  # the plain C paths have not been tried with it
        if not cut or not sizer:
            return cut
        is_for_this_core = sizer(args) <= args[record.arguments.positions["scratch"]].nbytes
        return replace(cut, scratch=sizer) if is_for_this_core else None

    return {name: partial(rule, name) for name, record in OPERATORS.items() if record.needs_core and record.cut}
