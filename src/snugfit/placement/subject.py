"""What placement is asked to place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from snugfit.formats.program import Program
from snugfit.ir.model import Graph, Storage
from snugfit.placement.claims import Claim


class Subject(Protocol):
    @property
    def program(self) -> Program:
        """What the graphs were lifted from."""

    @property
    def graphs(self) -> Sequence[Graph]: ...

    @property
    def shared_bytes(self) -> int:
        """The size of the state that methods share in arena 2, which stays where it is."""

    @property
    def left_alone(self) -> Mapping[str, str]:
        """The methods that have no graph, and why."""

    @property
    def claims(self) -> Sequence[Claim]: ...


@dataclass(frozen=True)
class Slots:
    """At export, storages are the exporter's own slots. No proof follows, so each is in use whole or not at all."""

    alignment: int
    names: Mapping[Storage, str]
    hints: Mapping[Storage, int | None]  # where the stock planner puts them
