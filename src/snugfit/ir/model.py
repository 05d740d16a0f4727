"""The graph: nodes in running order, whose tensors are views of storages.

    storage  [................................]   the solver places this
    views    [------- a -------][--- b ---]       a tensor is (storage, offset, shape, dim order)
             [------------ cat(a, b) -----]

A read sees whatever last wrote its bytes, through whichever view.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from snugfit.device import CPU, Device
from snugfit.formats import program as p
from snugfit.formats.constants import Constant
from snugfit.ops import facts as s
from snugfit.ops.facts import Signature
from snugfit.ops.table import SIGNATURES
from snugfit.ops.xnnpack.unit import Unit
from snugfit.symbolic import Size
from snugfit.target import KNOWN_LIBRARIES, Pin

ALIGNMENT = 16

T = TypeVar("T")


class Home(enum.Enum):
    ARENA = enum.auto()
    FILE = enum.auto()  # a constant in the .pte
    EXTERNAL = enum.auto()  # a constant in a .ptd
    CALLER = enum.auto()  # unplanned
    POINTER = enum.auto()  # no bytes of its own: it becomes one of `View.targets` at run time


@dataclass(eq=False, slots=True)
class Storage:
    home: Home
    size: int
    device: Device = CPU
    mem_id: int = 0  # the arena that it came from; 0 is any on its device
    source_offset: int | None = None  # and where in it
    constant: Constant | None = None
    views: list[View] = field(default_factory=list)
    persistent: bool = False  # its bytes matter after the call: state, or an input that is kept
    shared: bool = False  # state that other methods expect at this very place
    sealed: bool = False  # never merged with another storage
    pins: list[tuple[Pin, View]] = field(default_factory=list)
    hint: int | None = None  # an offset at which it is known to pack well

    def view(self, tensor: p.Tensor, offset: int = 0, origin: int | None = None, *, unique: bool = False) -> View:
        self.views.append(View(self, offset, tensor, tensor.nbytes, origin, unique))
        return self.views[-1]

    def absorb(self, other: Storage, offset: int) -> None:
        for view in other.views:
            view.storage, view.offset = self, view.offset + offset
        self.views += other.views
        other.views = []


@dataclass(eq=False, slots=True)
class View:
    storage: Storage
    offset: int
    tensor: p.Tensor  # its description; where it lies is decided by the storage
    nbytes: int
    origin: int | None = None  # its number in the original value table
    unique: bool = False  # the runtime gives this value an identity, so it keeps an entry of its own
    redirected: bool = False  # an instruction sets its data pointer
    targets: tuple[View, ...] = ()
    shape: tuple[Size, ...] | None = None  # of a dynamic tensor, if it is known

    @property
    def sizes(self) -> tuple[Size, ...] | None:
        """At run time."""
        return self.tensor.sizes if self.tensor.dynamism == p.STATIC else self.shape

    @property
    def stop(self) -> int:
        return self.offset + self.nbytes

    @property
    def is_plain(self) -> bool:
        """Nothing but its bytes changes at run time."""
        return self.tensor.dynamism == p.STATIC and not self.redirected

    def overlaps(self, other: View) -> bool:
        return self.storage is other.storage and max(self.offset, other.offset) < min(self.stop, other.stop)

    def part(self, sizes: tuple[int, ...], offset: int = 0) -> View:
        """A new view of the same storage, `offset` bytes into this one."""
        return self.storage.view(described(self.tensor, sizes), self.offset + offset)


def described(like: p.Tensor, sizes: tuple[int, ...]) -> p.Tensor:
    """An anonymous static tensor with the element type, device and, at equal rank, dim order of `like`."""
    order = like.dim_order if len(sizes) == len(like.sizes) else tuple(range(len(sizes)))
    tensor = p.Tensor(like.dtype, sizes, order)
    return on_device(tensor, like.device) if like.info else tensor


def on_device(tensor: p.Tensor, device: Device) -> p.Tensor:
    if tensor.device == device:
        return tensor
    info = replace(tensor.info or p.TensorInfo(), device=device)
    return replace(tensor, info=None if info == p.TensorInfo() else info)


@dataclass(eq=False, slots=True)
class Scalar:
    """A value that is neither a tensor nor a list of other values. Only a `variable` one can change."""

    value: p.Null | p.Literal | Unit
    origin: int | None = None
    variable: bool = False


@dataclass(eq=False, slots=True)
class Items:
    kind: type[p.IndexList]
    members: tuple[View | Scalar | None, ...]
    origin: int | None = None


Arg = View | Scalar | Items


class Kind(enum.Enum):
    KERNEL = enum.auto()
    DELEGATE = enum.auto()
    MOVE = enum.auto()
    JUMP = enum.auto()
    FREE = enum.auto()
    MARK = enum.auto()  # no instruction: the entry, the exit, the start of a block, or a tensor's start of life


_KERNEL, _FREE = Kind.KERNEL, Kind.FREE  # looking up a member is slow
_SETS = s.WRITES + s.ALIAS


class Operand(NamedTuple):
    view: View
    role: str
    position: int


@dataclass(eq=False, slots=True)
class Node:
    kind: Kind
    name: str
    signature: Signature
    args: tuple[Arg, ...]
    origins: tuple[int, ...] = ()  # the original instructions that it does the work of
    delegate: int = 0
    label: Node | None = None  # where a jump goes
    in_flight: tuple[View, ...] = ()
    kept: bool = False  # a pin names it or its tensor, so it is not removed or cut
    operands: list[Operand] = field(init=False)
    results: list[View] = field(init=False)  # the operands that it writes whole
    variables: list[tuple[Scalar | View, bool]] = field(init=False)  # scalars, shapes and pointers; is it set?

    def __post_init__(self) -> None:
        self.rebind(self.args)

    def rebind(self, args: tuple[Arg, ...]) -> None:
        self.args, self.operands, self.results, self.variables = args, [], [], []
        for position, (arg, role) in enumerate(zip(args, self.signature.roles, strict=True)):
            if role == s.UNUSED or (role == s.ALIAS and arg is args[0]):
                continue
            for member in arg.members if isinstance(arg, Items) else (arg,):
                if isinstance(member, View):
                    is_constant = role == s.MODIFY and member.storage.home in (Home.FILE, Home.EXTERNAL)
                    self.operands.append(Operand(member, s.READ if is_constant else role, position))
                    if role == s.WRITE:
                        self.results.append(member)
                    if not member.is_plain or self.kind is _FREE:
                        self.variables.append((member, role in _SETS))
                elif member and member.variable:
                    self.variables.append((member, role in _SETS and member is arg))
        for view in self.in_flight:
            self.operands.append(Operand(view, s.READ, len(args)))

    @property
    def unit(self) -> Unit | None:
        """What it runs, if it came from inside a delegate."""
        given = self.args[-3] if len(self.args) > 3 else None
        return given.value if isinstance(given, Scalar) and isinstance(given.value, Unit) else None

    @property
    def is_call(self) -> bool:
        return self.kind is _KERNEL or self.kind is Kind.DELEGATE

    @property
    def is_rewritable(self) -> bool:
        """A known kernel whose arguments are all fixed before the run."""
        return self.kind is _KERNEL and not (self.signature.ordered or self.kept or self.variables)

    @property
    def has_known_sizes(self) -> bool:
        """A known kernel whose operands may be dynamic, but are no results of a branch, and have known sizes."""
        if self.kind is not _KERNEL or self.signature.ordered or self.kept:
            return False
        return all(view.sizes is not None and not view.targets for view, _, _ in self.operands)

    @property
    def reads_variable(self) -> bool:
        """Is one of its numbers worked out at run time?"""
        return any(isinstance(variable, Scalar) for variable, _ in self.variables)

    def plain_args(self) -> list[Any]:
        """The arguments as operator rules take them: tensor descriptions, numbers, tuples and None."""
        return [_plain(arg) for arg in self.args]


def leaves(arg: Arg) -> tuple[View | Scalar, ...]:
    return tuple(filter(None, arg.members)) if isinstance(arg, Items) else (arg,)


def is_variable(arg: Arg) -> bool:
    return isinstance(arg, Scalar) and arg.variable


def _plain(arg: Arg | None) -> Any:
    if isinstance(arg, View):
        return arg.tensor
    if isinstance(arg, Items):
        return tuple(map(_plain, arg.members))
    if arg and isinstance(arg.value, Unit):
        return arg.value
    return getattr(arg.value, "value", None) if arg else None


def literal(value: bool | int | float | tuple[int, ...] | Unit | None) -> Scalar | Items:
    if isinstance(value, Unit):
        return Scalar(value)
    if isinstance(value, tuple):
        return Items(p.IntList, tuple(Scalar(p.Int(item)) for item in value))
    if isinstance(value, bool):
        return Scalar(p.Bool(value))
    if isinstance(value, int):
        return Scalar(p.Int(value))
    return Scalar(p.Null() if value is None else p.Double(value))


def kernel(name: str, *args: Arg, origins: tuple[int, ...] = ()) -> Node:
    """A call to a known operator with one result, which comes last in `args`."""
    signature = SIGNATURES[name]
    return Node(Kind.KERNEL, name, signature, args + args[-1:] * (signature.roles[-1] == s.UNUSED), origins)


def mark(name: str, role: str = "", args: tuple[Arg, ...] = ()) -> Node:
    return Node(Kind.MARK, name, Signature(role * len(args), ordered=True, aligned=True), args)


class _Cache:
    """Analyses, and a note of what the graph was like when they were made."""

    def __init__(self, graph: Graph) -> None:
        self.results: dict[object, Any] = {}
        self._nodes, self._retained = list(graph.nodes), list(graph.retained)
        views = dict.fromkeys(graph.views())
        self._views = [*views, *(target for view in views if view.targets for target in view.targets)]
        self._storages = list({view.storage: None for view in self._views})
        self._state = self._read()

    def holds_for(self, graph: Graph) -> bool:
        return self._nodes == graph.nodes and self._retained == graph.retained and self._state == self._read()

    def _read(self) -> list[object]:
        return [
            [(node.args, node.operands, node.label) for node in self._nodes],
            [(view.storage, view.offset, view.nbytes, view.targets) for view in self._views],
            [(storage.home, storage.size, storage.persistent) for storage in self._storages],
        ]


@dataclass(eq=False)
class Graph:
    """The first node writes the inputs and the last reads the outputs.

    Passes edit nodes, views and storages freely. They need not say so: `analysis` notices.
    """

    nodes: list[Node]
    retained: list[Arg]  # values that stay in the table though no node may use them
    name: str = "forward"
    delegates: tuple[p.Delegate, ...] = ()  # by `Node.delegate`
    opened: frozenset[int] = frozenset()  # those of them whose units have taken their place
    arena_sizes: tuple[int, ...] = (0,)  # as they were, by mem_id; entry 0 is unused
    arena_devices: dict[int, Device] = field(default_factory=dict)  # of every arena, by mem_id
    arena_padding: int = 0  # spare bytes that each arena needs at its end
    kernels: str = "stock"  # the library that runs it
    alignment: int = ALIGNMENT
    keeps_banks: bool = True  # each storage stays in the arena that it came from
    _cache: _Cache | None = field(default=None, init=False, repr=False)

    def analysis(self, analyse: Callable[[Graph], T]) -> T:
        """`analyse(self)`, cached for as long as the same nodes, in the same order, touch the same bytes.

        That takes a look at the whole graph, so a loop should ask once, beforehand.
        """
        if not (self._cache and self._cache.holds_for(self)):
            self._cache = _Cache(self)
        if analyse not in self._cache.results:
            self._cache.results[analyse] = analyse(self)
        result: T = self._cache.results[analyse]
        return result

    @property
    def inputs(self) -> tuple[Arg, ...]:
        return self.nodes[0].args

    @property
    def outputs(self) -> tuple[Arg, ...]:
        return self.nodes[-1].args

    @property
    def has_jumps(self) -> bool:
        return any(node.kind is Kind.JUMP for node in self.nodes)

    def allows_unaligned(self, device: Device) -> bool:
        """May an operand of a stock kernel on this device start at any multiple of its element's size?"""
        return device.is_cpu and self.kernels in KNOWN_LIBRARIES and self.alignment <= ALIGNMENT

    def views(self) -> list[View]:
        """Every view in use, with repeats."""
        retained = [member for arg in self.retained for member in leaves(arg) if isinstance(member, View)]
        return retained + [operand.view for node in self.nodes for operand in node.operands]

    def storages(self, home: Home = Home.ARENA) -> list[Storage]:
        return list({view.storage: None for view in self.views() if view.storage.home is home})

    def remove(self, dead: set[Node]) -> None:
        self.nodes = [node for node in self.nodes if node not in dead]

    def exposed(self) -> set[Storage]:
        """Storages that something other than a known kernel on the host gets to see."""
        found = {view.storage for arg in self.retained for view in leaves(arg) if isinstance(view, View)}
        for node in self.nodes:
            if node.kind is not _KERNEL or node.signature.opaque or node.name in s.TRANSFERS:
                found.update(
                    view.storage for operand in node.operands for view in (operand.view, *operand.view.targets)
                )
        return found


def substitute(arg: Arg, swap: Callable[[View], View]) -> Arg:
    """`arg` with each of its views swapped; the same object if none changes."""
    if isinstance(arg, View):
        return swap(arg)
    if isinstance(arg, Items):
        members = tuple([swap(member) if isinstance(member, View) else member for member in arg.members])
        return arg if members == arg.members else Items(arg.kind, members, arg.origin)
    return arg


def fresh(tensor: p.Tensor, mem_id: int = 0) -> View:
    """A new tensor in a storage of its own."""
    storage = Storage(Home.ARENA, tensor.nbytes, tensor.device, mem_id)
    return storage.view(tensor, unique=not tensor.is_static)
