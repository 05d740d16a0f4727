"""The .ptd layout of early 2025, which has the identifier and the version of today's."""

import struct

import pytest

from snugfit.errors import InputError
from snugfit.formats import tables
from snugfit.formats.flat import Encoder, Table
from snugfit.formats.weights import read_weights

DATA = bytes(range(64))
TENSOR = Table("a tensor", ["text", "b", "[i", "[B", "I", "Q"])
INDEX = Table("the index", ["I", "I", [TENSOR], [tables.SEGMENT], [Table("an entry", ["text", "I"])]])


def older(tensors, named=None):
    encoder = Encoder(48, 16)
    size = encoder.root((0, 16, tensors, [(0, 48), (48, 16)], named), INDEX).size
    struct.pack_into("<4s4sIQQQQ", encoder.head, 4, b"FT01", b"FH01", 40, 48, size - 48, 1024, len(DATA))
    return bytes(encoder.head).ljust(1024, b"\0") + DATA


@pytest.mark.parametrize(("code", "dtype", "itemsize"), [(6, "float32", 4), (0, "uint8", 1)])
def test_tensors_share_a_segment(code, dtype, itemsize):
    weights = read_weights(older([("weight", code, (2, 3), (0, 1), 0, 0), ("bias", code, (3,), (0,), 0, 32)]))
    assert weights["weight"].data.read() == DATA[: 6 * itemsize]
    assert weights["bias"].data.read() == DATA[32 : 32 + 3 * itemsize]
    assert weights["weight"].layout.describe() == f"{dtype}[2, 3]"


def test_named_data_has_a_segment_to_itself():
    assert read_weights(older([], [("blob", 1)]))["blob"].data.read() == DATA[48:]


def test_a_tensor_beyond_its_segment_is_refused():
    with pytest.raises(InputError, match="older layout"):
        read_weights(older([("weight", 6, (13,), (0,), 0, 0)]))
