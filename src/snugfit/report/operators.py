"""The operators to link, as the files that ExecuTorch's selective build reads."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path

from snugfit.errors import UnsupportedError
from snugfit.footprint.operators import LinkedOperator, select_ops_list

_FLAGS = {"include_all_overloads": False, "is_root_operator": True, "is_used_for_training": True}


def operators_text(operators: Sequence[LinkedOperator], path: Path) -> str:
    """For a .yaml file, a selected_operators.yaml; for any other, the value of EXECUTORCH_SELECT_OPS_LIST."""
    for operator in operators:  # a build pastes these into command lines and C++
        if not re.fullmatch(r"[\w:.]+", operator.name, re.ASCII):
            raise UnsupportedError(f"cannot write {path}: no build can select an operator named {operator.name!r}")
    return _yaml(operators) if path.suffix.lower() in (".yaml", ".yml") else select_ops_list(operators) + "\n"


def _yaml(operators: Sequence[LinkedOperator]) -> str:
    keys = {operator.name: operator.kernel_keys for operator in operators if operator.kernel_keys}
    lines = [
        "# The operators and element types to link. Written by snugfit; do not edit.",
        "build_features: []",
        "custom_classes: []",
        "include_all_non_op_selectives: false",
        "include_all_operators: false",
        "kernel_metadata: {}",
        "operators:" if operators else "operators: {}",
        *(f'  "{operator.name}": {json.dumps(_FLAGS)}' for operator in operators),
        "et_kernel_metadata:" if keys else "et_kernel_metadata: {}",
    ]
    for name, listed in keys.items():
        lines += [f'  "{name}":', *(f'  - "{key}"' for key in listed)]
    return "\n".join([*lines, ""])
