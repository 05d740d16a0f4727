"""What is read from delegates' data, and what is said of the rest."""

import json
import random
from pathlib import Path

import pytest

from snugfit.api.estimate import estimate
from snugfit.footprint.cuda import CONTEXT_ALLOWANCE, WORKSPACE_ALLOWANCE, mapped_bytes
from snugfit.footprint.scratch import scratch_bytes
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.report.estimate import estimate_text
from snugfit.target import Target
from tests.footprint.programs import GPU, chain, delegated, method, pte, tensor, vela_stream

DATA = Path(__file__).parent / "data"
MIB = 1 << 20


def scratch_stream(size):
    return vela_stream(cmd_data=b"COP1.", scratch_size=size.to_bytes(4, "little"))


def cuda_payload(**sizes):
    """From the exporter's own encoder. A weight whose name starts with "host" stays there."""
    from executorch.backends.cuda.cuda_weight_collector import CudaWeightEntry, encode_cuda_weight_metadata

    entries = [
        CudaWeightEntry(name, f"key:{name}", size, 0, int(not name.startswith("host")), 0, (1, size), (size, 1))
        for name, size in sizes.items()
    ]
    return encode_cuda_weight_metadata("library_so_blob", entries)


def test_scratch_is_what_vela_reported():
    expected = json.loads((DATA / "ethos_u.json").read_text())["scratch_bytes"]
    result = estimate(DATA / "ethos_u.pte", pointer_bits=32, budget="1MiB")
    [needs] = result.methods
    assert (needs.scratch_bytes, needs.scratch_certainty) == (expected, "exact")
    assert result.ram_bytes == needs.arenas[0].bytes + needs.method_allocator_bytes + expected
    assert estimate(DATA / "ethos_u.pte", pointer_bits=32, budget=result.ram_bytes - 1).fits is False


def test_calls_take_turns_with_scratch():
    assert scratch_bytes(delegated("EthosUBackend", *map(scratch_stream, (96, 4096, 512)))) == 4096


def test_dedicated_sram_is_named_as_not_counted():
    specs = (("compile_flags", b"--output-format=raw --memory-mode=Dedicated_Sram_384KB"),)
    result = estimate(pte(delegated("EthosUBackend", scratch_stream(96), specs=specs)))
    assert any("Dedicated_Sram" in item.what and item.bytes is None for item in result.uncounted)


def test_a_cut_vela_stream_gives_unknown_scratch():
    program = read_program(DATA / "ethos_u.pte")
    stream = program.delegate_data(program.methods[0].delegates[0]).read()
    for length in (*range(0, len(stream), 97), len(stream) - 1):
        result = estimate(pte(delegated("EthosUBackend", stream[:length])))
        assert result.methods[0].scratch_certainty == "unknown"
        assert any("damaged" in item.what for item in result.uncounted)


@pytest.mark.parametrize("backend", ["EthosUBackend", "CudaBackend"])
def test_damaged_data_still_gets_a_qualified_answer(backend):
    rng = random.Random(0)
    intact = scratch_stream(96) if backend == "EthosUBackend" else cuda_payload(a=100, b=200)
    for _ in range(300):
        data = bytearray(intact)
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.choice([0, 0xFF, rng.randrange(256)])
        specs = (("target_device", rng.choice([b"cuda:0", b"\xff?", b""])),)
        result = estimate(pte(delegated(backend, bytes(data), specs=specs)), budget="1TiB", query_gpu=False)
        assert "What is counted fits" in estimate_text(result, "")


def test_cuda_weights_count_once_on_their_device():
    payloads = cuda_payload(a=3 * MIB, b=1000, host=77), cuda_payload(a=3 * MIB, c=2000)
    result = estimate(pte(delegated("CudaBackend", *payloads, device=GPU)), query_gpu=False)
    gpu = result.devices[1]
    assert (gpu.device, gpu.arena_bytes, gpu.weight_bytes, gpu.weight_certainty) == (GPU, 192, 3 * MIB + 3000, "exact")
    assert gpu.cuda.allocated_bytes == 4 * MIB + 2 * MIB
    assert gpu.cuda.total_bytes == 6 * MIB + CONTEXT_ALLOWANCE + WORKSPACE_ALLOWANCE
    assert result.weights.external == 3 * MIB + 3077 and len(result.weights.missing) == 4


def test_an_older_cuda_payload_names_one_blob():
    program = delegated("CudaBackend", b"1f_so_blob\n2e_weights_blob")
    assert estimate(pte(program), query_gpu=False).devices[1].weight_certainty == "unknown"
    with_blob = p.Program(
        program.methods, (*program.segments, Span.of(bytes(5000))), named_data=(("2e_weights_blob", 1),)
    )
    gpu = estimate(pte(with_blob), query_gpu=False).devices[1]
    assert (gpu.weight_bytes, gpu.weight_certainty) == (5000, "exact")


def test_small_allocations_share_a_page():
    assert mapped_bytes([]) == mapped_bytes([0]) == 0
    assert mapped_bytes([1] * 4096) == 2 * MIB
    assert mapped_bytes([1] * 4097) == mapped_bytes([2 * MIB + 1]) == 4 * MIB


@pytest.mark.parametrize(
    ("program", "target"),
    [
        (pte(delegated("SomeBackend", b"data")), None),
        (pte(method([tensor(16, 0), tensor(16, 16)], [("vendor::conv.out", 0, 1)])), None),
        (pte(chain(16, 16)), Target(kernels="cadence")),
    ],
)
def test_what_is_unknown_is_never_zero_and_qualifies_the_verdict(program, target):
    result = estimate(program, target=target, budget="1MiB")
    text = estimate_text(result, "")
    assert result.fits and [item.bytes for item in result.uncounted] == [None]
    assert result.devices[0].ram_certainty == "unknown"
    assert "Fits." not in text and "not counted" in text
    assert next(line for line in text.splitlines() if "running" in line).split()[3:] == ["?", "unknown"]
