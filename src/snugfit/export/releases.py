"""The plug-in leans on ExecuTorch's private interfaces, where a silent change could give a wrong plan."""

from __future__ import annotations

from importlib import metadata
from importlib.util import find_spec

from snugfit.errors import MissingExtraError, UnsupportedError

_TESTED = ("1.5.1", "1.6.0")


def require_tested_release() -> None:
    if find_spec("executorch") is None:
        raise MissingExtraError("planning at export", "executorch")
    try:
        installed = metadata.version("executorch")
    except metadata.PackageNotFoundError:
        installed = "an unnumbered copy"
    if installed.partition("+")[0] not in _TESTED:
        raise UnsupportedError(
            f"planning at export needs ExecuTorch {' or '.join(_TESTED)}, whose private interfaces it uses, and "
            f"{installed} is installed; export as usual and give the result to snugfit.plan, with the same target"
        )
