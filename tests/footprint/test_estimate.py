import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from executorch.exir.passes import MemoryPlanningPass
from torch import nn

from snugfit.api.diff import diff
from snugfit.api.estimate import estimate
from snugfit.device import CPU
from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.formats.blob import Computed, Span
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.report.estimate import estimate_text
from snugfit.runtime import CudaBackend, EmulatedBackend, Tracker, load, register_backend
from snugfit.target import Bank, Target
from tests.footprint.programs import GPU, chain, method, not_understood, pte, snugfit, stateful, tensor
from tests.support.export import Function, export, export_manager


def with_constants(*methods, offsets=(0, 0, 1024), size=2048):
    return p.Program(methods, (Span.of(bytes(size)),), p.Subsegments(0, offsets))


def on_gpu(nbytes=1024):
    values = [tensor(nbytes, 0), tensor(nbytes, data_index=1), tensor(nbytes, nbytes)]
    values += [tensor(nbytes, 0, mem_id=2, device=GPU), tensor(nbytes, data_index=2, device=GPU)]
    values += [tensor(nbytes, nbytes, mem_id=2, device=GPU), tensor(nbytes, 0)]
    calls = [("aten::mul.out", 0, 1, 2), ("et_copy::_h2d_copy.out", 2, 3)]
    calls += [("aten::mul.out", 3, 4, 5), ("et_copy::_d2h_copy.out", 5, 6)]
    return pte(with_constants(method(values, calls, arena_devices=((2, GPU),))))


def test_a_budget_is_met_to_the_byte():
    program = pte(chain(1024, 1024))
    ram = estimate(program).ram_bytes
    assert estimate(program).fits is None
    assert ram == 2048 + estimate(program).methods[0].method_allocator_bytes
    assert estimate_text(estimate(program, budget=ram + 1024), "").endswith("Fits.")
    tight = estimate(program, budget=ram)
    assert tight.fits and "loads" in tight.uncounted[0].what
    [pool] = estimate(program, budget=ram - 1).pools
    assert (pool.required, pool.available, pool.excess) == (ram, ram - 1, 1)
    assert estimate(program, budget=0).fits is False


def test_the_budget_holds_on_each_device():
    result = estimate(on_gpu(), budget=2048, query_gpu=False)
    assert [(pool.device, pool.excess > 0) for pool in result.pools] == [(CPU, True), (GPU, False)]


def test_a_gpu_s_memory_holds_its_weights_and_context():
    total = estimate(on_gpu(), query_gpu=False).devices[1].cuda.total_bytes
    assert estimate(on_gpu(), gpu_memory=total - 1, query_gpu=False).fits is False
    assert "What is counted fits" in estimate_text(estimate(on_gpu(), gpu_memory=total, query_gpu=False), "")
    banks = Target([Bank("host"), Bank("vram", "1MiB", device=GPU)])
    for limit in ({"target": banks}, {"budget": "1MiB"}):
        assert "It needs about 578" in estimate_text(estimate(on_gpu(), query_gpu=False, **limit), "")
    with pytest.raises(InputError, match="nothing in this program is on a GPU"):
        estimate(pte(chain(16, 16)), gpu_memory="8GiB")


@pytest.mark.parametrize(
    ("free", "advice"), [("590MiB", f"{10 << 20:,} B too much"), ("580MiB", "leave no room for any.")]
)
def test_the_advice_leaves_room_for_a_gpu_s_weights_and_context(tmp_path, free, advice):
    values = [tensor(16 << 20, 0, mem_id=2, device=GPU), tensor(8 << 20, data_index=1, device=GPU)]
    program = with_constants(method(values, [], arena_devices=((2, GPU),)), size=8 << 20, offsets=(0, 0))
    (tmp_path / "gpu.pte").write_bytes(pte(program))
    done = snugfit("estimate", tmp_path / "gpu.pte", "--gpu-memory", free)
    assert done.returncode == 1 and advice in done.stdout


@pytest.mark.parametrize("options", [{"pointer_bits": 16}, {"pointer_bits": 0}, {"budget": "lots"}, {"budget": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        estimate(pte(chain(16, 16)), **options)


def test_shared_and_separate_arenas_are_both_given():
    program = pte(chain(512, 512, name="a"), chain(64, 64, name="b"))
    separate, shared = estimate(program), estimate(program, share_arenas=True)
    assert separate.ram_bytes - shared.ram_bytes == 128 and shared.can_share_arenas
    for result in (separate, shared):
        [host] = result.devices
        assert (host.ram_bytes_separate, host.ram_bytes_shared) == (separate.ram_bytes, shared.ram_bytes)


def test_sharing_arenas_over_state_does_not_fit():
    result = estimate(pte(stateful("a"), chain(64, 64, name="b")), share_arenas=True, budget="1MiB")
    assert result.fits is False and "'b' would overwrite the state of 'a'" in result.problems[0]
    assert estimate(pte(stateful("a"), chain(32, 32, name="b")), share_arenas=True, budget="1MiB").fits
    assert estimate(pte(stateful("a", "cache"), stateful("b", "cache"))).can_share_arenas


def test_a_method_that_is_not_understood_still_has_exact_pools():
    result = estimate(pte(not_understood()), budget="1MiB")
    [arena] = result.methods[0].arenas
    assert result.fits and result.warnings and (arena.bytes, arena.state_bytes) == (128, None)


def accumulate(self, x):
    self.total.add_(x)
    self.latest.copy_(x.sin())
    self.rows[1] = x[0]
    return self.total.view(-1) * 2, self.rows.sum()


@pytest.mark.parametrize("named", [False, True])
def test_state_is_found_with_or_without_names(named):
    module = Function(accumulate, total=torch.zeros(4, 8), latest=torch.zeros(4, 8), rows=torch.zeros(2, 8))
    data = export(module, (torch.randn(4, 8),), emit_mutable_buffer_names=named)
    assert estimate(data).methods[0].arenas[0].state_bytes == 4 * (32 + 32 + 16)


def test_unplanned_inputs_and_outputs_are_listed():
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    result = estimate(export(nn.Linear(8, 2), (torch.randn(4, 8),), memory_planning_pass=planning))
    assert [(t.name, t.bytes) for t in result.methods[0].caller_tensors] == [("input:0", 128), ("output:0", 32)]
    assert [item.bytes for item in result.uncounted] == [160]


def test_weights_count_once():
    def reading(name, *constants):
        return method([tensor(16, 0), *(tensor(size, data_index=at) for at, size in constants)], [], name=name)

    # The second constant is a slice of the first, and both methods read the third.
    methods = reading("a", (1, 1000), (2, 100), (3, 24)), reading("b", (3, 24))
    result = estimate(pte(with_constants(*methods, offsets=(0, 0, 512, 1024))))
    assert result.weights.constants == result.devices[0].weight_bytes == 1024
    assert [needs.constant_bytes for needs in result.methods] == [1024, 24]


def test_external_weights_are_counted_whether_or_not_their_file_is_there(tmp_path):
    exported = export_manager(nn.Linear(8, 2), (torch.randn(4, 8),), external_constants=True)
    exported.write_tensor_data_to_file(str(tmp_path))
    alone, found = estimate(exported), estimate(bytes(exported.buffer), data=list(tmp_path.glob("*.ptd")))
    assert alone.weights.external == found.weights.external == 4 * 18
    assert "--data" in alone.warnings[0] and not found.warnings
    [warning] = diff(exported, exported, old_data=list(tmp_path.glob("*.ptd"))).warnings
    assert "of the new program were not found" in warning


@pytest.mark.parametrize("share_arenas", [False, True])
def test_arenas_and_weights_equal_the_tracker(share_arenas):
    program = read_program(on_gpu())
    data = pte(replace(program, methods=(*program.methods, chain(4096, 4096, name="other"))))
    predicted = estimate(data, share_arenas=share_arenas, query_gpu=False).devices
    with Tracker() as tracker, load(data, emulate=True, share_arenas=share_arenas) as loaded:
        loaded(torch.ones(1024, dtype=torch.uint8))
    measured = {device: (peak.arenas, peak.weights) for device, peak in tracker.peak.items()}
    assert measured == {device.device: (device.arena_bytes, device.weight_bytes) for device in predicted}
    assert measured[GPU] == (2048, 1024)


@pytest.mark.parametrize(("capacity", "enough"), [(1 << 30, True), (1 << 20, False)])
def test_a_gpu_that_is_present_is_compared(capacity, enough):
    register_backend("cuda", lambda device: EmulatedBackend(device, capacity=capacity))
    try:
        result = estimate(on_gpu())
    finally:
        register_backend("cuda", CudaBackend)
    assert (result.devices[1].cuda.free_bytes, result.devices[1].cuda.fits_free_memory) == (capacity, enough)
    assert ("NOT ENOUGH" in estimate_text(result, "")) != enough


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_two_gibibytes_of_weights_are_never_touched(tmp_path):
    script = (
        "import re, sys; from snugfit.api.estimate import estimate; r = estimate(sys.argv[1]);"
        "assert not {'numpy', 'torch'} & set(sys.modules);"
        r"print(r.weights.constants, re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    peaks = []
    for each in (16, 4 << 20):
        values = [tensor(16, 0), *(tensor(each, data_index=at + 1) for at in range(512))]
        holes = Computed(512 * each, lambda: ())  # the file is sparse
        table = p.Subsegments(0, (0, *range(0, 512 * each, each)))
        encoded = encode_program(p.Program((method(values, []),), (holes,), table))
        with open(tmp_path / "model.pte", "wb") as file:
            file.write(encoded.read())
            file.truncate(encoded.size)
        output = subprocess.run([sys.executable, "-c", script, file.name], capture_output=True, text=True, check=True)
        weights, peak_kib = map(int, output.stdout.split())
        assert weights == 512 * each
        peaks.append(peak_kib)
    assert peaks[1] - peaks[0] < 8 << 10
