"""Shorten a language model's context: its KV caches, and the masks and tables that go with them."""

from __future__ import annotations

from snugfit.errors import UnsupportedError
from snugfit.formats.program import Program
from snugfit.narrowing.context.result import Cache as Cache
from snugfit.narrowing.context.result import CacheCopies as CacheCopies
from snugfit.narrowing.context.result import Context as Context
from snugfit.narrowing.context.result import ContextChange as ContextChange


def find_context(program: Program) -> Context:
    return Context(None, reason="no KV cache was recognised")


def shorten_context(program: Program, tokens: int) -> tuple[Program, ContextChange]:
    """Raise UnsupportedError with the reason if it is not recognised, and InputError if `tokens` is out of range."""
    raise UnsupportedError("no KV cache was recognised")


def follow_token_bound(original: Program, narrowed: Program) -> Program:
    """`narrowed`, with a `get_max_seq_len` that its lowered input bounds allow. Call it after lowering any."""
    return narrowed
