"""The long sweep. It prints every fault, and what was tried."""

import argparse
import sys

from tests.ops.samples import SAMPLES
from tests.sweep.cases import BINARY, OPERATORS, drawn, emptied, every_broadcast
from tests.sweep.trials import Tally, sweep
from tests.sweep.xnn_long import sweep_xnnpack


def sweep_operators(seeds, names):
    for name in sorted({*OPERATORS, *SAMPLES}):
        if not any(part in name for part in names or [""]):
            continue
        cases = list(emptied(name)) if name in SAMPLES else []
        if name in OPERATORS:
            cases += (drawn(name, seed) for seed in range(seeds))
        if name in BINARY:
            cases += (case for dtype in ("float32", "bool") for case in every_broadcast(name, dtype))
        yield name, sweep(cases)


parser = argparse.ArgumentParser("python -m tests.sweep", description=__doc__)
parser.add_argument("seeds", type=int)
parser.add_argument("names", nargs="*", help="parts of the names of the operators, nodes or networks to try")
parser.add_argument("--xnnpack", action="store_true", help="try XNNPACK's nodes, not the runtime's own kernels")
parser.add_argument("--arm", metavar="CPU", help="run XNNPACK on this core under qemu")
parser.add_argument("--threads", type=int, help="run XNNPACK on so many threads")
parser.add_argument("--no-plans", action="store_true", help="try only XNNPACK itself, which is much quicker")
options = parser.parse_intermixed_args()

if options.xnnpack or options.arm or options.threads:
    tallies = sweep_xnnpack(
        options.seeds, options.names, arm=options.arm, threads=options.threads, plans=not options.no_plans
    )
else:
    tallies = sweep_operators(options.seeds, options.names)
total = Tally()
for name, tally in tallies:
    print(name, dict(tally.counts), *tally.faults, sep="\n  " if tally.faults else " ", flush=True)
    total += tally
print(dict(total.counts), f"{len(total.faults)} faults; rounding seen in {sorted(total.rounded)}")
sys.exit(bool(total.faults))
