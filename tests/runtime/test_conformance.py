"""What every device must do. Each test runs on each of them, a real GPU included where there is one."""

import ctypes
import itertools
import math

import numpy as np
import pytest

from snugfit import runtime as rt
from snugfit.dtypes import DTYPES
from snugfit.errors import InputError, SnugfitError


class Minimal(rt.Backend):
    """A user's device, with only the five methods that are required."""

    def __init__(self, device):
        super().__init__(device)
        self.blocks = {}

    def allocate(self, nbytes, alignment):
        if nbytes > 1 << 30:
            raise MemoryError
        block = ctypes.create_string_buffer(b"?" * (nbytes + alignment))
        address = -(-ctypes.addressof(block) // alignment) * alignment
        self.blocks[address] = block
        return address

    def free(self, address):
        del self.blocks[address]

    def copy(self, destination, source, nbytes, direction):
        assert abs(destination - source) >= nbytes
        ctypes.memmove(destination, source, nbytes)

    def synchronize(self):
        pass

    def memory_info(self):
        return rt.MemoryInfo(1 << 30, 1 << 30)


def real_gpu():
    try:
        return rt.get_backend("cuda:0")
    except SnugfitError as error:
        pytest.skip(str(error))


DEVICES = {
    "cpu": lambda: rt.get_backend("cpu"),
    "emulated": lambda: rt.EmulatedBackend("cuda:0"),
    "minimal": lambda: Minimal("npu:0"),
    "stand-in": lambda: rt.get_backend("cuda:1"),
    "stand-in-pinned": lambda: rt.get_backend("cuda:0").pinned(),
    "gpu": real_gpu,
    "gpu-pinned": lambda: real_gpu().pinned(),
}


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param.startswith("stand-in"):
        request.getfixturevalue("driver")
    return DEVICES[request.param]()


@pytest.fixture
def freed(device, monkeypatch):
    addresses, free = [], device.free
    monkeypatch.setattr(device, "free", lambda address: (addresses.append(address), free(address)))
    return addresses


def upload(array, device):
    return rt.empty(array.shape, array.dtype, device=device).copy_(rt.from_dlpack(array))


def download(tensor):
    return tensor.to("cpu").numpy()


def ramp(*sizes):
    return np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)


@pytest.mark.parametrize("alignment", [1, 16, 256, 4096])
def test_allocations_are_aligned_and_apart(device, alignment):
    storages = [rt.Storage.allocate(100, device=device, alignment=alignment) for _ in range(5)]
    addresses = sorted(storage.address for storage in storages)
    assert all(address % alignment == 0 for address in addresses)
    assert all(second - first >= 100 for first, second in itertools.pairwise(addresses))
    for storage in storages:
        rt.Tensor(storage, [25], "int32").copy_(rt.from_dlpack(ramp(25)))
    assert all((download(rt.Tensor(storage, [25], "int32")) == ramp(25)).all() for storage in storages)


def test_every_dtype_keeps_its_bytes_through_strided_copies(device):
    for dtype in DTYPES:
        data = np.random.default_rng(dtype.code).integers(0, 256, (3, 5, dtype.itemsize), np.uint8)
        there = rt.from_blob(data, [3, 5], dtype).clone().to(device)
        back = bytearray(data.nbytes)
        rt.from_blob(back, [5, 3], dtype).copy_(there.permute([1, 0]))
        assert back == data.transpose(1, 0, 2).tobytes(), dtype


def test_empty_and_scalar_tensors(device):
    assert download(rt.empty([0, 3], device=device).clone()).shape == (0, 3)
    assert download(upload(np.array(2.5), device).clone()) == 2.5


def test_views_share_their_storage(device):
    whole = upload(ramp(4, 6), device)
    view = whole.view([2, -1, 3]).select(0, 1).narrow(0, 1, 2).permute([1, 0])
    expected = ramp(4, 6)
    assert (download(view) == expected.reshape(2, 4, 3)[1, 1:3].T).all()
    view.copy_(rt.from_dlpack(-ramp(3, 2)))
    expected.reshape(2, 4, 3)[1, 1:3].T[...] = -ramp(3, 2)
    assert (download(whole) == expected).all()


def test_random_overlapping_copies_read_before_they_write(device):
    random = np.random.default_rng(0)
    for _ in range(80):
        expected = ramp(64)
        whole = upload(expected, device)
        sizes = random.integers(1, 4, 2).tolist()
        step = int(random.integers(1, 3))
        into = [[sizes[1] * step, step], [step, sizes[0] * step + 1]][random.integers(2)]
        out_of = into if random.integers(2) else random.integers(0, 5, 2).tolist()
        ends = [(strides, int(random.integers(0, 6))) for strides in (into, out_of)]
        tensors = [whole.as_strided(sizes, strides, offset=offset) for strides, offset in ends]
        arrays = [np.ndarray(sizes, np.int32, expected, 4 * offset, np.array(strides) * 4) for strides, offset in ends]
        tensors[0].copy_(tensors[1])
        arrays[0][...] = arrays[1].copy()
        assert (download(whole) == expected).all(), (sizes, ends)


def test_copies_to_and_from_another_device(device):
    other = rt.EmulatedBackend("cuda:7")
    assert (download(upload(ramp(3, 4), device).permute([1, 0]).to(other).to(device)) == ramp(3, 4).T).all()


def test_to_copies_only_when_it_must_and_clone_always(device):
    tensor = rt.empty_strided([2, 3], [1, 2], "int32", device=device).copy_(rt.from_dlpack(ramp(2, 3)))
    twin = tensor.clone()
    assert tensor.to(device) is tensor and tensor.to(device.device) is tensor
    assert tensor.is_cuda == (device.device.type == "cuda")
    tensor.copy_(rt.from_dlpack(-ramp(2, 3)))
    assert twin.strides == (1, 2) and (download(twin) == ramp(2, 3)).all()


def test_zero_clears_only_its_range(device):
    tensor = upload(ramp(8) + 1, device)
    device.zero(tensor.address + 8, 12)
    assert download(tensor).tolist() == [1, 2, 0, 0, 0, 6, 7, 8]


def test_an_owner_frees_once_after_its_last_view(device, freed):
    tensor = upload(ramp(8), device)
    address, view = tensor.address, tensor.narrow(0, 2, 2)
    assert tensor.storage.is_owning
    del tensor
    assert freed == [] and download(view).tolist() == [2, 3]
    del view
    assert freed.count(address) == 1


def test_a_borrower_never_frees_and_keeps_its_lender(device, freed):
    owner = upload(ramp(8), device)
    address = owner.address
    rt.from_blob(address, [8], "int32", device=device).storage.release()
    borrower = rt.from_blob(address, [8], "int32", device=device, lender=owner)
    del owner
    assert not borrower.storage.is_owning and freed == []
    assert (download(borrower) == ramp(8)).all()
    del borrower
    assert freed.count(address) == 1


def test_use_after_release_raises(device, freed):
    tensor = upload(ramp(8), device)
    address, view = tensor.address, tensor.narrow(0, 1, 2)
    tensor.storage.release()
    tensor.storage.release()
    assert freed == [address]
    uses = [view.clone, lambda: view.address, lambda: view.to("cpu"), lambda: view.view([2]), lambda: view.copy_(view)]
    for use in uses:
        with pytest.raises(rt.AccessError, match="was released"):
            use()


def test_borrowers_see_their_owner_released(device):
    owner = rt.Storage.allocate(64, device=device)
    part = owner.part(16, 32).part(4, 4)
    assert part.address == owner.address + 20
    borrower = rt.from_blob(owner.address, [16], device=device, lender=rt.Tensor(owner, [16], "float32"))
    owner.release()
    for use in (lambda: rt.Tensor(part, [1], "int32"), borrower.clone):
        with pytest.raises(rt.AccessError, match="was released"):
            use()


def test_views_stay_within_their_storage(device):
    tensor = rt.empty([8], device=device)
    tensor.as_strided([2, 2], [6, 1])
    for beyond in (
        lambda: tensor.as_strided([2, 2], [7, 1]),
        lambda: tensor.as_strided([8], [1], offset=1),
        lambda: tensor.narrow(0, 7, 2),
        lambda: tensor.storage.part(30, 4),
    ):
        with pytest.raises(rt.AccessError):
            beyond()
    with pytest.raises(InputError, match="stride"):
        tensor.as_strided([2], [-1])


def test_bad_writes_raise(device):
    owner = upload(ramp(4), device)
    frozen = rt.from_blob(owner.address, [4], "int32", device=device, lender=owner, read_only=True)
    with pytest.raises(rt.AccessError, match="read-only"):
        frozen.view([2, 2]).copy_(owner.view([2, 2]))
    with pytest.raises(rt.AccessError, match="share memory"):
        owner.as_strided([4], [0]).copy_(owner)
    for other in (rt.empty([5], "int32"), rt.empty([4], "float32")):
        with pytest.raises(InputError, match="cannot copy"):
            owner.copy_(other)


def test_out_of_memory_names_the_device_the_request_and_what_was_free(device):
    with rt.Tracker() as tracker, pytest.raises(rt.OutOfMemoryError) as caught:
        rt.Storage.allocate(1 << 60, device=device)
    error = caught.value
    assert (error.device, error.requested) == (device.device, 1 << 60)
    assert f"on {device.device}: {1 << 60:,} bytes" in str(error)
    assert error.free is None or f"{error.free:,} were free" in str(error)
    assert tracker.peak[device.device].total == 0
    assert (download(upload(ramp(4), device)) == ramp(4)).all()


def test_memory_info_is_consistent(device):
    device.synchronize()
    info = device.memory_info()
    assert 0 <= (info.free or 0) <= info.total


def test_only_host_memory_is_open_to_the_host(device):
    tensor = upload(ramp(4), device)
    if device.is_host:
        assert np.asarray(tensor).ctypes.data == tensor.address
        return
    with pytest.raises(rt.AccessError, match="host cannot reach"):
        np.asarray(tensor)
    before = device.transfers
    download(tensor.clone())
    assert device.transfers - before == rt.Transfers(to_host=1, bytes_to_host=16)


def test_a_registered_device_is_opened_once_by_name():
    rt.register_backend("npu", Minimal)
    assert rt.get_backend("npu:1") is rt.get_backend("npu:1") is not rt.get_backend("npu:0")
    assert (download(rt.from_dlpack(ramp(3)).to("npu:1")) == ramp(3)).all()
    with pytest.raises(rt.DeviceError, match="no back end is registered for tpu:0"):
        rt.empty([1], device="tpu")


def test_the_emulated_device_has_a_capacity_and_checks_addresses():
    device = rt.EmulatedBackend(capacity="1KiB")
    held = rt.empty([200], device=device)
    with pytest.raises(rt.OutOfMemoryError, match="400 bytes were requested, and 224 were free"):
        rt.empty([100], device=device)
    for misuse in (
        lambda: rt.from_blob(held.address, [200]),
        lambda: rt.from_blob(held.address, [201], device=device),
        lambda: device.free(held.address + 4),
        lambda: device.copy(held.address, held.address, 4, rt.Direction.TO_HOST),
        lambda: np.from_dlpack(held),
    ):
        with pytest.raises(rt.AccessError):
            misuse()
    held.storage.release()
    assert device.memory_info() == rt.MemoryInfo(1024, 1024)
