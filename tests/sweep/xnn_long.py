"""The long sweep of XNNPACK."""

from functools import partial

from snugfit.formats.xnnpack.kinds import BINARY
from tests.support.heap import arm_probe, host_probe
from tests.sweep.trials import Tally
from tests.sweep.xnn_bench import on_host, on_probe
from tests.sweep.xnn_cases import IMAGES, KINDS, TANGLE, types_of
from tests.sweep.xnn_networks import NETWORKS, PRECISIONS
from tests.sweep.xnn_plans import sweep_plans
from tests.sweep.xnn_trials import sweep, sweep_broadcasts


def sweep_xnnpack(seeds, names, *, arm, threads, plans):
    """Yield a name and a tally for each kind of node or network."""
    runner = on_host
    if arm or threads:
        runner = partial(on_probe, arm_probe(arm) if arm else host_probe(), threads or 1)
    for name in (*KINDS, TANGLE, *NETWORKS):
        if not any(part in name for part in names or [""]):
            continue
        types = PRECISIONS if name in NETWORKS else types_of(name)
        count = seeds * (4 if name in IMAGES or name in (TANGLE, "convolutional") else 1)
        cases = [(name, datatype, seed) for datatype in types for seed in range(count)]
        tally = Tally() if name in NETWORKS else sweep(cases, runner, together=16)
        if name in BINARY:
            tally += sweep_broadcasts(cases, runner)
        if plans:
            tally += sweep_plans(cases, runner)
        yield name, tally
