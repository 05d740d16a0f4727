"""Graphs written as short schedules, and naive judges of them that go byte by byte.

    input a:8; b = neg a; c = cat a b; c[0:4] = flip b[4:8]; output c

Tensors are rows of float32; `a:8` declares one, and `a[2:4]` is another view of its storage.
"""

import re
from itertools import combinations

from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.ir.model import Graph, Items, Kind, Node, fresh, kernel, literal, mark
from snugfit.ops import facts as s
from snugfit.ops.facts import Signature

_COPIES = ("aten::clone.out", "aten::cat.out", "aten::slice_copy.Tensor_out", s.COPY_INTO)


class Schedule:
    def __init__(self, text):
        self.views, self._labels = {}, {}
        nodes = [self._node(*line.split()) for line in text.split(";")]
        self.graph = Graph([node for node in nodes if node], [])

    def __getitem__(self, name):
        return self._view(name).storage

    def names(self):
        """Of the calls that are left."""
        return " ".join(re.split("[:._]+", node.name)[1] for node in self.graph.nodes if node.is_call)

    def _view(self, word, length=None):
        name, declared, start, stop = re.fullmatch(r"(\w+)(?::(\d+))?(?:\[(\d+):(\d+)\])?", word).groups()
        if name not in self.views:
            self.views[name] = fresh(p.Tensor(BY_NAME["float32"], (int(declared or length),), (0,)))
        return self.views[name].part((int(stop) - int(start),), 4 * int(start)) if stop else self.views[name]

    def _node(self, first, *words):
        if first in ("input", "output"):
            name, role = ("entry", s.WRITE) if first == "input" else ("exit", s.READ)
            return mark(name, role, tuple(map(self._view, words)))
        if first == "state":
            self._view(words[0]).storage.persistent = True
            return None
        if first == "label":
            return self._labels.setdefault(words[0], mark("block"))
        if first in ("jump", "branch"):  # always, or maybe; a label must follow
            label = self._labels.setdefault(words[0], mark("block"))
            return Node(Kind.JUMP, "jump", Signature(s.READ, ordered=True), (literal(first == "branch"),), label=label)
        return self._call(first, words[1], words[2:])

    def _call(self, target, operator, words):
        reads = [self._view(word) for word in words if not word.isdigit()]
        numbers = [int(word) for word in words if word.isdigit()]
        lengths = [view.tensor.sizes[0] for view in reads]
        length = numbers[1] - numbers[0] if numbers else sum(lengths) if operator == "cat" else lengths[0]
        result = self._view(target, length)
        if operator in ("opaque", "modify"):
            roles = s.READ * len(reads) + (s.WRITE if operator == "opaque" else s.MODIFY)
            return Node(Kind.KERNEL, f"my::{operator}", Signature(roles, ordered=True, opaque=True), (*reads, result))
        if operator == "assign":
            return Node(Kind.KERNEL, s.COPY_INTO, Signature("orra"), (result, *reads, literal(False), result))
        if operator == "cat":
            return kernel("aten::cat.out", Items(p.TensorList, tuple(reads)), literal(0), result)
        if operator == "slice":
            return kernel("aten::slice_copy.Tensor_out", *reads, *map(literal, (0, *numbers, 1)), result)
        others = {"add": [1], "flip": [(0,)], "clone": [None]}.get(operator, [])
        return kernel(f"aten::{operator}.out", *reads, *map(literal, others), result)


def random_text(rng, *, overwriting):
    """With `overwriting`, results also go into parts of older tensors."""
    lengths, lines = {"a": 8, "b": 4, "s": 4}, ["input a:8 b:4", "state s:4"]
    for number in range(rng.randint(2, 24)):
        x, y, name = rng.choice(list(lengths)[-4:]), rng.choice(list(lengths)), f"t{number}"
        alike = rng.choice([other for other in lengths if lengths[other] == lengths[x]])
        start = rng.randrange(lengths[x])
        stop = rng.choice([lengths[x], rng.randint(start + 1, lengths[x])])
        choices = [(f"{name} = {operator} {x}", lengths[x]) for operator in ("neg", "neg", "flip", "clone", "clone")]
        choices += [(f"{name} = {operator} {x} {alike}", lengths[x]) for operator in ("add", "add", "opaque")]
        choices.append((f"{name} = slice {x} {start} {stop}", stop - start))
        if lengths[x] + lengths[y] <= 32:
            choices += [(f"{name} = cat {x} {y}", lengths[x] + lengths[y])] * 2
        if lengths[x] == 4 and x != "s":
            choices += [(f"s = assign {x}", None)] * 2
        if overwriting and x != y and stop - start <= lengths[y]:
            choices += [(f"{x}[{start}:{stop}] = {op} {y}[0:{stop - start}]", None) for op in ("neg", "modify")]
        line, length = rng.choice(choices)
        lines.append(line)
        lengths |= {name: length} if length else {}
    outputs = rng.sample([name for name in lengths if name != "s"], 2)
    return "; ".join([*lines, f"output {' '.join(outputs)}"])


def _bytes(view):
    return [(view.storage, offset) for offset in range(view.offset, view.stop)]


def _touched(node, roles):
    return {byte for view, role, _ in node.operands if role in roles for byte in _bytes(view)}


def needed_after(graph):
    """For each node: the bytes that something may read later, with no write between."""
    nodes = graph.nodes
    state = {(storage, at) for storage in graph.storages() if storage.persistent for at in range(storage.size)}
    before, after = [set() for _ in nodes] + [state], [set() for _ in nodes]
    for _ in range(2 + sum(bool(node.label) for node in nodes)):
        for time, node in reversed(list(enumerate(nodes))):
            if not node.label or node.args[0].value.value:
                after[time] |= before[time + 1]
            if node.label:
                after[time] |= before[nodes.index(node.label)]
            before[time] = after[time] - _touched(node, s.WRITE) | _touched(node, s.READS)
    return after


def check_liveness(graph, live):
    """Every byte is claimed exactly once at each node that touches it or must keep it, and at no other."""
    for time, (node, needed) in enumerate(zip(graph.nodes, needed_after(graph), strict=True)):
        claimed = [
            (storage, offset)
            for storage in graph.storages()
            for lower, upper, start, stop in live.spans(storage)
            if lower <= time < upper
            for offset in range(start, stop)
        ]
        state = {(storage, at) for storage in graph.storages() if storage.persistent for at in range(storage.size)}
        expected = needed | state | _touched(node, s.READS + s.WRITES)
        assert len(set(claimed)) == len(claimed) == live.load(graph.storages())[time]
        # What the block before it had to keep reaches one node into the next.
        assert set(claimed) >= expected if node.name == "block" else set(claimed) == expected
        for view, role, _ in node.operands:
            if role in s.WRITES:
                assert live.is_live_after(time, view.storage, view.offset, view.stop) == bool(needed & {*_bytes(view)})


def meaning(graph):
    """What each byte of the outputs is made of, over three calls. Fails on operands that overlap unsafely."""
    memory, outputs = {}, []
    for call in range(3):
        memory = {byte: term for byte, term in memory.items() if byte[0].persistent}
        for node in graph.nodes:
            _check_overlaps(node)
            reads = [view for view, role, _ in node.operands if role in s.READS]
            terms = [memory[byte] if byte in memory else _initial(byte) for view in reads for byte in _bytes(view)]
            written = [byte for view, role, _ in node.operands if role in s.WRITES for byte in _bytes(view)]
            if node.name in _COPIES:
                skipped = 4 * node.plain_args()[2] if "slice" in node.name else 0
                memory.update(zip(written, terms[skipped:], strict=False))
            else:
                whole = hash((node.name, call, *terms))
                memory.update((byte, hash((whole, at))) for at, byte in enumerate(written))
        outputs.append(terms)
        # The caller may write its inputs and outputs.
        assert not any(view.storage.persistent for view in (*graph.inputs, *graph.outputs))
    return outputs


def _initial(byte):
    assert byte[0].persistent, "a read of bytes that nothing wrote"
    return byte[1]


def _check_overlaps(node):
    for a, b in combinations(node.operands, 2):
        assert 0 <= a.view.offset <= a.view.stop <= a.view.storage.size
        if a.view is b.view or not a.view.overlaps(b.view):
            continue
        assert not node.signature.opaque and node.kind is not Kind.MARK
        if s.WRITE in (a.role, b.role):
            assert a.position in node.signature.in_place and _bytes(a.view) == _bytes(b.view)
