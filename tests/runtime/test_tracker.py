import numpy as np
import pytest

from snugfit import runtime as rt
from snugfit.device import CPU, Device
from snugfit.errors import InputError
from tests.runtime.programs import Builder, floats, layer

GPU = Device("cuda", 0)


def test_samples_and_the_peak_count_from_the_start():
    gpu = rt.EmulatedBackend()
    older = rt.Storage.allocate(500, device=gpu)
    with rt.Tracker() as tracker:
        kept = rt.Storage.allocate(100, device=gpu)
        tracker.sample("one")
        rt.Storage.allocate(1000, device=gpu)  # gone before any sample
        older.release()
        tracker.sample("two")
    rt.Storage.allocate(9000, device=gpu)
    kept.release()
    readings = [(sample.tag, sample.usage[GPU].total, sample.usage[GPU].system) for sample in tracker.samples]
    assert readings == [("one", 100, 100), ("two", 100, -400)]
    assert tracker.peak[GPU] == rt.Usage(other=1100, total=1100, system=1100)
    with pytest.raises(InputError, match="inside"):
        tracker.sample("late")


def test_trackers_nest():
    with rt.Tracker() as outer:
        first = rt.empty([10])
        with rt.Tracker() as inner:
            first.clone()
    assert (outer.peak[CPU].total, inner.peak[CPU].total) == (80, 40)


def test_arenas_and_weights_are_told_apart():
    with rt.Tracker() as tracker:
        rt.load(layer("cuda:0"), emulate=True)
    assert [(usage.arenas, usage.weights) for usage in tracker.peak.values()] == [(32, 0), (64, 64)]


def test_the_driver_is_read_for_what_others_allocate(driver):
    gpu = rt.get_backend(GPU)
    with rt.Tracker(devices=["cuda:0"]) as tracker:
        foreign, ours = gpu.allocate(4096, 16), rt.Storage.allocate(100, device=gpu)
        gpu.free(foreign)
    assert (tracker.peak[GPU].total, tracker.peak[GPU].system) == (ours.nbytes, 4096 + 512)


def test_the_host_is_read_through_resident_size():
    with rt.Tracker() as tracker:
        touched = np.ones(64 << 20, np.uint8)
        usage = tracker.sample("touched").usage[CPU]
    assert usage.total == 0 and usage.system > touched.nbytes / 2


@pytest.mark.parametrize(("call", "expected"), [(("neg.out",), 0), (("flip.out", [0]), 4096)])
def test_what_kernels_allocate_is_measured_apart(call, expected):
    b = Builder(8192)
    x = b.tensor([1024], 0)
    program = rt.load(b.build([x], [b.call(call[0], x, *call[1:], b.tensor([1024], 4096))]))
    with rt.Tracker(workspace=True) as tracker:
        program(floats(1024), views=True)
    assert (tracker.peak[CPU].workspace, tracker.peak[CPU].total) == (expected, 0)
