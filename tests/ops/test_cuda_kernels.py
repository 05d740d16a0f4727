"""The table of missing CUDA kernels, against the one that torch tests itself by."""

import pytest

from snugfit.dtypes import BY_NAME
from snugfit.ops.cuda_kernels import cuda_lacks

# These only call other operators, and never appear in a program.
COMPOSITES = ("interpolate", "local_response_norm", "upsample_bilinear", "__rmatmul__")


def test_every_type_that_torch_has_only_on_the_cpu_is_listed():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    lacking = {
        (info.aten_name.rpartition(".")[2], str(dtype).removeprefix("torch."))
        for info in op_db
        for dtype in set(info.dtypes) - set(info.dtypesIfCUDA)
    }
    assert ("mm", "int32") in lacking
    missed = {
        (name, dtype)
        for name, dtype in lacking
        if name not in COMPOSITES and not cuda_lacks(f"aten::{name}.out", [BY_NAME[dtype]])
    }
    # torch lists bfloat16 products only when it finds a GPU.
    assert {dtype for name, dtype in missed if "mm" in name or name in ("matmul", "bilinear")} <= {"bfloat16"}
    assert not {name for name, _ in missed if "mm" not in name} - {"matmul", "bilinear"}


@pytest.mark.parametrize(
    ("operator", "dtypes", "lacks"),
    [
        ("convolution.out", ["int64", "int64"], True),
        ("max_pool2d_with_indices.out", ["int8", "int8", "int64"], True),
        ("max_pool2d_with_indices.out", ["float32", "float32", "int64"], False),
        ("upsample_bilinear2d.vec_out", ["uint8", "uint8"], True),
        ("upsample_nearest2d.vec_out", ["uint8", "uint8"], False),
        ("mul.out", ["int32", "uint16", "int32"], True),
        ("mul.out", ["int32", "bool", "int32"], False),
    ],
)
def test_operators_as_programs_name_them(operator, dtypes, lacks):
    assert cuda_lacks(f"aten::{operator}", [BY_NAME[name] for name in dtypes]) is lacks
