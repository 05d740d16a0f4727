"""The long sweep: python -m tests.sweep SEEDS [OPERATOR...]. It prints every fault, and what was tried."""

import sys

from tests.ops.samples import SAMPLES
from tests.sweep.cases import BINARY, OPERATORS, drawn, emptied, every_broadcast
from tests.sweep.trials import Tally, sweep

total = Tally()
for name in sorted({*OPERATORS, *SAMPLES}):
    if not any(part in name for part in sys.argv[2:] or [""]):
        continue
    cases = list(emptied(name)) if name in SAMPLES else []
    if name in OPERATORS:
        cases += (drawn(name, seed) for seed in range(int(sys.argv[1])))
    if name in BINARY:
        cases += (case for dtype in ("float32", "bool") for case in every_broadcast(name, dtype))
    tally = sweep(cases)
    print(name, dict(tally.counts), *tally.faults, sep="\n  " if tally.faults else " ", flush=True)
    total += tally
print(dict(total.counts), f"{len(total.faults)} faults; rounding seen in {sorted(total.rounded)}")
sys.exit(bool(total.faults))
