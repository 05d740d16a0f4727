"""A program's RAM, its banks and its budget, with the figures and the words of `estimate`."""

from __future__ import annotations

from typing import Any

from snugfit.footprint.banks import ARENA, BankUsage
from snugfit.footprint.breakdown import ram_parts
from snugfit.footprint.devices import DeviceEstimate
from snugfit.footprint.figure import Needs
from snugfit.footprint.methods import Certainty
from snugfit.footprint.ram import measure_ram
from snugfit.formats.program import Program
from snugfit.report.estimate import bank_contents, board_assumptions
from snugfit.report.figure import bounded, ram_amount, uncounted_text
from snugfit.report.layout import amount
from snugfit.report.text import plain
from snugfit.target import Target


def totals_of(program: Program, target: Target, needs: Needs, budget: int | None) -> dict[str, Any]:
    ram = needs.ram
    parts = [f"{name} {size:,}" for name, size in ram_parts(measure_ram(program, target)).items() if size]
    pools = [_bank(bank, ram.certainty_in(bank)) for bank in needs.banks]
    pools += [] if budget is None else [_budget(device, budget) for device in needs.devices]
    return {
        "ram": ram.bytes,
        "heading": f"RAM {ram_amount(ram.bytes, ram.certainty)}",
        "parts": " + ".join(parts) + (". XNNPACK's parts are estimated." if ram.estimated_bytes else ""),
        "pools": pools,
        "problems": [plain(bank.problem) for bank in needs.banks if bank.problem],
        "uncounted": list(map(uncounted_text, ram.uncounted)),
        "assumed": board_assumptions(
            target.pointer_bits,
            has_temp_allocator=target.has_temp_allocator,
            share_arenas=target.share_arenas if len(program.methods) > 1 else None,
            xnnpack=target.xnnpack if ram.estimated_bytes else None,
        ),
    }


def misfits(totals: dict[str, Any]) -> list[str]:
    over = [f"{pool['name']} is over by {amount(pool['excess'])}" for pool in totals["pools"] if pool["excess"]]
    return [*over, *totals["problems"]]


def _pool(name: str, used: int, size: int | None, certainty: Certainty) -> dict[str, Any]:
    return {
        "name": plain(name),
        "used": used,
        "usedText": bounded(f"{used:,} B", certainty) + (" (estimated)" if certainty is Certainty.ESTIMATED else ""),
        "size": size,
        "excess": 0 if size is None else max(used - size, 0),
        "parts": [],
        "arenas": [],
    }


def _bank(bank: BankUsage, certainty: Certainty) -> dict[str, Any]:
    arenas = [(plain(", ".join(slot.methods)), slot.size) for slot in bank.slots if slot.kind == ARENA]
    contents = {"excess": bank.excess, "parts": bank_contents(bank), "arenas": arenas}
    return _pool(bank.name, bank.required, bank.available, certainty) | contents


def _budget(device: DeviceEstimate, budget: int) -> dict[str, Any]:
    name = "budget" if device.device.is_cpu else f"budget on {device.device}"
    return _pool(name, device.ram_bytes, budget, device.ram_certainty)
