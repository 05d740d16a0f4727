"""The kinds of core whose paths through CMSIS-NN are known."""

from __future__ import annotations

HELIUM = "Helium"
DSP = "DSP"
TRIED_WITH = "ExecuTorch cff6f4d and CMSIS-NN dbf45db"

_KINDS = {**dict.fromkeys(("m52", "m55", "m85"), HELIUM), **dict.fromkeys(("m4", "m7", "m33", "m35p"), DSP)}


def core_kind(cpu: str | None) -> str | None:
    return _KINDS.get((cpu or "").lower().replace("_", "-").removeprefix("cortex").strip("- "))
