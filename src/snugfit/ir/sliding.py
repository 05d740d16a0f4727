"""The operands that a node's result may slide over."""

from __future__ import annotations

from snugfit.ir.model import Home, Node, Storage
from snugfit.ops.records import record_of
from snugfit.ops.slides import Slide


def slides_of(node: Node, core: str | None) -> dict[int, Slide]:
    """By the operand's position, on this kind of core. Whether anything needs the operand afterwards is not asked."""
    record = record_of(node.name)
    if not (core and record.slide and node.is_rewritable and node.results and _may_share(node.results[0].storage)):
        return {}
    args = node.plain_args()
    if not record.accepts(args):
        return {}
    named: dict[str, Slide] = record.arguments.call(record.slide, args, core=core)
    free = {position for view, _, position in node.operands if view.nbytes and _may_share(view.storage)}
    return {position: slide for name, slide in named.items() if (position := record.arguments.positions[name]) in free}


def _may_share(storage: Storage) -> bool:
    is_held = storage.persistent or storage.shared or storage.sealed or storage.pins
    return storage.home is Home.ARENA and storage.device.is_cpu and not is_held
