"""What the decoder's caches must not change."""

import copy
import struct
from dataclasses import replace

import pytest

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.constants import ConstantPool
from snugfit.formats.flat import Decoder, Table
from snugfit.formats.reader import read_program
from tests.support.builder import Builder, floats


def test_values_that_only_compare_equal_stay_apart():
    values = (p.Double(0.0), p.Double(-0.0), p.DoubleList((0.0,)), p.DoubleList((-0.0,)), p.Int(1), p.Bool(True))
    read = read_program(Builder().build(*values)).methods[0].values
    assert repr(read) == repr(values)


def test_fields_that_overlap_are_each_read():
    file = struct.pack("<I4HiI", 12, 8, 8, 4, 5, 8, 0x04030201)
    assert Decoder(Span.of(file)).root(Table("a pair", "IB")) == (0x04030201, 2)


def test_a_list_whose_length_was_seen_before_is_still_checked():
    table = Table("two lists", ["[i", "[i"])
    file = struct.pack("<I4HiII", 12, 8, 12, 4, 8, 8, 8, 16) + struct.pack("<6i", 2, 5, 6, 2, 7, 8)
    assert Decoder(Span.of(file)).root(table) == ((5, 6), (7, 8))
    with pytest.raises(InputError, match="outside the file"):
        Decoder(Span.of(file[:-1])).root(table)


def test_a_tensor_keeps_every_other_field_when_placed_and_its_size_follows_its_shape():
    b = Builder()
    fields = {"info": p.TensorInfo(name="n"), "requires_grad": True, "layout": 2, "storage_offset": 3}
    tensor = b.values[b.tensor([2, 3], dynamic=True, order=(1, 0), **fields)]
    place = p.Allocation(1, 16)
    assert {tensor.placed(place, 4)} == {replace(tensor, allocation=place, data_index=4)}
    assert (copy.deepcopy(tensor).nbytes, replace(tensor, sizes=(5, 1)).nbytes) == (24, 20)


def test_a_copy_of_a_pool_shares_its_constants_but_not_what_is_added():
    b = Builder()
    weight = b.constant(floats(4))
    pool = ConstantPool(read_program(b.build(b.op("neg.out", weight))))
    twin, tensor = pool.copy(), b.values[weight]
    assert twin.find(tensor) == pool.find(tensor)
    first, second = twin.add(Span.of(b"a")), pool.add(Span.of(b"b"))
    assert (twin.number(first, 0), pool.number(second, 0)) == (2, 2)
    assert [each.find(tensor.placed(None, 2))[0] for each in (twin, pool)] == [first, second]
