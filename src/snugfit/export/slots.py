"""What is placed at export: the bytes that the exporter wants for each tensor."""

from __future__ import annotations

from dataclasses import dataclass, field

from snugfit.device import Device
from snugfit.formats.program import Method, Program
from snugfit.target import Pin


@dataclass(eq=False)
class Slot:
    name: str  # of its node
    size: int
    device: Device
    preset: int | None = None  # a mem_id that an earlier pass gave it
    hint: int | None = None  # where the stock planner puts it
    is_state: bool = False
    shared_as: str | None = None  # state that every method finds at one place, by its name
    inside: tuple[Slot, int] | None = None
    pins: list[Pin] = field(default_factory=list)

    def locate(self) -> tuple[Slot, int]:
        """The outermost slot that holds this one, and the offset in it."""
        slot, offset = self, 0
        while slot.inside:
            slot, within = slot.inside
            offset += within
        return slot, offset


@dataclass(frozen=True)
class DraftMethod:
    method: Method
    slots: list[Slot]
    slot_of: dict[int, Slot]  # by value; a view has the slot of its base
    node_pins: dict[Pin, str]  # with the node's name


@dataclass(frozen=True)
class Draft:
    program: Program  # it ends with the methods that only return constants
    methods: list[DraftMethod]
