"""The verbs gathered into one command, and errors turned into exit codes."""

from __future__ import annotations

import contextlib
import gc
import sys
from typing import Annotated

import typer

from snugfit.api.collector import RARELY
from snugfit.cli import diff, estimate, inspect, plan, run, solve, verify
from snugfit.cli.terminal import RED, complain
from snugfit.errors import SnugfitError

app = typer.Typer(
    name="snugfit",
    help="Fit an ExecuTorch program into the memory its device has. Exit codes: 0 yes, 1 no, 2 bad usage or input.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _verb in (plan.plan, verify.verify, estimate.estimate, inspect.inspect, diff.diff, run.run, solve.solve):
    app.command()(_verb)


def _print_version(wanted: bool) -> None:
    if wanted:
        import snugfit

        print(f"snugfit {snugfit.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    gc.set_threshold(*RARELY)


def run_app() -> None:
    try:
        app(prog_name="snugfit")
    except SnugfitError as error:
        complain("snugfit:", error, RED)
        sys.exit(error.exit_code)
    except (OSError, MemoryError) as error:
        complain("snugfit:", str(error) or "out of memory", RED)
        with contextlib.suppress(OSError):
            sys.stdout.close()  # if it is full, exiting would try again to write to it
        sys.exit(SnugfitError.exit_code)
