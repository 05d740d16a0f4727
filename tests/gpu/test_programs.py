"""Programs planned for a GPU, beside eager PyTorch on the CPU."""

import gc

import pytest
import torch

import snugfit
from snugfit import runtime as rt
from snugfit.device import CPU
from tests.gpu import models

pytestmark = pytest.mark.filterwarnings("error:a CUDA graph could not be captured")


def assert_matches_eager(program, name, *, steps=4, place=lambda tensor: tensor):
    model = models.build(name)
    for step in range(steps):
        inputs = models.inputs(name, step)
        got, expected = torch.from_dlpack(program(*map(place, inputs))[0].to("cpu")), model(*inputs)
        assert (got - expected).abs().max() <= 1e-4 * expected.abs().max(), step


@pytest.mark.parametrize("name", models.MODELS)
def test_answers_match_with_one_transfer_for_each_input_and_output(planned, backend, name):
    with rt.load(planned(name), backends=[backend]) as program:
        before = backend.transfers
        assert_matches_eager(program, name)
        moved = backend.transfers - before
        assert (moved.to_device, moved.to_host) == (4 * len(models.inputs(name, 0)), 4)
        assert bool(program["forward"].cuda_graphs) == isinstance(backend, rt.CudaBackend)


@pytest.mark.parametrize("options", [{"checked": True}, {"cuda_graphs": False}], ids=["checked", "no graphs"])
def test_answers_match_step_by_step(planned, backend, options):
    with rt.load(planned("decoder"), backends=[backend], **options) as program:
        assert_matches_eager(program, "decoder")
        assert program["forward"].cuda_graphs == 0


@pytest.mark.parametrize("name", ["convolutional", "decoder"])
def test_answers_match_on_the_host_before_and_after_planning(planned, name):
    for path in (models.PROGRAMS / f"{name}.pte", planned(name, "cpu")):
        assert_matches_eager(rt.load(path, checked=True), name, steps=2)


@pytest.mark.parametrize("name", models.MODELS)
def test_predicted_arenas_and_weights_equal_the_tracker(planned, backend, name):
    for path in (planned(name), models.PROGRAMS / f"{name}.pte"):
        predicted = {d.device: (d.arena_bytes, d.weight_bytes) for d in snugfit.estimate(path).devices}
        with rt.Tracker() as tracker, rt.load(path, backends=[backend]):
            assert {device: (peak.arenas, peak.weights) for device, peak in tracker.peak.items()} == predicted
        assert predicted[CPU][0] > 0


def test_predicted_memory_is_within_5_percent_of_the_driver(planned, gpu):
    """Another process that allocates on this GPU meanwhile would be counted too."""
    predicted = snugfit.estimate(planned("wide")).devices[1].cuda.allocated_bytes
    gc.collect()  # so that no earlier test frees memory meanwhile
    with rt.Tracker(devices=[gpu]) as tracker, rt.load(planned("wide")):
        measured = tracker.sample("loaded").usage[gpu.device].system
    print(f"predicted {predicted:,} B, the driver measured {measured:,} B")
    assert abs(predicted - measured) <= 0.05 * measured


def test_gpu_memory_is_flat_over_a_thousand_calls(planned, gpu):
    with rt.load(planned("convolutional")) as program:
        assert_matches_eager(program, "convolutional")
        inputs = models.inputs("convolutional", 0)
        with rt.Tracker(devices=[gpu]) as tracker:
            for _ in range(1000):
                program(*inputs)
        assert (tracker.peak[gpu.device].total, tracker.peak[gpu.device].system) == (0, 0)


def test_a_caller_on_another_stream_gets_the_same_answers(planned, gpu):
    with rt.load(planned("decoder")) as program, torch.cuda.stream(torch.cuda.Stream()):
        assert_matches_eager(program, "decoder", place=lambda tensor: tensor.cuda(non_blocking=True))


def test_the_run_verb_measures_the_workspace(planned, gpu):
    on_gpu = snugfit.run(planned("convolutional")).devices[1]
    assert on_gpu.measured.workspace > 0 and on_gpu.measured.arenas == on_gpu.predicted_arena_bytes
