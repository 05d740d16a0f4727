"""The allocators' figures, against the library and the headers in the executorch wheel."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import executorch
import pytest
import torch
from torch import nn

import snugfit
from snugfit.api.estimate import estimate
from snugfit.footprint.method_allocator import SIZES, instruction_bytes, method_allocator_bytes
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.target import Target
from tests.footprint.programs import chain, method, pte, tensor
from tests.support.export import Function, export, export_manager

HERE = Path(__file__).parent
WHEEL = next(Path(folder) for folder in executorch.__path__ if (Path(folder) / "include").is_dir())
HEADER_FLAGS = [
    "-std=c++17",
    "-DC10_USING_CUSTOM_GENERATED_MACROS",
    f"-I{WHEEL}/include",
    f"-I{WHEEL}/include/executorch/runtime/core/portable_type/c10",
]
OK, OUT_OF_MEMORY = 0, 0x21


def require(compiler):
    return shutil.which(compiler) or pytest.skip(f"{compiler} is not installed")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """A function that loads a method on the stock runtime, and returns the error code and the bytes used."""
    if not (WHEEL / "lib/libexecutorch.so").exists():
        pytest.skip("this executorch wheel has no library to link against")
    binary = tmp_path_factory.mktemp("runtime") / "load_method"
    libraries = [f"-L{WHEEL}/lib", f"-Wl,-rpath,{WHEEL}/lib", "-Wl,--no-as-needed", "-lexecutorch"]
    command = [require("g++"), *HEADER_FLAGS, HERE / "load_method.cpp", *libraries, "-lexecutorch_kernels_optimized"]
    subprocess.run([*command, "-Wno-deprecated-declarations", "-o", binary], check=True)

    def call(path, name, size, temp, *more):
        weights = path.with_suffix(".ptd")
        arguments = [path, weights if weights.exists() else "-", name, size, "-" if temp is None else temp, *more]
        output = subprocess.run([binary, *map(str, arguments)], capture_output=True, text=True, check=True).stdout
        return tuple(map(int, output.split()))

    return call


def convolutions():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 4, 3, 2), nn.MaxPool2d(2)
    return nn.Sequential(*layers).eval(), (torch.randn(1, 3, 33, 33),)


def lists_and_branches(self, x, index):
    self.total.add_(x)
    parts = torch.cat([x[:, index], x.flip(0)], dim=1).split(2, dim=1)
    scaled = nn.functional.interpolate(parts[0][None, None], scale_factor=2.0).sum()
    return torch.cond(scaled > 0, lambda t: t.sin(), lambda t: t.cos(), (self.total * x,)), parts[1]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("programs")
    linear, rows = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)), (torch.randn(6, 5),)
    lists = Function(lists_and_branches, total=torch.zeros(3, 4)), (torch.randn(3, 4), torch.tensor([0, 2]))
    external = export_manager(linear, rows, external_constants=True)
    external.write_tensor_data_to_file(str(folder))
    weights = next(folder.glob("*.ptd")).read_bytes()
    files = {
        "convolutions": export(*convolutions()),
        "lists": export(*lists),
        "dynamic": export(linear, rows, dynamic_shapes=({0: torch.export.Dim("rows", min=2, max=9)},)),
        "methods": export({"first": linear, "second": nn.Softmax(1)}, rows),
        "external": bytes(external.buffer),
        "merged": pte(replace(read_program(bytes(external.buffer)), named_data=(("key", 0),))),
    }
    for name, data in files.items():
        (folder / f"{name}.pte").write_bytes(data)
    for name in ("external", "merged"):
        (folder / f"{name}.ptd").write_bytes(weights)
    return folder


def assert_exact(load, path, has_temp_allocator):
    for needs in estimate(path, target=Target(has_temp_allocator=has_temp_allocator)).methods:
        size, temp = needs.method_allocator_bytes, needs.loading_temp_bytes if has_temp_allocator else None
        assert needs.method_allocator_certainty == "exact"
        assert load(path, needs.name, size, temp) == (OK, size)
        assert load(path, needs.name, size - 1, temp)[0] == OUT_OF_MEMORY


@pytest.mark.parametrize("has_temp_allocator", [True, False])
@pytest.mark.parametrize("name", ["convolutions", "lists", "dynamic", "methods", "external", "merged"])
def test_loading_succeeds_at_the_estimate_and_fails_below_it(load, programs, name, has_temp_allocator):
    assert_exact(load, programs / f"{name}.pte", has_temp_allocator)


@pytest.mark.parametrize("name", ["convolutions", "lists", "dynamic", "methods", "external"])
def test_planned_programs_are_as_exact(load, programs, name, tmp_path):
    original, planned = programs / f"{name}.pte", tmp_path / "planned.pte"
    planned.write_bytes(snugfit.plan(original).to_bytes())
    if original.with_suffix(".ptd").exists():
        shutil.copy(original.with_suffix(".ptd"), planned.with_suffix(".ptd"))
    assert planned.read_bytes() != original.read_bytes()
    assert_exact(load, planned, has_temp_allocator=True)
    assert_exact(load, planned, has_temp_allocator=False)


def test_a_cut_program_is_as_exact(load, tmp_path):
    cut = tmp_path / "cut.pte"
    assert snugfit.plan(HERE.parents[1] / "examples/classifier.pte", cut, budget="400KiB").regions
    assert_exact(load, cut, has_temp_allocator=True)
    assert_exact(load, cut, has_temp_allocator=False)


@pytest.mark.parametrize("has_temp_allocator", [True, False])
def test_every_kind_of_value_is_counted(load, tmp_path, has_temp_allocator):
    values = [tensor(3, 0), p.Int(1), p.Null(), p.Bool(True), p.Double(0.5), p.String("text"), p.BoolList((True,))]
    values += [tensor(5, 16, dynamism=p.DYNAMIC_BOUND), p.DoubleList((1.0,)), p.IntList((1, 1, 1)), p.IntList(())]
    values += [p.TensorList((0, 7)), p.OptionalTensorList((0, -1, 7)), tensor(3, 32)]
    path = tmp_path / "values.pte"
    path.write_bytes(pte(method(values, [("aten::relu.out", 0, 13)], inputs=(0, 1, 7))))
    assert_exact(load, path, has_temp_allocator)


def test_a_smaller_temp_allocator_costs_the_method_allocator(load, programs):
    path = programs / "convolutions.pte"
    [needs] = estimate(path).methods
    assert load(path, "forward", needs.method_allocator_bytes, needs.loading_temp_bytes - 1)[0] == OUT_OF_MEMORY


def test_topk_runs_in_the_estimated_scratch_and_no_less(load, tmp_path):
    path = tmp_path / "topk.pte"
    path.write_bytes(export(Function(lambda _, x: x.topk(3, dim=-2)[0]), (torch.randn(2, 100, 5),)))
    [needs] = estimate(path).methods
    assert needs.scratch_certainty == "exact"
    assert load(path, "forward", needs.method_allocator_bytes, needs.scratch_bytes, "run")[0] == OK
    assert load(path, "forward", needs.method_allocator_bytes, needs.scratch_bytes - 1, "run")[0] != OK


@pytest.mark.parametrize("bits", [32, 64])
def test_an_instruction_costs_what_the_planner_is_told(bits):
    growth = method_allocator_bytes(chain(*[16] * 102), bits) - method_allocator_bytes(chain(16, 16), bits)
    padding = 4 if bits == 64 else 0  # after the one stride of a rank-1 tensor
    assert growth == 100 * (instruction_bytes(3, [1], bits) + padding)


@pytest.mark.parametrize(
    ("bits", "compiler", "flags"), [(64, "g++", []), (32, "arm-none-eabi-g++", ["-mcpu=cortex-m55", "-mthumb"])]
)
def test_sizes_and_alignments_match_the_headers(bits, compiler, flags):
    sizes = SIZES[bits]
    pointer = sizes.pointer
    lists = [f"BoxedEvalueList<{item}>" for item in ("int64_t", "Tensor", "std::optional<Tensor>")]
    pointers = {
        1: ["EValue*", "OpFunction", "Tensor"],
        2: ["std::optional<Tensor>", "ArrayRef<char>", "ArrayRef<bool>", "ArrayRef<double>", "InstructionArgs"],
        3: [*lists, "CompileSpec", "MergedDataMap", "TensorMeta"],
        4: ["LoadedChain"],
    }
    layouts = {name: (count * pointer, pointer) for count, names in pointers.items() for name in names} | {
        "EValue": (sizes.value, 8),
        "TensorImpl": (sizes.tensor, pointer),
        "PlatformMemoryAllocator": (sizes.fallback_allocator, pointer),
        "ExternalConstant": (sizes.external_constant, 8),
        "LoadedDelegate": (sizes.delegate, 8),
        "int64_t": (8, 8),
        "std::pair<float, int64_t>": (16, 8),
        "SizesType": (4, 4),
        "StridesType": (4, 4),
        "DimOrderType": (1, 1),
    }
    source = '#include "runtime_types.h"\nstatic_assert(kTensorDimensionLimit == 16);\n' + "".join(
        f"static_assert(sizeof({name}) == {size});\nstatic_assert(alignof({name}) == {alignment});\n"
        for name, (size, alignment) in layouts.items()
    )
    command = [require(compiler), *flags, *HEADER_FLAGS, f"-I{HERE}", "-fsyntax-only", "-xc++", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert compiled.returncode == 0, compiled.stderr
