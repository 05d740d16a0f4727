"""Plan memory while ExecuTorch exports. docs/python.md describes it.

All methods are placed together. Lifetimes come from a trial run of ExecuTorch's emitter, and method names from the
running `to_executorch`. A preset `mem_id` must be that of a bank on the tensor's device, and a tensor moves as one with
its `storage_base`. Cadence's nop operators are refused without one. `mem_obj_id` is left unset. With banks, speed comes
before size, so the arenas together may be larger than the stock one.
"""

from snugfit.export.releases import require_tested_release

require_tested_release()

from snugfit.export.pins import pin  # noqa: E402
from snugfit.export.planner import Planner  # noqa: E402

__all__ = ["Planner", "pin"]
