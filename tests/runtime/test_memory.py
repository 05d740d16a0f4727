"""The memory manager, its allocators, and sharing between methods."""

import numpy as np
import pytest

from snugfit import runtime as rt
from snugfit.device import CPU, Device
from snugfit.errors import InputError
from tests.runtime.programs import WEIGHT, Builder, assert_close, encode, floats, layer, tally

X = floats(2, 4)
ONES = np.ones(4, np.float32)
GPU = Device("cuda", 0)


def test_a_manager_is_allocated_from_a_program():
    memory = rt.MemoryManager.from_program(layer("cuda:0"), emulate=True)
    assert [buffer.nbytes for buffer in memory.planned_buffers] == [32, 64]
    assert memory.planned_buffer_devices == (CPU, GPU) and memory.has_device_memory
    assert not rt.MemoryManager.from_program(layer()).has_device_memory
    assert_close(rt.load(layer("cuda:0"), memory=memory)(X)[0], np.tanh(X @ WEIGHT))


def test_operands_live_in_the_buffers_of_the_caller():
    arena = rt.empty([16]).numpy()
    with rt.load(layer(), memory=rt.MemoryManager([arena])) as program:
        program(X)
    np.testing.assert_allclose(arena.reshape(2, 2, 4), [np.tanh(X @ WEIGHT), X @ WEIGHT], rtol=1e-5)


@pytest.mark.parametrize(
    ("buffers", "message"),
    [
        (lambda gpu: [rt.empty([8])], "needs 2 planned buffers, not 1"),
        (lambda gpu: [rt.empty([8]), gpu, rt.empty([8])], "needs 2 planned buffers, not 3"),
        (lambda gpu: [rt.empty([7]), gpu], "arena 1 has 28 bytes of the 32 needed"),
        (lambda gpu: [rt.empty([9]).narrow(0, 1, 8), gpu], "arena 1 is not aligned to 16"),
        (lambda gpu: [rt.empty([8]), rt.empty([16])], "arena 2 is on cpu, not on cuda:0"),
        (lambda gpu: [bytes(32), gpu], "arena 1 is read-only"),
        (lambda gpu: [gpu, gpu], "arena 2 overlaps that for arena 1"),
    ],
)
def test_buffers_are_checked_at_load(buffers, message):
    memory = rt.MemoryManager(buffers(rt.empty([16], device=rt.EmulatedBackend())))
    with pytest.raises(InputError, match=message):
        rt.load(layer("cuda:0"), memory=memory)


def test_a_released_buffer_stops_the_method():
    memory = rt.MemoryManager.from_program(layer())
    program = rt.load(layer(), memory=memory)
    memory.planned_buffers[0].release()
    with pytest.raises(rt.AccessError, match="was released"):
        program(X)


@pytest.mark.parametrize(("capacity", "free"), [(63, 63), (100, 36)], ids=["arena", "weights"])
def test_out_of_memory_at_load_leaks_nothing(capacity, free):
    gpu = rt.EmulatedBackend(capacity=capacity)
    with rt.Tracker() as tracker:
        with pytest.raises(rt.OutOfMemoryError, match=f"cuda:0: 64 bytes were requested, and {free} were") as caught:
            rt.load(layer("cuda:0"), backends=[gpu])
        assert [usage.total for usage in tracker.sample("failed").usage.values()] == [0, 0]
    assert caught.value.free == free and gpu.memory_info().free == capacity


@pytest.mark.parametrize("checked", [False, True])
def test_closing_frees_everything_and_keeps_copies(checked):
    with rt.Tracker() as tracker:
        with rt.load(layer("cuda:0"), emulate=True, checked=checked) as program:
            (view,), (result,) = program(X, views=True), program(X)
        assert [usage.total for usage in tracker.sample("closed").usage.values()] == [result.nbytes, 0]
    assert_close(result, np.tanh(X @ WEIGHT))
    for use in (view.numpy, lambda: program(X)):
        with pytest.raises(rt.AccessError):
            use()


def test_a_program_that_is_dropped_is_freed():
    gpu = rt.EmulatedBackend(capacity=1024)
    rt.load(layer("cuda:0"), backends=[gpu])(X)
    assert gpu.memory_info().free == 1024


def test_an_allocator_aligns_counts_and_takes_back():
    allocator = rt.Allocator(rt.Storage.allocate(64))
    first, second = allocator.allocate(3), allocator.allocate(8, alignment=32)
    assert (second.address - first.address, allocator.used) == (32, 40)
    with pytest.raises(rt.OutOfMemoryError, match="17 bytes were requested, and 16 were free"):
        allocator.allocate(17)
    allocator.reset()
    assert first.is_released and (allocator.used, allocator.peak) == (0, 40)
    assert allocator.allocate(64).nbytes == 64


def test_unplanned_tensors_come_from_the_method_allocator():
    b = Builder()
    x = b.tensor([4])
    data = b.build([x], [b.call("neg.out", x, b.tensor([4]))])
    allocator = rt.Allocator(rt.Storage.allocate(32))
    with rt.load(data, memory=rt.MemoryManager([], method_allocator=allocator)) as program:
        assert_close(program(ONES)[0], -ONES)
        assert allocator.used == 32
    assert allocator.used == 0
    with pytest.raises(rt.OutOfMemoryError):
        rt.load(data, memory=rt.MemoryManager([], method_allocator=rt.Allocator(rt.Storage.allocate(31))))


def test_closing_one_program_leaves_another_in_the_same_method_allocator():
    b = Builder()
    x = b.tensor([4])
    memory = rt.MemoryManager([], method_allocator=rt.Allocator(rt.Storage.allocate(32)))
    first, second = (rt.load(b.build([x], [x]), memory=memory) for _ in range(2))
    first.close()
    assert_close(second(ONES)[0], ONES)
    second.close()
    assert memory.method_allocator.used == 0


def totals(program):
    return [float(program[name](ONES)[0].numpy()[0]) for name in "abab"]


def test_methods_keep_their_own_state_by_default():
    assert totals(rt.load(encode(tally("a"), tally("b")))) == [1, 1, 2, 2]


@pytest.mark.parametrize("share_arenas", [False, True])
def test_state_that_the_exporter_shared_is_shared(share_arenas):
    methods = [tally(name, arenas=(32, 16), state_arena=2, state_at=0) for name in "ab"]
    assert totals(rt.load(encode(*methods), share_arenas=share_arenas, checked=True)) == [1, 2, 3, 4]


def test_methods_share_arenas_when_their_state_is_apart():
    data = encode(tally("a"), tally("b", arenas=(64,), state_at=48))
    for options in ({"share_arenas": True, "checked": True}, {"memory": rt.MemoryManager.from_program(data)}):
        program = rt.load(data, **options)
        assert program["a"].memory.planned_buffers == program["b"].memory.planned_buffers
        assert totals(program) == [1, 1, 2, 2]


def test_sharing_that_would_corrupt_state_is_refused():
    data = encode(tally("a"), tally("b"))
    for options in ({"share_arenas": True}, {"memory": rt.MemoryManager.from_program(data)}):
        with pytest.raises(InputError, match="'b' would overwrite the state of 'a'"):
            rt.load(data, **options)
