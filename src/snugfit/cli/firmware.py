"""The files for a firmware's build, which `plan` and `estimate` both write."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from snugfit.api.estimate import Estimate
    from snugfit.api.turns import SharedEstimate

HeaderOption = Annotated[Path | None, typer.Option("--header", metavar="OUT.h", help="Write the sizes as a C header.")]
HeaderPrefixOption = Annotated[
    str, typer.Option("--header-prefix", metavar="NAME", help="What the header's macros start with.")
]
OperatorsOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--operators",
        metavar="OUT.txt|OUT.yaml",
        help="Write the operators to link: a list for EXECUTORCH_SELECT_OPS_LIST, or a selected_operators.yaml, "
        "which has element types too.",
    ),
]


def write_firmware_files(
    result: Estimate | SharedEstimate, header: Path | None, prefix: str, operators: Sequence[Path] | None
) -> None:
    """None is written unless the text of all can be made."""
    from snugfit.report.header import c_header
    from snugfit.report.operators import operators_text
    from snugfit.report.save import save_report

    texts = {header: c_header(result, prefix=prefix)} if header else {}
    texts |= {path: operators_text(result.operators, path) for path in operators or ()}
    for path, text in texts.items():
        save_report(path, text)
