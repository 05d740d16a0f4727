"""What is inside XNNPACK delegates, as rows for the terminal and the page. The first row of a table is its heading."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.footprint.xnnpack.results import DelegateMemory, WorkspacePeak
from snugfit.report.layout import amount, counted

Row = tuple[int | str, ...]


def delegate_table(delegates: Sequence[DelegateMemory], labels: Sequence[str], top: int) -> list[Row]:
    """One row stands for all after the first `top`. It has their largest workspace, and the sum of the rest."""

    def row(name: str, label: str, group: Sequence[DelegateMemory]) -> Row:
        return (
            name,
            label,
            sum(each.calls for each in group),
            max(each.workspace for each in group),
            sum(each.indirection for each in group),
            sum(each.packed_weights for each in group),
            sum(each.overhead for each in group),
        )

    rows = [row(str(each.delegate), labels[each.delegate], [each]) for each in delegates[:top]]
    if rest := delegates[top:]:
        rows.append(row("", f"and {len(rest):,} more", rest))
    return [("delegate", "", "calls", "workspace", "indirection", "packed weights", "overhead"), *rows]


def peak_heading(delegate: DelegateMemory, peak: WorkspacePeak) -> str:
    live = peak.scratch + sum(tensor.size for tensor in peak.tensors)
    return (
        f"Peak in delegate {delegate.delegate}, at instruction {delegate.instruction}: "
        f"node {peak.node}, {peak.kind}, where {amount(live)} are live"
    )


def peak_rows(peak: WorkspacePeak, top: int) -> list[Row]:
    """They add up to the figure in the heading."""
    rows: list[Row] = [
        (tensor.size, f"value {tensor.value}", f"{tensor.datatype}{list(tensor.shape)}", tensor.made_by)
        for tensor in peak.tensors[:top]
    ]
    if rest := peak.tensors[top:]:
        rows.append((sum(tensor.size for tensor in rest), f"and {counted(len(rest), 'more tensor')}", "", ""))
    if peak.scratch:
        rows.append((peak.scratch, "scratch", "", peak.kind))
    return [("bytes", "tensor", "type", "written by"), *rows]
