"""A type that a user can reach is a promise, so the planner's own types must stay out of reach."""

import dataclasses
import importlib
import inspect
import typing
from collections.abc import Mapping

import pytest

import snugfit
from snugfit.formats.program import Allocation, Int
from tests.manual.test_public_api import MODULES
from tests.support.builder import Builder, floats
from tests.versions.make_planned import PLANNED

EXPORTED = [getattr(module, name) for module in map(importlib.import_module, MODULES) for name in module.__all__]
# Public without being in an __all__, since results hold them. Adding one is a promise: list it in public_api.txt.
RECORDS = {
    "advice.result": "Floor Way",
    "api.diff": "Total",
    "api.estimate_one": "Pool",
    "api.inspect": "MethodInspection",
    "api.run": "DeviceUse OutputSummary",
    "api.run_stock": "StockRun",
    "api.turns": "SharedPool Turn",
    "dtypes": "DType",
    "footprint.banks": "BankUsage Slot",
    "footprint.causes": "ArenaInspection DelegateBoundary DynamicBound InputFate LiveTensor",
    "footprint.changes": "Change",
    "footprint.cuda": "CudaEstimate",
    "footprint.devices": "DeviceEstimate",
    "footprint.duplicates": "DuplicatedState",
    "footprint.figure": "RamFigure",
    "footprint.holders": "Holder",
    "footprint.limits": "DynamicInput InputBound LimitChange LimitCost Limits",
    "footprint.methods": "ArenaEstimate CallerTensor Certainty MethodEstimate",
    "footprint.operators": "LinkedOperator",
    "footprint.overlaps": "Overlaps",
    "footprint.quantization": "LostQuantization",
    "footprint.scratch_room": "ScratchRoom",
    "footprint.storage_copies": "Allocation Constant Home Storage Tensor TensorInfo View",
    "footprint.timeline": "Block PlannedTensor",
    "footprint.turns": "ArenaPlace",
    "footprint.uncounted": "Uncounted",
    "footprint.weights": "StoredWeights",
    "footprint.xnnpack.results": "DelegateMemory DelegateParts UnreadDelegate WorkspacePeak WorkspaceTensor",
    "formats.quantized_io": "QuantizedTensor",
    "planner.result": "ArenaChange BankFill FastBank MethodMap Region Saving Sizes",
}


def is_ours(kind):
    return isinstance(kind, type) and kind.__module__.partition(".")[0] == "snugfit"


def internal(kinds):
    names = {f"{kind.__module__.removeprefix('snugfit.')}.{kind.__name__}" for kind in kinds if kind not in EXPORTED}
    return names - {f"{module}.{name}" for module, listed in RECORDS.items() for name in listed.split()}


def members(kind):
    bases = filter(is_ours, reversed(kind.__mro__))
    return {name: member for base in bases for name, member in vars(base).items() if name[0] != "_"}


def returned(function):
    """Only the result's annotation is evaluated: those of arguments may name what is imported just for type checks."""
    function = inspect.unwrap(function)
    annotation = function.__annotations__.get("return")
    return eval(annotation, {"torch": importlib.import_module("torch"), **function.__globals__}) if annotation else None


def annotated_types(roots):
    found, pending = set(), list(roots)
    while pending:
        item = pending.pop()
        pending += item if isinstance(item, list) else typing.get_args(item)
        if inspect.isfunction(item):
            pending += [returned(item)] if item.__module__.startswith("snugfit") else []
        elif is_ours(item) and item not in found:
            found.add(item)
            pending += (hint for name, hint in typing.get_type_hints(item).items() if name[0] != "_")
            for member in members(item).values():
                pending.append(
                    next((getattr(member, a) for a in ("fget", "func", "__func__") if hasattr(member, a)), member)
                )
    return found


def held_types(result):
    found, seen, pending = set(), {}, [result]
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, Mapping):
            pending += item.items()
        elif isinstance(item, tuple | list | set | frozenset):
            pending += item
        if is_ours(type(item)):
            found.add(type(item))
            pending += (getattr(item, name) for name in dir(item) if name[0] != "_")
    return found


def test_no_annotation_leads_to_an_internal_type():
    assert internal(annotated_types(EXPORTED)) == set()


@pytest.mark.filterwarnings("ignore:PlannedTensor.storage")
@pytest.mark.parametrize("name", ["cut", "state", "banks"])
def test_no_result_holds_an_internal_type(name, tmp_path):
    old, new, target = (PLANNED / "0.1.0" / f"{name}{suffix}" for suffix in (".pte", ".fit.pte", ".toml"))
    problem = tmp_path / "problem.csv"
    problem.write_text("id,lower,upper,size\na,0,2,16\nb,1,3,16\n")
    results = {
        snugfit.plan: snugfit.plan(old, target=target, smallest=True, max_file_growth="64KiB"),
        snugfit.verify: (snugfit.verify(new, against=old), snugfit.verify(new, against=old.with_stem("plain"))),
        snugfit.estimate: snugfit.estimate(new, target=target, query_gpu=False),
        snugfit.inspect: snugfit.inspect(new, target=target),
        snugfit.diff: snugfit.diff(old, new, target=target),
        snugfit.run: snugfit.run(new),
        snugfit.solve: snugfit.solve(problem),
        snugfit.load_target: snugfit.load_target(target),
    }
    assert set(results) == {item for item in map(snugfit.__getattr__, snugfit.__all__) if inspect.isfunction(item)}
    assert internal(held_types(list(results.values()))) == set()


def test_both_walks_find_a_leak():
    leaky = dataclasses.make_dataclass("Leaky", [("numbers", dict[str, tuple[Int, ...]]), ("_hidden", Allocation)])
    leaky.__module__ = "snugfit"
    expected = {"snugfit.Leaky", "formats.program.Int"}
    assert internal(annotated_types([leaky])) == expected
    assert internal(held_types(leaky({"a": (Int(1),)}, Allocation(1, 0)))) == expected


def branching():
    b = Builder()
    x, flag = b.input([2, 4]), b.input([1], "bool")
    flat = b.view(b.op("relu.out", x), [8])
    return b.build(*b.cond(flag, lambda: [b.op("neg.out", flat)], lambda: [b.constant(floats(8))]))


def test_the_deprecated_storage_is_a_frozen_copy_that_keeps_identities():
    tensors = snugfit.inspect(branching()).methods[0].tensors
    with pytest.warns(DeprecationWarning, match="PlannedTensor.storage") as caught:
        by_storage = {tensor.storage: tensor for tensor in tensors}
        assert [by_storage[tensor.storage] for tensor in tensors] == list(tensors)
        assert snugfit.inspect(branching()).methods[0].tensors[0].storage not in by_storage
    assert {warning.filename for warning in caught} == {__file__}
    for storage, tensor in by_storage.items():
        assert (storage.home.value, storage.mem_id, storage.source_offset) == (1, tensor.mem_id, tensor.offset)
        assert all(view.storage is storage for view in storage.views)
    (relu,) = (storage for storage, tensor in by_storage.items() if tensor.producer == "aten::relu.out")
    assert [view.tensor.sizes for view in relu.views] == [(2, 4), (8,)]
    targets = [target for storage in by_storage for view in storage.views for target in view.targets]
    assert all(target in target.storage.views for target in targets)
    with pytest.raises(dataclasses.FrozenInstanceError):
        relu.size = 0
