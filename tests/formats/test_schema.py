"""Our tables describe the schema that ExecuTorch ships, and what goes beyond them is never dropped."""

import importlib.util
import re
import struct
from dataclasses import replace
from pathlib import Path

import pytest

import snugfit
from snugfit.dtypes import BY_CODE
from snugfit.formats import program as p
from snugfit.formats import tables, weights
from snugfit.formats.flat import Encoder, Table, Union
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from tests.support.builder import Builder

WHEEL = Path(next(iter(importlib.util.find_spec("executorch").submodule_search_locations)))
CODES = {"bool": "?", "byte": "b", "ubyte": "B", "uint8": "B", "int": "i", "int32": "i", "uint": "I", "uint32": "I"}
CODES |= {"long": "q", "int64": "q", "uint64": "Q", "double": "d", "string": "text"}


def definitions(*files):
    """{name: (table, enum or union, its members as written)}"""
    text = re.sub(r"//.*|executorch_flatbuffer\.", "", "".join((WHEEL / file).read_text() for file in files))
    return {
        name: (kind, [member.strip() for member in re.split("[;,]", body) if member.strip()])
        for kind, name, body in re.findall(r"(table|enum|union) (\w+)[^{]*\{([^}]*)\}", text)
    }


def their_shape(name, schema):
    if name.startswith("["):
        inner = their_shape(name[1:-1], schema)
        return f"[{inner}" if isinstance(inner, str) else [inner]
    if name in CODES:
        return CODES[name]
    kind, members = schema[name]
    if kind == "enum":
        return "b"
    if kind == "union":
        return {tag: their_shape(member, schema) for tag, member in enumerate(members, 1)}
    assert all(re.search(r"= (0|CPU)$", member) for member in members if "=" in member), "a default is not zero"
    return tuple(their_shape(re.search(r": *([\w\[\]]+)", member)[1], schema) for member in members)


def our_shape(field):
    if isinstance(field, Table):
        return tuple(map(our_shape, field.fields))
    if isinstance(field, Union):
        return dict(enumerate(map(our_shape, field.tables), 1))
    return [our_shape(field[0])] if isinstance(field, list) else "[B" if field in ("blob", "bytes") else field


def test_tables_agree_with_the_schema():
    schema = definitions("schema/program.fbs", "schema/scalar_type.fbs")
    assert our_shape(tables.PROGRAM) == their_shape("Program", schema)
    assert [member.split()[0].lower() for member in schema["DeviceType"][1]] == list(p.DEVICE_TYPES)
    folder = "extension/flat_tensor/serialize"
    schema = definitions(f"{folder}/flat_tensor.fbs", f"{folder}/scalar_type.fbs")
    assert our_shape(weights._INDEX) == their_shape("FlatTensor", schema)


def test_element_types_agree_with_the_exporter():
    from executorch.exir.tensor import scalar_type_table

    for dtype, code in scalar_type_table.items():
        assert (f"torch.{BY_CODE[code]}", BY_CODE[code].itemsize) == (str(dtype), dtype.itemsize)
    declared = definitions("schema/scalar_type.fbs")["ScalarType"][1]
    assert {int(member.split()[-1]) for member in declared} <= BY_CODE.keys()


def relu():
    b = Builder()
    return b.build(b.op("relu.out", b.input([4])))


def written_with(name, change):
    """The program as a later release might write it: `change` takes the table called `name` and gives another."""

    def changed(field):
        if isinstance(field, Table):
            field = replace(field, fields=list(map(changed, field.fields)))
            return change(field) if field.name == name else field
        if isinstance(field, Union):
            return Union(*zip(field.tags, map(changed, field.tables), strict=True))
        return [changed(field[0])] if isinstance(field, list) else field

    encoder = Encoder(8, 16)
    file = encoder.root((0, read_program(relu()).methods, (), (), (), None, None, None), changed(tables.PROGRAM))
    encoder.head[4:8] = b"ET12"
    return file.read()


def with_new_field(name, value):
    return written_with(name, lambda t: replace(t, fields=[*t.fields, "I"], split=lambda item: (*t.split(item), value)))


@pytest.mark.parametrize("name", ["the program", "a method", "a chain", "a tensor", "an allocation", "a call", "value"])
def test_an_unknown_field_is_read_past_but_never_dropped(name, tmp_path):
    file = with_new_field(name, 7)
    with pytest.raises(snugfit.UnsupportedError, match=f"of {name}, which this snugfit does not know"):
        snugfit.plan(file, tmp_path / "small.pte")
    assert not list(tmp_path.iterdir())
    assert snugfit.estimate(file).ram_bytes == snugfit.estimate(relu()).ram_bytes
    assert snugfit.verify(file, against=file).verdict == "unproven"


def test_an_unknown_field_at_its_default_does_no_harm():
    assert snugfit.plan(with_new_field("a tensor", 0)).to_bytes()


@pytest.mark.parametrize(
    ("name", "slot", "number", "message"),
    [
        ("the program", 0, 1, "schema version is 1"),
        ("a tensor", 0, 99, r"element type \(99\)"),
        ("a tensor", 8, 3, r"kind of shape \(3\)"),
    ],
)
def test_an_unknown_number_is_refused(name, slot, number, message):
    def change(table):
        return replace(
            table, split=lambda item: [number if at == slot else f for at, f in enumerate(table.split(item))]
        )

    with pytest.raises(snugfit.UnsupportedError, match=message):
        read_program(written_with(name, change))


@pytest.mark.parametrize("name", ["value", "instruction"])
def test_an_unknown_kind_is_refused(name):
    def change(table):
        (union,) = table.fields
        unused = [(type("Unused", (), {}), union.tables[0]) for _ in range(20)]
        return replace(table, fields=[Union(*unused, *zip(union.tags, union.tables, strict=True))])

    with pytest.raises(snugfit.UnsupportedError, match=f"a kind of {name}"):
        read_program(written_with(name, change))


def test_headers_of_other_releases():
    b = Builder()
    file = b.build(b.op("mul.out", b.input([2]), b.constant([1.0, 2.0])))
    for old, new, message in ((b"ET12", b"ET13", "its format is ET13"), (b"eh00", b"eh01", "its header is eh01")):
        with pytest.raises(snugfit.UnsupportedError, match=message):
            read_program(file.replace(old, new))
    shorter, longer = (read_program(file[:12] + struct.pack("<I", size) + file[16:]) for size in (24, 40))
    assert encode_program(shorter).read() == file
    with pytest.raises(snugfit.UnsupportedError, match="a header of 40 bytes"):
        encode_program(longer)
