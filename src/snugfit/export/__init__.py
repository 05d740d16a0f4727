"""Plan memory while ExecuTorch exports. docs/export.md describes it."""

from importlib.util import find_spec

from snugfit.errors import MissingExtraError

if find_spec("executorch") is None:
    raise MissingExtraError("planning at export", "executorch")

from snugfit.export.pins import pin
from snugfit.export.planner import Planner

__all__ = ["Planner", "pin"]
