"""The `snugfit` command."""

from __future__ import annotations


def main() -> None:
    from snugfit.cli.app import run_app

    run_app()
