"""Shorten a language model's context: its KV caches, and the masks and tables that go with them."""

from snugfit.narrowing.context.metadata import follow_token_bound
from snugfit.narrowing.context.result import Cache, CacheCopies, Context, ContextChange
from snugfit.narrowing.context.shorten import find_context, shorten_context

__all__ = ["Cache", "CacheCopies", "Context", "ContextChange", "find_context", "follow_token_bound", "shorten_context"]
