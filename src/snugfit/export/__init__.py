"""Plan memory while ExecuTorch exports. docs/export.md describes it."""

from snugfit.export.releases import require_tested_release

require_tested_release()

from snugfit.export.pins import pin  # noqa: E402
from snugfit.export.planner import Planner  # noqa: E402

__all__ = ["Planner", "pin"]
