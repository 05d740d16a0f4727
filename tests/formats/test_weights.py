"""The index of a .ptd, as ExecuTorch's serializer writes it."""

import pytest
from executorch.exir._serialize.data_serializer import DataEntry, DataPayload
from executorch.exir.scalar_type import ScalarType
from executorch.exir.tensor_layout import TensorLayout
from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.weights import find_weights, read_weights

MATRIX, OPAQUE = bytes(range(12)), b"opaque"


def ptd(prefix=""):
    layout = TensorLayout(ScalarType.HALF, [2, 3], [1, 0])
    entries = {"matrix": DataEntry(0, 16, layout), "tied": DataEntry(0, 16, layout), "blob": DataEntry(1, 16, None)}
    payload = DataPayload([MATRIX, OPAQUE], {prefix + key: entry for key, entry in entries.items()})
    return bytes(FlatTensorSerializer().serialize(payload))


@pytest.fixture(scope="module")
def file():
    return ptd()


def test_keys_data_and_layouts(file):
    weights = read_weights(file)
    assert {key: weight.data.read() for key, weight in weights.items()} == {
        "matrix": MATRIX,
        "tied": MATRIX,
        "blob": OPAQUE,
    }
    assert weights["matrix"].data is weights["tied"].data
    assert (weights["matrix"].layout.describe(), weights["matrix"].layout.dim_order) == ("float16[2, 3]", (1, 0))
    assert weights["blob"].layout is None


def test_every_truncation_is_refused(file):
    for size in range(file.index(OPAQUE) + len(OPAQUE)):
        with pytest.raises(InputError):
            read_weights(file[:size])


@pytest.mark.parametrize(("old", "new"), [(b"FT01", b"FT02"), (b"FH01", b"FH02")])
def test_another_format_is_named(file, old, new):
    with pytest.raises(UnsupportedError, match=new.decode()):
        read_weights(file.replace(old, new))


def test_the_file_beside_a_program_serves_unless_others_are_named(file, tmp_path):
    (tmp_path / "model.v2.ptd").write_bytes(file)
    assert "matrix" in find_weights(tmp_path / "model.v2.pte")
    assert not find_weights(tmp_path / "model.pte")
    assert set(find_weights(tmp_path / "model.v2.pte", ptd("other."))) == {"other.matrix", "other.tied", "other.blob"}
    assert len(find_weights(b"", [file, ptd("other.")])) == 6
    with pytest.raises(InputError, match="both hold 'blob'"):
        find_weights(b"", [file, file])
