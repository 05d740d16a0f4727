"""The CMSIS-NN functions that the exporter asks how much scratch an operator needs on a Cortex-M core."""

import importlib
from typing import Any

from snugfit.errors import InputError, MissingExtraError, suggest
from snugfit.ops.facts import cpu_name


class Cmsis:
    def __init__(self, cpu: str) -> None:
        try:
            self._library: Any = importlib.import_module("executorch.backends.cortex_m.library._cmsis_nn.cmsis_nn")
        except ImportError as error:
            raise MissingExtraError("sizing the scratch of Cortex-M operators", "executorch") from error
        cores = {f"cortex-{name.lower()}": core for name, core in self._library.CortexM.__members__.items()}
        name = cpu_name(cpu)
        if name not in cores:
            raise InputError(f"unknown cpu {cpu!r}{suggest(name, cores)}")
        self._mode = (self._library.resolve_backend(cores[name]), self._library.DataType.A8W8)

    def buffer_size(self, kernel: str, **geometry: Any) -> int:
        return int(getattr(self._library, f"{kernel}_buffer_size")(*self._mode, **geometry))
