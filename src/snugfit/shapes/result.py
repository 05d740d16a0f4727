"""What inference finds. Values are named by their index in the method, and sizes are in a tensor's logical order."""

from __future__ import annotations

from dataclasses import dataclass, field

from snugfit.symbolic import Size, Symbol, symbols

Sizes = tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Shapes:
    """True of every run that succeeds on inputs within their bounds, empty ones included."""

    tensors: dict[int, Sizes]  # none that is unknown, or takes several shapes in one run
    scalars: dict[int, Size]  # integers only
    # By instruction, then by value of its graph, in memory order. Only XNNPACK calls with a dynamic argument.
    delegates: dict[int, list[Sizes | None]] = field(default_factory=dict)
    stacks: dict[int, Sizes] = field(default_factory=dict)  # what a loop's results grow to
    limits: dict[Symbol, Size] = field(default_factory=dict)  # of sizes that depend on data, oldest first
    unruled: frozenset[int] = frozenset()  # results of which only the file's bounds are known


@dataclass(frozen=True)
class Condition:
    """`left` equals `right`, or is at most that."""

    instruction: int
    left: Size
    right: Size
    is_equality: bool = True


@dataclass(frozen=True, eq=False)
class DynamicInputs:
    """The inputs as the exporter saw them: not empty, and never broadcast along a dynamic dim.

    The runtime may accept more, so no rewrite may rely on this.
    """

    sizes: dict[int, Sizes]  # by position, of each input that the file marks as dynamic
    conditions: tuple[Condition, ...] = ()  # what else the calls ask of them

    def dynamic_dims(self, position: int) -> tuple[int, ...]:
        return tuple(dim for dim, size in enumerate(self.sizes.get(position, ())) if not isinstance(size, int))

    def sharing(self, position: int, dim: int) -> list[tuple[int, int]]:
        """The other (position, dim) whose size is tied to this one."""
        own = symbols(self.sizes[position][dim])
        places = (
            (at, axis) for at, sizes in self.sizes.items() for axis, size in enumerate(sizes) if own & symbols(size)
        )
        return [place for place in places if place != (position, dim)]
