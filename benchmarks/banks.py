"""Traffic in a fast bank: `python benchmarks/banks.py [NAME...]` prints its share for three planners.

The fast bank has a quarter, then half, of the stock arena; the slow one has no limit. Traffic is counted from each
written file: the bytes of every planned tensor that an instruction reads or writes, and of inputs and outputs.
Exits with 1 if ExecuTorch's banked planner ever has the larger share.
"""

from __future__ import annotations

import copy
import sys
import warnings
from collections import Counter
from typing import Any

import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir import banked_memory_planning as banked
from exporting import lower
from models import CASES

import snugfit
from snugfit.export import Planner
from snugfit.formats.reader import read_program
from snugfit.ops import facts as s
from snugfit.ops.calls import operands, resolve_calls

PROGRAMS = ("resnet8", "mobilenet_v2", "unet", "bert", "llama_prefill")
FAST, SLOW = 1, 2
ACCESSES = {s.READ: 1, s.WRITE: 1, s.SCRATCH: 1, s.MODIFY: 2}


def traffic(file: bytes) -> Counter[int]:
    """By mem_id."""
    program, counts = read_program(file), Counter()
    for method in program.methods:
        uses = [(index, s.READ) for index in (*method.inputs, *method.outputs)]
        uses += (use[1:] for call in resolve_calls(program, method) if call for use in operands(method.values, call))
        for index, role in uses:
            if place := getattr(method.values[index], "allocation", None):
                counts[place.mem_id] += method.values[index].nbytes * ACCESSES.get(role, 0)
    return counts


def fast_share(file: bytes, fast_bytes: int) -> float:
    if sum(method.arena_sizes[FAST] for method in read_program(file).methods) > fast_bytes:
        raise SystemExit("a plan overflows the fast bank")
    counts = traffic(file)
    return counts[FAST] / counts.total()


def exported(edge: Any, **config: Any) -> bytes:
    return bytes(copy.deepcopy(edge).to_executorch(ExecutorchBackendConfig(**config)).buffer)


def compare(edge: Any, stock: bytes, fast_bytes: int) -> list[float]:
    """The shares of ExecuTorch's planner, the plug-in, and `plan`."""
    theirs = banked.TargetMemoryMap([banked.Bank("fast", fast_bytes, FAST), banked.Bank("slow", 2**40, SLOW)])
    target = snugfit.Target((snugfit.Bank("fast", fast_bytes), snugfit.Bank("slow")))
    plugged = exported(edge, memory_planning_pass=Planner(target))
    if not snugfit.verify(plugged, against=stock, target=target).ok:
        raise SystemExit("the plug-in's program differs from the stock one")
    files = [
        exported(edge, memory_planning_pass=banked.banked_memory_planning_pass(theirs)),
        plugged,
        snugfit.plan(stock, target=target).to_bytes(),
    ]
    return [fast_share(file, fast_bytes) for file in files]


def main() -> int:
    warnings.simplefilter("ignore")
    print("| Program | Fast bank, bytes | `banked_memory_planning` | `snugfit.export.Planner` | `snugfit plan` |")
    print("|---|--:|--:|--:|--:|")
    behind = False
    for name in sys.argv[1:] or PROGRAMS:
        torch.manual_seed(0)
        edge = lower(CASES[name]())
        stock = exported(edge)
        arena = sum(method.arena_sizes[FAST] for method in read_program(stock).methods)
        for part in (4, 2):
            theirs, *ours = compare(edge, stock, arena // part)
            shares = " | ".join(f"{share:.1%}" for share in (theirs, *ours))
            print(f"| {name} | {arena // part:,} (1/{part}) | {shares} |", flush=True)
            behind |= min(ours) < theirs
    return int(behind)


if __name__ == "__main__":
    sys.exit(main())
