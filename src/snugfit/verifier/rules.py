"""A rule names and types the arguments that it applies to, and raises Unfit for any others that it does not cover.

Nothing else is caught, so a mistake in a rule is never taken for the lack of one.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

Ints = tuple[int, ...]


class Unfit(Exception):
    """The kernel would refuse these arguments, or the rule does not cover them."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def axis_of(dim: int, rank: int) -> int:
    require(-rank <= dim < rank)
    return dim % rank


def apply(rule: Callable[..., Any], args: Sequence[object]) -> Any:
    tests, takes_more = _signature(rule)
    require(len(args) == len(tests) or (takes_more and len(args) > len(tests)))
    for test, arg in zip(tests.values(), args, strict=False):
        if not test(arg):
            raise Unfit
    return rule(*args)


def parameters(rule: Callable[..., Any]) -> list[str]:
    return list(_signature(rule)[0])


@functools.cache
def _signature(rule: Callable[..., Any]) -> tuple[dict[str, Callable[[object], bool]], bool]:
    found = inspect.signature(rule, eval_str=True).parameters.values()
    tests = {each.name: _test_for(each.annotation) for each in found if each.kind is each.POSITIONAL_OR_KEYWORD}
    return tests, any(each.kind is each.VAR_POSITIONAL for each in found)


def _test_for(wanted: Any) -> Callable[[object], bool]:
    origin, inner = typing.get_origin(wanted), typing.get_args(wanted)
    if origin in (types.UnionType, typing.Union):
        options = list(map(_test_for, inner))
        return lambda arg: any(option(arg) for option in options)
    if origin is tuple:
        item = _test_for(inner[0])
        return lambda arg: type(arg) is tuple and all(map(item, arg))
    kind = origin or wanted
    return lambda arg: kind is object or type(arg) is kind
