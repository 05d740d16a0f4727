"""A method to a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from snugfit.dtypes import BY_NAME
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.constants import Constant, ConstantPool
from snugfit.formats.delegates import arena_padding
from snugfit.ir.model import ALIGNMENT, Arg, Graph, Home, Items, Kind, Node, Scalar, Storage, View
from snugfit.ir.survey import Line, Survey
from snugfit.ir.webs import Step, Touch, Webs, address
from snugfit.ops import facts as s
from snugfit.ops.sharing import SHARED_MEM_ID, arena_size

_SHARED_STATE = "shared state"


def lift(
    program: p.Program, method: p.Method, pool: ConstantPool, *, shared_bytes: int = 0, keep_table: bool = False
) -> Graph:
    """Raise UnsupportedError if the method cannot be understood.

    `shared_bytes` is the size of the state that methods share. With `keep_table`, each value gives one view, so
    that new offsets can be written into the old value table.
    """
    return _Lifter(Survey(program, method), pool, shared_bytes, keep_table).graph()


def _waits_apart(line: Line, step: Step) -> bool:
    """The stock planner does not know that a DMA wait's result is its operand."""
    if line.call.name != s.DMA_WAIT or line.call.guessed or len(step.touches) != 2:
        return False
    awaited, result = step.touches
    return awaited.stop <= result.start or result.stop <= awaited.start


def _lay_on(awaited: View, result: View) -> None:
    host, guest, start = awaited.storage, result.storage, awaited.offset - result.offset
    if host is not guest and host.home is guest.home is Home.ARENA:
        if guest.persistent or start < 0 or start + guest.size > host.size:
            raise UnsupportedError("the result of a DMA wait cannot be laid on its operand")
        host.absorb(guest, start)


class _Lifter:
    """A value without an identity may hold unrelated tensors in turn, so each mention of it is traced apart."""

    def __init__(self, survey: Survey, pool: ConstantPool, shared_bytes: int, keep_table: bool) -> None:
        self._survey, self._pool = survey, pool
        self._shared_bytes = shared_bytes if arena_size(survey.method, SHARED_MEM_ID) else 0
        self._retained = list(range(len(survey.values))) if keep_table else survey.retained()
        self._blocks = {
            line.jumps_to: at
            for at, line in enumerate(survey.lines)
            if line.kind is Kind.MARK and line.jumps_to is not None
        }
        self._whole = survey.unique | set(self._retained)
        self._whole.update(target for pointer in survey.pointers for target in survey.targets(pointer))
        self._spans: dict[Hashable, tuple[int, int, int]] = {}  # mention: mem_id, start, stop
        self._storages: dict[Hashable, Storage] = {}
        self._constants: dict[tuple[Constant, object], Storage] = {}
        self._args: dict[Hashable, Arg] = {}

    def graph(self) -> Graph:
        survey = self._survey
        self._webs = self._trace()
        nodes = [self._node(at, line) for at, line in enumerate(survey.lines)]
        for node, line in zip(nodes, survey.lines, strict=True):
            if line.kind is Kind.JUMP and line.jumps_to is not None:
                node.label = nodes[self._blocks[line.jumps_to]]
        retained = [self._arg(0, index, s.READ) for index in self._retained]
        if self._shared_bytes:
            retained.append(self._shared_state())
        for node in (node for node in nodes if node.name == s.DMA_WAIT and node.signature.rigid):
            _lay_on(node.operands[0].view, node.operands[1].view)
        method = survey.method
        return Graph(
            method,
            nodes,
            retained,
            name=method.name,
            delegates=method.delegates,
            arena_sizes=method.arena_sizes,
            arena_devices={mem_id: method.arena_device(mem_id) for mem_id in method.mem_ids},
            arena_padding=arena_padding(method),
        )

    def _mention(self, line: int, index: int, role: str) -> Hashable:
        index = self._survey.bases.get(index, index)
        return index if index in self._whole else (line, index, role in (s.WRITE, s.SCRATCH))

    def _touch(self, line: int, index: int, role: str) -> Touch | None:
        survey = self._survey
        tensor = survey.values[index]
        if not isinstance(tensor, p.Tensor) or index in survey.pointers:
            return None
        base = survey.tensor(survey.bases[index]) if index in survey.bases else tensor
        if not base.allocation:
            return None
        mem_id, offset = base.allocation.mem_id, base.allocation.offset
        if mem_id not in survey.method.mem_ids or offset + base.nbytes > survey.method.arena_sizes[mem_id]:
            raise UnsupportedError(f"tensor {index} lies outside its arena")
        mention, start = self._mention(line, index, role), address(mem_id, offset)
        self._spans[mention] = (mem_id, offset, offset + base.nbytes)
        return Touch(mention, start, start + min(tensor.nbytes, base.nbytes), role)

    def _trace(self) -> Webs:
        survey = self._survey
        steps = []
        for at, line in enumerate(survey.lines):
            # The ends of a transfer in flight are the tensors that it began with, whatever has taken their bytes since.
            uses = [use for use in line.uses if use[0] < len(line.call.args)]
            step = Step([touch for _, index, role in uses if (touch := self._touch(at, index, role))])
            if _waits_apart(line, step):
                step.touches[1] = step.touches[1]._replace(role=s.WRITE)
            if line.kind is Kind.JUMP and line.jumps_to is not None:
                condition = line.call.args[0]
                step.jumps_to = self._blocks[line.jumps_to]
                step.falls_through = condition in survey.variables or survey.values[condition] != p.Bool(False)
            steps.append(step)

        retained = {index: touch for index in self._retained if (touch := self._touch(0, index, s.READ))}
        lasting = [t for index, t in retained.items() if (v := survey.tensor(index)).name or v.is_initialised]
        if self._shared_bytes:
            self._spans[_SHARED_STATE] = (SHARED_MEM_ID, 0, self._shared_bytes)
            start = address(SHARED_MEM_ID, 0)
            lasting.append(Touch(_SHARED_STATE, start, start + self._shared_bytes, s.READ))
        webs = Webs(steps, lasting)

        sealed: list[Touch] = []
        write_only: list[Touch] = []
        for at, (line, step) in enumerate(zip(survey.lines, steps, strict=True)):
            if line.call.signature.rigid:
                for touch in () if _waits_apart(line, step) else step.touches[1:]:
                    webs.unite(touch.mention, step.touches[0].mention)
                sealed += step.touches
            elif line.call.name == s.COPY_INTO:
                write_only += (t for t in step.touches if t.role == s.WRITE and (at, t.mention) in webs.unread)
            for touch in step.touches:
                if self._shared_bytes and self._spans[touch.mention][0] == SHARED_MEM_ID:
                    webs.unite(touch.mention, _SHARED_STATE)

        self._build_storages(webs)
        for mention in (*webs.state, *(touch.mention for touch in write_only)):
            self._storages[webs.root(mention)].persistent = True
        for touch in (*sealed, *write_only):
            self._storages[webs.root(touch.mention)].sealed = True
        return webs

    def _build_storages(self, webs: Webs) -> None:
        groups = defaultdict(list)
        for mention, span in self._spans.items():
            groups[webs.root(mention)].append(span)
        for root, spans in groups.items():
            mem_id, start = min(spans)[:2]
            if max(spans)[0] != mem_id:
                raise UnsupportedError("an operator that depends on placement has operands in two arenas")
            start -= start % ALIGNMENT  # so that each view stays as well aligned as it was
            size = max(stop for _, _, stop in spans) - start
            device = self._survey.method.arena_device(mem_id)
            self._storages[root] = Storage(Home.ARENA, size, device, mem_id, start)

    def _shared_state(self) -> View:
        """A view that only holds the whole arena in place; it is not written to the value table."""
        storage = self._storages[self._webs.root(_SHARED_STATE)]
        storage.shared = True
        return storage.view(p.Tensor(BY_NAME["uint8"], (0,), (0,)))

    def _node(self, at: int, line: Line) -> Node:
        call = line.call
        # The last slot repeats the result, or the tensor that is changed in place.
        roles = call.signature.roles.replace(s.UNUSED, s.WRITE if s.WRITE in call.signature.roles else s.MODIFY)
        roles = roles.replace(s.ALIAS, roles[:1])
        args = tuple(self._arg(at, index, role) for index, role in zip(call.args, roles, strict=True))
        in_flight = tuple(view for i in call.in_flight if isinstance(view := self._arg(at, i, s.READ), View))
        origins = () if line.origin is None else (line.origin,)
        return Node(line.kind, call.name, call.signature, args, origins, line.delegate, in_flight=in_flight)

    def _arg(self, line: int, index: int, role: str) -> Arg:
        value = self._survey.values[index]
        if isinstance(value, p.Tensor):
            return self._view(line, index, value, role)
        if isinstance(value, p.IndexList):
            members = tuple(None if item < 0 else self._arg(line, item, role) for item in value.items)
            key: Hashable = (index, members)
            return self._args.get(key) or self._args.setdefault(key, Items(type(value), members, index))  # type: ignore[arg-type]
        return self._args.get(index) or self._args.setdefault(
            index, Scalar(value, index, index in self._survey.variables)
        )

    def _view(self, line: int, index: int, tensor: p.Tensor, role: str) -> View:
        survey = self._survey
        planned = tensor.allocation is not None and index not in survey.sources
        root = self._webs.root(self._mention(line, index, role)) if planned else None
        if isinstance(view := self._args.get((index, root)), View):
            return view
        unique = index in survey.unique
        if index in survey.pointers:
            view = Storage(Home.POINTER, 1, tensor.device).view(tensor, 0, index, unique=True)
            view.targets = tuple(self._view(0, i, survey.tensor(i), s.READ) for i in survey.targets(index))
        elif index in survey.bases:
            base = self._view(0, survey.bases[index], survey.tensor(survey.bases[index]), s.READ)
            view = base.storage.view(tensor, base.offset, index, unique=True)
            view.nbytes = min(view.nbytes, base.nbytes)
        elif tensor.allocation:
            storage = self._storages[root]
            view = storage.view(tensor, tensor.allocation.offset - (storage.source_offset or 0), index, unique=unique)
        elif tensor.is_constant and not tensor.is_external:
            constant, offset = self._pool.find(tensor)
            storage = Storage(Home.FILE, constant.data.size, tensor.device, constant=constant)
            view = self._constants.setdefault((constant, tensor.device), storage).view(
                tensor, offset, index, unique=unique
            )
        else:
            home = Home.EXTERNAL if tensor.is_external else Home.CALLER
            storage = Storage(home, tensor.nbytes, tensor.device, persistent=home is Home.CALLER)
            view = storage.view(tensor, 0, index, unique=unique)
        view.redirected = index in survey.sources
        self._args[index, root] = view
        return view
