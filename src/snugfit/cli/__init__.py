"""The `snugfit` command. This file imports nothing, since Ctrl-C is not yet handled while it loads."""

INTERRUPTED = 130  # the exit code


def main() -> None:
    try:
        from snugfit.cli.interrupts import ending_on_interrupt

        with ending_on_interrupt():
            from snugfit.cli.streams import guard_streams

            guard_streams()
            from snugfit.cli.app import run_app

            run_app()
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
