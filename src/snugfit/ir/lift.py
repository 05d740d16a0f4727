"""A method to a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cache

from snugfit.dtypes import BY_NAME
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.constants import Constant, ConstantPool
from snugfit.formats.delegates import arena_padding
from snugfit.ir.model import ALIGNMENT, Arg, Graph, Home, Items, Kind, Node, Scalar, Storage, View
from snugfit.ir.survey import Line, Survey
from snugfit.ir.tracing import ARENA_STRIDE, SHARED_STATE, Trace
from snugfit.ir.units import expand
from snugfit.ir.webs import Mention
from snugfit.ops import facts as s
from snugfit.ops.xnnpack.opening import OpenedCall
from snugfit.shapes.infer import infer_shapes
from snugfit.shapes.result import Shapes

_LISTS = (p.IntList, p.TensorList, p.OptionalTensorList)


def lift(
    program: p.Program,
    method: p.Method,
    pool: ConstantPool,
    *,
    shared_bytes: int = 0,
    keep_table: bool = False,
    opened: Mapping[int, OpenedCall] | None = None,
    follows_sizes: bool = False,
) -> Graph:
    """Raise UnsupportedError if the method cannot be understood.

    `shared_bytes` is the size of the state that methods share. With `keep_table`, each value gives one view, so
    that new offsets can be written into the old value table. The delegate calls in `opened`, by instruction,
    give way to their units. With `follows_sizes`, dynamic views get their `shape`.
    """
    survey = Survey(program, method, opened or ())
    if survey.obstacle:
        raise UnsupportedError(survey.obstacle)
    retained = range(len(method.values)) if keep_table else survey.retained()
    lifter = _Lifter(survey, Trace(survey, retained, shared_bytes), pool)
    graph = Graph(
        lifter.nodes(),
        lifter.retained(retained),
        name=method.name,
        delegates=method.delegates,
        arena_sizes=method.arena_sizes,
        arena_devices={mem_id: method.arena_device(mem_id) for mem_id in method.mem_ids},
        arena_padding=arena_padding(method),
    )
    for node in graph.nodes:
        if node.name == s.DMA_WAIT and node.signature.rigid:
            _lay_on(node.operands[0].view, node.operands[1].view)
    dynamic = [view for view in graph.views() if not view.tensor.is_static] if follows_sizes else []
    shapes = infer_shapes(program, method) if dynamic else Shapes({}, {})
    for view in dynamic:
        view.shape = None if view.origin is None else shapes.tensors.get(view.origin)
    if opened:
        expand(graph, opened, shapes)
    return graph


def _lay_on(awaited: View, result: View) -> None:
    host, guest, start = awaited.storage, result.storage, awaited.offset - result.offset
    if host is not guest and host.home is guest.home is Home.ARENA:
        if guest.persistent or start < 0 or start + guest.size > host.size:
            raise UnsupportedError("the result of a DMA wait cannot be laid on its operand")
        host.absorb(guest, start)


def _storages(trace: Trace, method: p.Method) -> dict[Mention, Storage]:
    """One for each web, under each of its mentions."""
    roots = {mention: trace.webs.root(mention) for mention in trace.extents}
    extents: dict[Mention, tuple[int, int]] = {}
    for mention, extent in trace.extents.items():
        if (known := extents.setdefault(roots[mention], extent)) != extent:
            if known[0] // ARENA_STRIDE != extent[0] // ARENA_STRIDE:
                raise UnsupportedError("an operator that depends on placement has operands in two arenas")
            extents[roots[mention]] = (min(known[0], extent[0]), max(known[1], extent[1]))
    devices, storages = {mem_id: method.arena_device(mem_id) for mem_id in method.mem_ids}, {}
    for root, (start, stop) in extents.items():
        start -= start % ALIGNMENT  # so that each view stays as well aligned as it was
        mem_id, offset = divmod(start, ARENA_STRIDE)
        storages[root] = Storage(Home.ARENA, stop - start, devices[mem_id], mem_id, offset)
    for mention, _, _ in trace.state:
        storages[roots[mention]].persistent = True
    for mention, _, _ in trace.sealed:
        storages[roots[mention]].sealed = True
    return {mention: storages[root] for mention, root in roots.items()}


@cache
def _mention_roles(roles: str) -> str:
    """The last slot repeats the result, or the tensor that is changed in place."""
    roles = roles.replace(s.UNUSED, s.WRITE if s.WRITE in roles else s.MODIFY)
    return roles.replace(s.ALIAS, roles[:1])


class _Lifter:
    def __init__(self, survey: Survey, trace: Trace, pool: ConstantPool) -> None:
        self._survey, self._trace, self._pool = survey, trace, pool
        self._storages = _storages(trace, survey.method)
        self._constants: dict[tuple[Constant, object], Storage] = {}
        self._fixed: dict[int, Arg] = {}  # values that are the same at every mention
        self._args: dict[Hashable, Arg] = {}  # the others

    def nodes(self) -> list[Node]:
        survey = self._survey
        nodes = [self._node(at, line) for at, line in enumerate(survey.lines)]
        for node, line in zip(nodes, survey.lines, strict=True):
            if line.jumps_to is not None and line.kind is Kind.JUMP:
                node.label = nodes[survey.blocks[line.jumps_to]]
        return nodes

    def retained(self, indices: Iterable[int]) -> list[Arg]:
        retained = [self._arg(0, index, s.READ) for index in indices]
        if self._trace.shares_state:
            # A view that only holds the whole arena in place; it is not written to the value table.
            storage = self._storages[SHARED_STATE]
            storage.shared = True
            retained.append(storage.view(p.Tensor(BY_NAME["uint8"], (0,), (0,))))
        return retained

    def _node(self, at: int, line: Line) -> Node:
        call, fixed = line.call, self._fixed
        roles = _mention_roles(call.signature.roles)
        args = [fixed.get(index) or self._arg(at, index, role) for index, role in zip(call.args, roles, strict=True)]
        ends = [self._arg(at, index, s.READ) for index in call.in_flight] if call.in_flight else ()
        in_flight = tuple(end for end in ends if isinstance(end, View)) if ends else ()
        origins = () if line.origin is None else (line.origin,)
        return Node(line.kind, call.name, call.signature, tuple(args), origins, line.delegate, in_flight=in_flight)

    def _arg(self, line: int, index: int, role: str) -> Arg:
        if arg := self._fixed.get(index):
            return arg
        value = self._survey.values[index]
        if isinstance(value, p.Tensor):
            return self._view(line, index, role)
        if not isinstance(value, _LISTS):
            arg = self._fixed[index] = Scalar(value, index, index in self._survey.variables)
            return arg
        members = tuple([None if item < 0 else self._arg(line, item, role) for item in value.items])
        known, key = (self._fixed, index) if isinstance(value, p.IntList) else (self._args, (index, members))
        return known.setdefault(key, Items(type(value), members, index))  # type: ignore[arg-type]

    def _view(self, line: int, index: int, role: str) -> View:
        survey, tensor = self._survey, self._survey.tensors[index]
        planned = tensor.allocation is not None and index not in survey.sources
        storage = self._storages[self._trace.mention(line, index, role)] if planned else None
        if isinstance(view := self._args.get((index, storage)), View):
            return view
        unique = index in survey.unique
        if storage and tensor.allocation:
            view = storage.view(tensor, tensor.allocation.offset - (storage.source_offset or 0), index, unique=unique)
        elif index in survey.pointers:
            view = Storage(Home.POINTER, 1, tensor.device).view(tensor, 0, index, unique=True)
            view.targets = tuple(self._view(0, target, s.READ) for target in survey.targets(index))
        elif index in survey.bases:
            base = self._view(0, survey.bases[index], s.READ)
            view = base.storage.view(tensor, base.offset, index, unique=True)
            view.nbytes = min(view.nbytes, base.nbytes)
        elif tensor.is_constant and not tensor.is_external:
            constant, offset = self._pool.find(tensor)
            if (key := (constant, tensor.device)) not in self._constants:
                self._constants[key] = Storage(Home.FILE, constant.data.size, tensor.device, constant=constant)
            view = self._constants[key].view(tensor, offset, index, unique=unique)
        else:
            home = Home.EXTERNAL if tensor.is_external else Home.CALLER
            own = Storage(home, tensor.nbytes, tensor.device, persistent=home is Home.CALLER)
            view = own.view(tensor, 0, index, unique=unique)
        view.redirected = index in survey.sources
        self._args[index, storage] = view
        return view
