"""The stages of a rewrite, in order. Each takes a draft that is its own to change, and returns it.

lifted -> simplified -> [ready_to_cut -> cut] -> merged
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from snugfit.cutting.few_rows import compute_only_rows_read
from snugfit.cutting.permissions import Permissions
from snugfit.cutting.streaming import cut_regions
from snugfit.cutting.survey import Cuts
from snugfit.errors import UnsupportedError
from snugfit.formats.constants import ConstantPool
from snugfit.formats.methods import SHARED_MEM_ID, flat_instructions
from snugfit.formats.program import JumpFalse, Method, Program
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.ir.lift import lift
from snugfit.ir.liveness import liveness_of
from snugfit.ir.lower import planned_anchor
from snugfit.ir.merging import copied_parts
from snugfit.ir.model import ALIGNMENT, Graph, View
from snugfit.ops import facts as s
from snugfit.ops.facts import kernel_library
from snugfit.ops.linked import linked_kernels
from snugfit.ops.pins import PinnedTensor
from snugfit.ops.sharing import shared_state_bytes
from snugfit.ops.xnnpack.opening import OpenedCall
from snugfit.passes.alias import remove_copies
from snugfit.passes.branches import share_branch_results
from snugfit.passes.dead import drop_dead
from snugfit.passes.devices import assign_devices
from snugfit.passes.fills import shrink_fills
from snugfit.passes.in_place import run_in_place
from snugfit.passes.overlap import slide_over_operands
from snugfit.passes.schedule import reorder
from snugfit.passes.separate import separate_storages
from snugfit.passes.state import update_state_in_place
from snugfit.passes.transfers import drop_repeated_transfers
from snugfit.passes.transposes import compose_transposes
from snugfit.passes.views import remove_dynamic_copies
from snugfit.placement.claims import Claim, Extent, find_claims, graph_usage, joint_storages, unknown_usage
from snugfit.placement.pins import attach_pins
from snugfit.planner.delegates import openable, with_transient_buffers
from snugfit.planner.draft import Draft
from snugfit.planner.options import Options

# Aliases into part of a storage, which can make it harder to pack.
JOINS, SLICES = "joins", "slices"


@dataclass(frozen=True)
class Recipe:
    """The choices that the planner tries in several ways."""

    skip: frozenset[str]
    file_growth: int
    keep_inputs: bool
    offsets_only: bool = False
    unaliased: frozenset[str] = frozenset()  # JOINS, SLICES or both stay copies
    whole_chains: bool = True
    opens: bool = False  # XNNPACK delegates give way to their units, whose tensors then lie in the arenas
    splits_float16: bool = False  # also where that adds a rounding on a CPU without float16 kernels
    cuts: Mapping[str, Cuts] | None = None  # by method
    overlaps_on: str | None = None  # the kind of core for which results may slide over their operands

    def runs(self, name: str) -> bool:
        return name not in self.skip and (name == "in-place" or not self.offsets_only)


def lifted(program: Program, pinned: Sequence[PinnedTensor], options: Options, recipe: Recipe) -> Draft:
    draft = Draft(program, ConstantPool(program), DelegatePool(program), shared_state_bytes(program))
    draft.shares_arenas = options.target.share_arenas
    kernels = kernel_library(program, options.target.kernels)
    for method in program.methods:
        opened: dict[int, OpenedCall] = {}
        if recipe.runs("delegates"):
            opened, reasons = openable(program, method, options, splits_float16=recipe.splits_float16)
            draft.delegates_kept |= {(method.name, number): why for number, why in reasons.items()}
        try:
            graph = _graph_of(draft, method, options, kernels, recipe, opened if recipe.opens else {})
            graph.delegates = with_transient_buffers(graph, opened, draft.delegates)
            draft.graphs.append(graph)
        except UnsupportedError as error:
            draft.left_alone[method.name] = str(error)
    draft.claims = _claims(draft, options)
    draft.measure()
    for graph in draft.graphs:
        attach_pins(graph, pinned, share_branch_results)
    return draft


def simplified(draft: Draft, recipe: Recipe, pinned: Sequence[PinnedTensor], options: Options) -> Draft:
    """Without needless work, and on its devices. A constant is folded before it can be moved to one."""
    if recipe.runs("dead"):
        draft.run("dead", drop_dead)
    if recipe.runs("fold"):
        draft.run("fold", shrink_fills)
        draft.folding = draft.fold("fold", recipe.file_growth)
    if not recipe.offsets_only:
        _move_to_devices(draft, pinned, options)
    if recipe.keep_inputs:
        draft.run("keep-inputs", _keep_inputs)
    if recipe.runs("alias"):
        may_view = options.new_operators or {s.VIEW, s.SIZE_OF_DIM} <= linked_kernels(draft.program).keys()
        if draft.run("alias", partial(remove_dynamic_copies, may_add_views=may_view)) and recipe.runs("dead"):
            draft.run("alias", drop_dead)
    if recipe.opens and recipe.runs("alias"):
        _remove_whole_copies(draft, recipe)
        draft.run("alias", compose_transposes)
    return draft


def ready_to_cut(draft: Draft, recipe: Recipe, permissions: Permissions) -> Draft:
    """Regions are found while each storage still has one writer, so only the passes that keep it so come first."""
    _remove_whole_copies(draft, recipe)
    draft.run("rows", partial(compute_only_rows_read, permissions=permissions))
    _reorder(draft, recipe)
    return draft


def cut(draft: Draft, recipe: Recipe, permissions: Permissions) -> Draft:
    """The graphs have the nodes that the recipe's cuts count."""

    def in_pieces(graph: Graph) -> int:
        name, cuts = graph.name, recipe.cuts or {}
        if name in cuts:
            draft.regions[name] = cut_regions(graph, cuts[name].choices, permissions)
        return len(draft.regions.get(name, ()))

    if draft.run("cut", in_pieces) and recipe.runs("fold"):
        draft.fold("cut", 0)  # slices of weights
    return draft


def merged(draft: Draft, recipe: Recipe) -> Draft:
    """With tensors laid over each other, and calls in the order that needs least."""
    _remove_copies(draft, recipe)
    if recipe.cuts is not None:
        draft.run("cut", separate_storages)
    # Bands were sized for the order that they have.
    if not any(cuts.has_bands for cuts in (recipe.cuts or {}).values()) and _reorder(draft, recipe):
        _remove_copies(draft, recipe)
    draft.run("pack", share_branch_results)
    if recipe.runs("in-place"):
        draft.run("in-place", partial(run_in_place, whole_chains=recipe.whole_chains))
    if recipe.overlaps_on:
        draft.run("overlap", partial(slide_over_operands, core=recipe.overlaps_on))
    return draft


def _reorder(draft: Draft, recipe: Recipe) -> int:
    return recipe.runs("schedule") and draft.run("schedule", partial(reorder, in_place=recipe.runs("in-place")))


def _remove_whole_copies(draft: Draft, recipe: Recipe) -> None:
    if recipe.runs("state"):
        draft.run("state", update_state_in_place)
    if recipe.runs("alias"):
        draft.run("alias", partial(remove_copies, in_place=False, slices=False, joins=False))


def _remove_copies(draft: Draft, recipe: Recipe) -> None:
    if recipe.runs("state"):
        draft.run("state", update_state_in_place)

    def alias(graph: Graph) -> int:
        before, slices, joins = graph.nodes, SLICES not in recipe.unaliased, JOINS not in recipe.unaliased
        count = remove_copies(graph, in_place=recipe.runs("in-place"), slices=slices, joins=joins)
        for node in set(before).difference(graph.nodes):
            whole, parts = copied_parts(node) or (None, [])
            if whole and any(part.nbytes < whole.nbytes for part, _ in parts):
                draft.partial_aliases |= {JOINS if whole in node.results else SLICES}
        return count

    if recipe.runs("alias"):
        draft.run("alias", alias)


def _graph_of(
    draft: Draft, method: Method, options: Options, kernels: str, recipe: Recipe, opened: Mapping[int, OpenedCall]
) -> Graph:
    target = options.target
    graph = lift(
        draft.program,
        method,
        draft.pool,
        shared_bytes=draft.shared_bytes,
        keep_table=recipe.offsets_only,
        opened=opened,
        follows_sizes=recipe.runs("sizes") and not options.moves_kernels and _is_straight_and_on_host(method),
    )
    graph.kernels = kernels
    graph.alignment = max([ALIGNMENT, *(bank.alignment for bank in target.banks)])
    graph.keeps_banks = not target.banks
    for output in graph.outputs:
        if isinstance(output, View) and output.targets and output.tensor.allocation and not planned_anchor(output):
            raise UnsupportedError("an output is the result of a cond whose arms leave nothing in an arena")
    if any(view.targets for view in graph.views()):
        liveness_of(graph)  # raises if a cond result may be read before it is assigned
    return graph


def _is_straight_and_on_host(method: Method) -> bool:
    """Only then can a rewrite of dynamic tensors be proved."""
    return not method.arena_devices and not any(isinstance(each, JumpFalse) for each in flat_instructions(method))


def _claims(draft: Draft, options: Options) -> list[Claim]:
    methods = [method for method in draft.program.methods if any(method.arena_sizes[1:])]
    if len(methods) < 2:
        return []
    shared = Extent(SHARED_MEM_ID, 0, draft.shared_bytes)
    usages = [graph_usage(graph) for graph in draft.graphs if any(graph.arena_sizes[1:])]
    usages += (unknown_usage(method, shared) for method in methods if method.name in draft.left_alone)
    # A target that shares arenas asks for each method's own state to be kept apart.
    return find_claims(usages, join_unnamed=not options.target.share_arenas)


def _move_to_devices(draft: Draft, pinned: Sequence[PinnedTensor], options: Options) -> None:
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
    joint = joint_storages(draft.claims)
    for storage in joint:
        storage.shared = True
    draft.run("devices", move)
    for storage in joint:
        storage.shared = False


def _keep_inputs(graph: Graph) -> int:
    inputs = [operand.view for operand in graph.nodes[0].operands]
    # A method may change its own input. Under another name, it was an earlier plan that chose to.
    for node in graph.nodes[1:]:
        for view, role, _ in node.operands:
            surely_writes = role in s.WRITES and not (node.signature.opaque and role == s.MODIFY)
            if surely_writes and view not in inputs and any(map(view.overlaps, inputs)):
                raise UnsupportedError(
                    f"{graph.name}: {node.name} writes over an input in a way that cannot be undone; "
                    "plan the file as it was exported"
                )
    for view in inputs:
        view.storage.persistent = True
    return len(graph.inputs)
