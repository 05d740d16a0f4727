"""The export plug-in on one method."""

import copy
import importlib.metadata
import subprocess
import sys

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.backend.test.device_util import DeviceAwarePartitioner
from executorch.exir.memory_planning import Verifier
from executorch.exir.passes import MemoryPlanningPass

import snugfit
from snugfit import Bank, DeviceRule, DoesNotFitError, InputError, Pin, Target, UnsupportedError
from snugfit.export import Planner, pin
from tests.support.export import Function
from tests.support.programs import method_of
from tests.support.stock import bits, run_stock
from tests.targets.boards import assert_pins_hold, assert_within_banks, calls_in, plans_of, span_of
from tests.targets.exporting import arenas, exported, lowered, nodes, squares

CALLS = [squares(seed) for seed in range(3)]
BANKS = (Bank("tcm", 1024, reserved=[(0, 64)]), Bank("sram", 2048, alignment=64), Bank("ddr"))
INPUTS_AND_OUTPUTS = {"alloc_graph_input": False, "alloc_graph_output": False}


def layers(self, x):
    wide = torch.cat([x.sin(), x.cos(), x @ self.weight.view(8, 8)])
    self.total.add_(wide.view(3, 8, 8).amax(0))
    values, _ = wide.tanh().max(0)
    return (self.total.exp() * values)[:4].sigmoid(), x * self.scale


@pytest.fixture(scope="module")
def edge():
    buffers = {"weight": torch.linspace(-1, 1, 64), "scale": torch.arange(8.0), "total": torch.zeros(8, 8)}
    return lowered(Function(layers, **buffers), CALLS[0])


@pytest.fixture(scope="module")
def stock(edge):
    return exported(edge, emit_mutable_buffer_names=True)


def same_as_stock(file, stock, target=None):
    assert bits(run_stock(file, CALLS)) == bits(run_stock(stock, CALLS))
    assert snugfit.verify(file, against=stock, target=target).verdict == "equal"
    return plans_of(file)["forward"]


def editing(base, edit):
    """How ExecuTorch has users preset a mem_id or a storage_base."""

    class Editing(base):
        def run(self, graph_module, graph_signature=None):
            edit(lambda text: [node for node in nodes(graph_module, text) if "alloc" not in node.name])
            return super().run(graph_module, graph_signature)

    return Editing


@pytest.mark.parametrize("options", [{}, INPUTS_AND_OUTPUTS, {"alignment": 64}, {"alignment": 4}])
def test_it_is_no_larger_than_the_stock_plan_and_passes_the_stock_check(edge, options):
    theirs = copy.deepcopy(edge).to_executorch(
        ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(**options))
    )
    ours = copy.deepcopy(edge).to_executorch(ExecutorchBackendConfig(memory_planning_pass=Planner(**options)))
    plan = same_as_stock(bytes(ours.buffer), bytes(theirs.buffer))
    assert arenas(ours.buffer) <= arenas(theirs.buffer)
    assert ours.debug_handle_map == theirs.debug_handle_map
    spans = filter(None, (span_of(plan, index) for index in range(len(plan.values))))
    assert {span.start % options.get("alignment", 16) for span in spans} == {0}
    program, planned = ours.exported_program(), options != INPUTS_AND_OUTPUTS
    assert Verifier(program.graph_module, planned, planned, True, program.graph_signature).verify_storage_reuse()


def test_the_pins_of_a_target_mean_what_they_mean_to_plan(edge, stock):
    pins = [
        Pin("input:0", "sram", 128),
        Pin("output:1", "tcm", 512),
        Pin("state:total", "sram", 1024),
        Pin("op:aten::cat", not_in=["tcm", "sram"]),
        Pin("op:aten::exp", "tcm", operand="out", nth=[0]),
    ]
    target = Target(BANKS, pins)
    for file in (
        exported(edge, Planner(target), emit_mutable_buffer_names=True),
        snugfit.plan(stock, target=target).to_bytes(),
    ):
        same_as_stock(file, stock, target)
        assert_pins_hold(file, target)
        assert_within_banks(file, target)


def test_nodes_can_be_pinned(edge, stock):
    def prepare(edge):
        module = edge.exported_program().graph_module
        pin(module.graph.find_nodes(op="placeholder")[-1], "ddr", offset="1KiB")
        pin(nodes(module, "b_total")[0], "sram", offset=1024)
        pin(nodes(module, "sin")[0], "sram", offset=256)
        pin(nodes(module, "view_copy")[-1], "ddr", offset=2048)
        pin(nodes(module, "getitem")[0], not_in=["tcm", "sram"])

    plan = same_as_stock(exported(edge, Planner(Target(BANKS)), prepare=prepare, emit_mutable_buffer_names=True), stock)
    assert calls_in(plan, "aten::sin")[0][1] == [(3, 1024, 1280), (2, 256, 512), (2, 256, 512)]
    assert calls_in(plan, "aten::cat")[0][1][-1] == (3, 2048, 2048 + 768)
    assert calls_in(plan, "aten::copy_")[0][1][0] == (2, 1024, 1280)
    assert calls_in(plan, "aten::max")[0][1][3].mem_id == 3


@pytest.mark.parametrize(
    ("node", "where", "error", "message"),
    [
        ("sin", {"bank": "srm"}, InputError, "node 'aten_sin_default': unknown bank 'srm'; did you mean 'sram'"),
        ("sin", {"offset": 0}, InputError, "the pin on node 'aten_sin_default' needs a bank"),
        ("b_weight", {"bank": "tcm"}, InputError, "the pin on node 'b_weight' names a constant"),
        ("cat", {"bank": "tcm", "offset": 512}, DoesNotFitError, "'aten_cat_default'.* exceed 'tcm' by 256"),
    ],
)
def test_a_bad_node_pin_names_its_node(edge, node, where, error, message):
    with pytest.raises(error, match=message):
        exported(
            edge,
            Planner(Target(BANKS)),
            prepare=lambda edge: pin(nodes(edge.exported_program().graph_module, node)[0], **where),
        )


@pytest.mark.parametrize("external", [False, lambda node: "weights" if "scale" in node.name else None])
def test_a_bank_is_filled_to_the_byte_with_the_method_allocator(edge, external):
    edge = copy.deepcopy(edge)
    edge._config_methods = {"layers": 3, "scales": torch.ones(4)}
    unlimited = exported(edge, Planner(Target([Bank("sram")])), external_constants=external)
    needed = snugfit.estimate(unlimited, target=Target([Bank("sram")])).banks[0].required
    assert exported(edge, Planner(Target([Bank("sram", needed)])), external_constants=external) == unlimited
    with pytest.raises(DoesNotFitError, match=r"instruction \d+ \(aten::.* more than the .* method allocator"):
        exported(edge, Planner(Target([Bank("sram", needed - 16)])), external_constants=external)


@pytest.mark.parametrize("target", [None, Target(BANKS)])
def test_preset_mem_ids_and_storage_bases_are_kept(edge, stock, target):
    def edit(find):
        find("cos")[0].meta["spec"].mem_id = 3
        find("sigmoid")[0].meta["_share_alloc_with_arg_idx"] = 0
        find("slice")[0].meta["spec"].storage_base = find("cat")[0].meta["spec"]
        find("slice")[0].meta["spec"].storage_base_offset = 320

    file = exported(edge, editing(Planner, edit)(target), emit_mutable_buffer_names=True)
    plan = same_as_stock(file, stock, target)
    [cos], [cat], [sigmoid] = ([args for _, args in calls_in(plan, f"aten::{op}")] for op in ("cos", "cat", "sigmoid"))
    assert cos[-1].mem_id == 3
    assert sigmoid[0] == sigmoid[-1] == (cat[-1].mem_id, cat[-1].start + 320, cat[-1].start + 448)
    if not target:
        theirs = exported(edge, editing(MemoryPlanningPass, edit)())
        assert all(a <= b for a, b in zip(*arenas(file), *arenas(theirs), strict=True))


def test_a_preset_must_agree_with_the_target(edge):
    def edit(find):
        find("cos")[0].meta["spec"].mem_id = 3

    with pytest.raises(InputError, match="aten_cos_default has the preset mem_id 3, and no bank"):
        exported(edge, editing(Planner, edit)(Target(BANKS[:2])))
    with pytest.raises(DoesNotFitError, match="keep it out of 'ddr', which its preset mem_id names"):
        exported(edge, editing(Planner, edit)(Target(BANKS, [Pin("op:aten::cos", "tcm")])))


def test_a_view_of_a_buffer_that_was_changed_in_place_sees_the_change():
    def function(self, x):
        self.cache.index_put_((x[0].argmax()[None],), x[:1].tanh())
        return self.cache.view(4, 16).sum(0)

    edge = lowered(Function(function, cache=torch.zeros(8, 8)), CALLS[0])
    expected = bits(run_stock(exported(edge), CALLS))
    assert bits(run_stock(exported(edge, run_reinplace_pass=True), CALLS)) != expected  # the stock plan is wrong
    assert bits(run_stock(exported(edge, Planner(), run_reinplace_pass=True), CALLS)) == expected


def test_an_in_place_result_keeps_its_bytes_until_its_last_use():
    def function(_, x):
        index = x[0].argmax()[None]
        first = x.cos().index_put((index,), x[:1])
        return first.view(4, 16).exp(), x.sin().index_put((index,), x[1:2]), first.view(64) + 1

    edge, config = lowered(Function(function), CALLS[0]), {"run_reinplace_pass": True, "remove_view_copy": False}
    expected, stock = bits(run_stock(exported(edge), CALLS)), exported(edge, **config)
    assert bits(run_stock(exported(edge, Planner(), **config), CALLS)) == expected
    assert bits(run_stock(snugfit.plan(stock).to_bytes(), CALLS)) == bits(run_stock(stock, CALLS)) != expected


def test_banks_presets_and_devices_work_together():
    function = Function(lambda _, x: ((x + x.cos()).sin() + x).tanh())
    edge = lowered(function, CALLS[0], partitioners=[DeviceAwarePartitioner("cuda:0")])
    stock, plain = exported(edge), exported(edge, Planner())
    assert method_of(plain).arena_devices == method_of(stock).arena_devices
    assert all(a <= b for a, b in zip(*arenas(plain), *arenas(stock), strict=True))

    def edit(find):
        find("cos")[0].meta["spec"].mem_id = 4

    banks = [Bank("tcm", 256), Bank("near", 256, device="cuda:0"), Bank("far", device="cuda:0"), Bank("ddr")]
    for target, on_device in [(Target(banks), [2, 3]), (None, [5])]:
        file = exported(edge, editing(Planner, edit)(target))
        assert snugfit.verify(file, against=stock, target=target).verdict == "equal"
        assert [mem_id for mem_id, _ in method_of(file).arena_devices] == on_device
        assert calls_in(plans_of(file)["forward"], "aten::cos")[0][1][-1].mem_id == 4

    def prepare(edge):
        pin(nodes(edge.exported_program().graph_module, "call_delegate")[0], "far", offset=512)

    plan = plans_of(exported(edge, Planner(Target(banks)), prepare=prepare))["forward"]
    assert calls_in(plan, "et_copy::_d2h_copy")[0][1][0] == (3, 512, 768)


def test_what_only_plan_can_do_is_refused():
    with pytest.raises(UnsupportedError, match=r"snugfit\.plan"):
        Planner(Target(rules=[DeviceRule("op:aten::mm", "cuda:0")]))
    with pytest.raises(UnsupportedError, match="cannot count the weights"):
        Planner(Target(BANKS, weights="sram"))
    with pytest.raises(InputError, match="power of two"):
        Planner(alignment=24)


def test_without_executorch_the_error_says_how_to_install_it():
    code = "import sys; sys.modules['executorch'] = None; import snugfit; snugfit.plan; import snugfit.export"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtraError: planning at export" in done.stderr and "pip install '.[executorch]'" in done.stderr


@pytest.mark.parametrize("version", ["1.5.0", "1.5.10", "1.6.0a0+cff6f4d"])
def test_another_release_of_executorch_is_refused(monkeypatch, version):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: version)
    monkeypatch.delitem(sys.modules, "snugfit.export")
    with pytest.raises(UnsupportedError, match=r"needs ExecuTorch 1\.5\.1.*snugfit\.plan"):
        importlib.import_module("snugfit.export")


def test_the_packages_are_attributes_that_load_on_first_use():
    code = """import snugfit, sys
assert not {"snugfit.export", "snugfit.runtime", "snugfit.solver"} & set(sys.modules)
assert snugfit.runtime.empty and snugfit.solver.solve and "torch" not in sys.modules
sys.modules["executorch"] = None
snugfit.export"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtraError: planning at export" in done.stderr
