"""What a long task tells its `progress` callback."""

from __future__ import annotations


class Progress(str):
    """A line of text, with the figures that a progress bar draws."""

    fraction: float | None  # of the whole task, from 0 to 1
    best_ram: int | None  # in bytes, of the best plan so far

    def __new__(cls, text: str, fraction: float | None = None, best_ram: int | None = None) -> Progress:
        line = super().__new__(cls, text)
        line.fraction, line.best_ram = fraction, best_ram
        return line
