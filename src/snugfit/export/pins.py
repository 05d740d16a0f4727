"""Pins on graph nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from snugfit.errors import InputError
from snugfit.target import Pin

_KEY = "snugfit_pin"


def pin(node: Any, bank: str | None = None, *, offset: int | str | None = None, not_in: Iterable[str] = ()) -> None:
    """Keep the results of a torch.fx node in `bank`, perhaps at `offset`, or out of the banks `not_in`.

    Pin the nodes of the edge program, after every transform of your own: a node that is replaced takes its pin along.
    """
    if not hasattr(node, "meta") or not hasattr(node, "op"):
        raise InputError(f"pin takes a node of a graph, not {type(node).__name__}")
    try:
        checked = Pin("value:0", bank, offset, not_in)  # type: ignore[arg-type]
    except InputError as error:
        raise about_node(error, node.name) from None
    node.meta[_KEY] = (checked.bank, checked.offset, checked.not_in)


def pin_of(node: Any, value: int, method: str) -> Pin:
    """A node's pin, as one on the value that the node becomes."""
    bank, offset, not_in = node.meta[_KEY]
    return Pin(f"value:{value}", bank, offset, not_in, method=method)


def is_pinned(node: Any) -> bool:
    return _KEY in node.meta


def about_node(error: InputError, name: str) -> InputError:
    """Reword an error about a `value:` pin, whose number the user never saw."""
    rest, count = re.subn(r"^pin 'value:\d+'", "", str(error))
    return InputError(f"the pin on node {name!r}{'' if count else ': '}{rest}")
