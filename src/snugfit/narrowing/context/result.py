"""What is known of a program's context, and what shortening it changed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Cache:
    """State with one entry for each token. Methods that share one each list it, with `shared` set."""

    method: str
    value: int
    name: str | None
    shape: tuple[int, ...]
    axis: int
    bytes_per_token: int
    shared: bool = False


@dataclass(frozen=True)
class CacheCopies:
    """A named cache of which several methods each hold their own."""

    name: str
    methods: tuple[str, ...]
    bytes_each: int


@dataclass(frozen=True)
class Context:
    """`tokens` is None if the context cannot be shortened, and `reason` then says why."""

    tokens: int | None
    caches: tuple[Cache, ...] = ()
    bytes_per_token: int = 0  # of all caches, with a shared one counted once
    copies: tuple[CacheCopies, ...] = ()
    reason: str | None = None
    shortest: int = 2  # the least that `shorten_context` takes


@dataclass(frozen=True)
class ContextChange:
    before: int
    after: int
    caches: int
    cache_bytes_saved: int
    tables: int  # masks and position tables that were shortened
    metadata: tuple[tuple[str, int, int], ...] = ()  # a method such as get_max_seq_len, what it gave and what it gives
    lowered_inputs: tuple[tuple[str, int, tuple[int, ...]], ...] = ()  # method, input, new bound
    bit_exact: bool = True
    rounding: tuple[str, ...] = ()  # the operators that now run over fewer entries, and may round differently
