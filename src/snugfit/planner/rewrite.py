"""Run the passes over a whole program, one way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from snugfit.cutting.streaming import CutRegion
from snugfit.errors import UnsupportedError
from snugfit.formats.constants import ConstantPool
from snugfit.formats.program import Method, Program
from snugfit.ir.lift import lift
from snugfit.ir.liveness import Liveness
from snugfit.ir.lower import planned_anchor
from snugfit.ir.model import ALIGNMENT, Graph, Storage, View
from snugfit.ops import facts as s
from snugfit.ops.facts import kernel_library
from snugfit.ops.pins import PinnedTensor
from snugfit.ops.sharing import SHARED_MEM_ID, shared_state_bytes
from snugfit.passes.alias import remove_copies
from snugfit.passes.branches import share_branch_results
from snugfit.passes.dead import drop_dead
from snugfit.passes.devices import assign_devices
from snugfit.passes.fills import shrink_fills
from snugfit.passes.fold import Folding, fold_constants
from snugfit.passes.in_place import run_in_place
from snugfit.passes.schedule import reorder
from snugfit.passes.separate import separate_storages
from snugfit.passes.state import update_state_in_place
from snugfit.passes.transfers import drop_repeated_transfers
from snugfit.placement.claims import Claim, Extent, find_claims, graph_usage, unknown_usage
from snugfit.placement.pins import attach_pins
from snugfit.planner.options import Options
from snugfit.planner.result import Saving


@dataclass(frozen=True)
class Cutting:
    regions: Sequence[CutRegion] = ()
    repeated_work: float = 0  # as a share of the program's


Cutter = Callable[[Graph], Cutting]


@dataclass(frozen=True)
class Recipe:
    """The choices that the planner tries in several ways."""

    skip: frozenset[str]
    file_growth: int
    keep_inputs: bool
    offsets_only: bool = False
    alias_slices: bool = True
    alias_joins: bool = True
    whole_chains: bool = True
    cutter: Cutter | None = None


@dataclass
class Rewritten:
    program: Program  # as it was before
    pool: ConstantPool
    shared_bytes: int
    graphs: list[Graph] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)  # method: why
    folding: Folding = field(default_factory=Folding)
    cuttings: dict[str, Cutting] = field(default_factory=dict)
    peak: int = 0  # bytes in use, summed over methods
    savings: dict[str, Saving] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)

    def run(self, name: str, rewrite: Callable[[Graph], int]) -> int:
        instructions = self.instructions()
        changes = sum(map(rewrite, self.graphs))
        if changes:
            self.record(name, instructions)
        return changes

    def fold(self, allowance: int) -> Folding:
        frozen = (method for method in self.program.methods if method.name in self.left_alone)
        needed = {constant for method in frozen for constant in self.pool.used_by(method)}
        return fold_constants(self.graphs, self.pool, allowance, needed)

    def instructions(self) -> int:
        return sum(bool(node.origins) for graph in self.graphs for node in graph.nodes)

    def measure(self) -> int:
        return sum(max(Liveness(graph).load(graph.storages())) for graph in self.graphs)

    def record(self, name: str, instructions_before: int) -> None:
        before, self.peak = self.peak, self.measure()
        old = self.savings.get(name, Saving(name))
        removed = instructions_before - self.instructions()
        self.savings[name] = Saving(name, old.bytes + before - self.peak, old.instructions + removed)


def rewrite(program: Program, pinned: Sequence[PinnedTensor], options: Options, recipe: Recipe) -> Rewritten:
    result = Rewritten(program, ConstantPool(program), shared_state_bytes(program))
    for method in program.methods:
        try:
            result.graphs.append(_lifted(result, method, options, recipe))
        except UnsupportedError as error:
            result.left_alone[method.name] = str(error)
    result.claims = _claims(result, options)
    result.peak = result.measure()
    enabled = {name for name in ("fold", "dead", "state", "alias", "schedule") if not recipe.offsets_only}
    enabled = (enabled | {"in-place"}) - recipe.skip
    in_place = "in-place" in enabled

    # A constant is folded before it can be moved to a device, and what a pin names is not folded.
    for graph in result.graphs:
        attach_pins(graph, pinned, share_branch_results)
    if "dead" in enabled:
        result.run("dead", drop_dead)
    if "fold" in enabled:
        result.run("fold", shrink_fills)
        instructions = result.instructions()
        result.folding = result.fold(recipe.file_growth)
        if result.folding.folded:
            result.record("fold", instructions)
    if not recipe.offsets_only:
        _move_to_devices(result, pinned, options)

    def remove_copies_and_write_backs() -> int:
        updated = result.run("state", update_state_in_place) if "state" in enabled else 0
        alias = partial(remove_copies, in_place=in_place, slices=recipe.alias_slices, joins=recipe.alias_joins)
        return updated + (result.run("alias", alias) if "alias" in enabled else 0)

    if recipe.keep_inputs:
        result.run("keep-inputs", _keep_inputs)
    if recipe.cutter:
        _cut(result, recipe.cutter, enabled)
    remove_copies_and_write_backs()
    if recipe.cutter:
        result.run("cut", separate_storages)
    if "schedule" in enabled and result.run("schedule", partial(reorder, in_place=in_place)):
        remove_copies_and_write_backs()
    result.run("pack", share_branch_results)
    if in_place:
        result.run("in-place", partial(run_in_place, whole_chains=recipe.whole_chains))
    return result


def _lifted(result: Rewritten, method: Method, options: Options, recipe: Recipe) -> Graph:
    target = options.target
    graph = lift(result.program, method, result.pool, shared_bytes=result.shared_bytes, keep_table=recipe.offsets_only)
    graph.kernels = kernel_library(result.program, target.kernels)
    graph.alignment = max([ALIGNMENT, *(bank.alignment for bank in target.banks)])
    graph.keeps_banks = not target.banks
    for output in graph.outputs:
        if isinstance(output, View) and output.targets and output.tensor.allocation and not planned_anchor(output):
            raise UnsupportedError("an output is the result of a cond whose arms leave nothing in an arena")
    if any(view.targets for view in graph.views()):
        Liveness(graph)  # raises if a cond result may be read before it is assigned
    return graph


def _claims(result: Rewritten, options: Options) -> list[Claim]:
    methods = [method for method in result.program.methods if any(method.arena_sizes[1:])]
    if len(methods) < 2:
        return []
    shared = Extent(SHARED_MEM_ID, 0, result.shared_bytes)
    usages = [graph_usage(graph) for graph in result.graphs if any(graph.method.arena_sizes[1:])]
    usages += (unknown_usage(method, shared) for method in methods if method.name in result.left_alone)
    # A target that shares arenas asks for each method's own state to be kept apart.
    return find_claims(usages, join_unnamed=not options.target.share_arenas)


def _move_to_devices(result: Rewritten, pinned: Sequence[PinnedTensor], options: Options) -> None:
    def move(graph: Graph) -> int:
        rules, before = options.target.rules, graph.storages()
        changes = assign_devices(graph, options.device, rules, io_on_device=options.io_on_device)
        if changes and pinned:
            for storage in before:
                storage.pins.clear()
            attach_pins(graph, pinned, share_branch_results)
        if any(node.name in s.TRANSFERS for node in graph.nodes) and (
            dropped := drop_repeated_transfers(graph) + changes
        ):
            return dropped + drop_dead(graph)
        return changes

    # State that methods hold jointly must be on one device in all of them, so it stays put as shared state does.
    claims = (claim for claim in result.claims if claim.name and (claim.at or len(claim.states) > 1))
    joint = [state.key for claim in claims for state in claim.states if isinstance(state.key, Storage)]
    for storage in joint:
        storage.shared = True
    result.run("devices", move)
    for storage in joint:
        storage.shared = False


def _cut(result: Rewritten, cutter: Cutter, enabled: set[str]) -> None:
    """Regions are found while each storage still has one writer, so only the passes that keep it so come first."""

    def cut(graph: Graph) -> int:
        result.cuttings[graph.method.name] = cutter(graph)
        return len(result.cuttings[graph.method.name].regions)

    if "state" in enabled:
        result.run("state", update_state_in_place)
    if "alias" in enabled:
        result.run("alias", partial(remove_copies, in_place=False, slices=False, joins=False))
    if "schedule" in enabled:
        result.run("schedule", partial(reorder, in_place="in-place" in enabled))
    if result.run("cut", cut) and "fold" in enabled:
        instructions = result.instructions()
        if result.fold(0).folded:  # slices of weights
            result.record("cut", instructions)


def _keep_inputs(graph: Graph) -> int:
    inputs = [operand.view for operand in graph.nodes[0].operands]
    # A method may change its own input. Under another name, it was an earlier plan that chose to.
    for node in graph.nodes[1:]:
        for view, role, _ in node.operands:
            surely_writes = role in s.WRITES and not (node.signature.opaque and role == s.MODIFY)
            if surely_writes and view not in inputs and any(map(view.overlaps, inputs)):
                raise UnsupportedError(
                    f"{graph.method.name}: {node.name} writes over an input in a way that cannot be undone; "
                    "plan the file as it was exported"
                )
    for view in inputs:
        view.storage.persistent = True
    return len(graph.inputs)
