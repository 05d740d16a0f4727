"""Programs from the stock exporter, beside the stock runtime."""

import importlib.util

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from snugfit import runtime as rt
from snugfit.errors import InputError
from snugfit.formats.reader import read_program
from tests.runtime.programs import Builder, assert_close, floats

pytest.importorskip("executorch")
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime

from tests.support.export import Function, export, export_manager


def draw(*sizes, seed=0):
    return torch.from_numpy(floats(*sizes, seed=seed))


def assert_matches_stock(data, calls):
    """Each call is made twice or more, since only the first goes step by step."""
    stock = Runtime.get().load_program(data).load_method("forward")
    programs = [rt.load(data), rt.load(data, checked=True)]
    for inputs in [*calls, *calls]:
        expected = [output.clone() for output in stock.execute([item.clone() for item in inputs])]
        for program in programs:
            for position, (got, wanted) in enumerate(zip(program(*inputs), expected, strict=True)):
                torch.testing.assert_close(
                    torch.from_dlpack(got), wanted, rtol=1e-4, atol=1e-5, msg=lambda text, at=position: f"{at}: {text}"
                )


def many_operators(self, x, indices):
    matrix, row = x[0, 0], x[0, 0, 0]
    last = x.to(memory_format=torch.channels_last)
    return (
        *(x.relu(), F.gelu(x, approximate="tanh"), F.hardtanh(x), F.leaky_relu(x), x.clamp(max=0.5), F.glu(x, 1)),
        *(x.softmax(1), x.log_softmax(-1), x.cumsum(2), x.sum(), x.mean((0, 2)), x.var(1), x.amax(1), x.argmax(-1)),
        *(*x.max(1), *x.topk(2), (x > 0).any(1), x.masked_fill(x < 0, 2), x.half(), torch.where(x > 0, x, row)),
        *(torch.div(indices, 2, rounding_mode="floor"), indices % 2, indices / 2, indices.relu(), x.pow(2), 1 - x),
        *(x.permute(3, 1, 0, 2), row.expand(3, -1), x[:, 1::2], *x.split([1, 3], 1), matrix.diagonal(), x.flip(1)),
        *(row.unfold(0, 2, 2), matrix.as_strided((2, 2), (1, 3), 1), row.repeat(2, 2), x.view(-1, 6), x.roll(1, 2)),
        *(torch.cat([x, x], 2), F.pad(x, (1, 0), value=3), F.pad(x, (1, 1, 1, 1), mode="reflect"), matrix.tril()),
        *(F.embedding(indices, matrix), matrix[indices], row.gather(0, indices), row.scatter_add(0, indices, row[:3])),
        *(matrix.index_put((indices,), row, accumulate=True), matrix.slice_scatter(matrix[:2], 0, 1, 3)),
        *(torch.full_like(x, 2), torch.arange(1, 5), matrix @ matrix, x[0] @ x[1], F.linear(matrix, matrix, row)),
        *(F.conv2d(x, self.weight, padding=1), F.conv_transpose2d(x, self.weight, stride=2), F.avg_pool2d(x, 2)),
        *(*F.max_pool2d(x, 2, return_indices=True), F.pixel_shuffle(x, 2), F.layer_norm(x, [6]), F.group_norm(x, 2)),
        *(F.interpolate(x, scale_factor=2.0), F.interpolate(x, size=(5, 7), mode="bilinear")),
        *(F.batch_norm(x, self.mean, self.mean.exp()), last, F.conv2d(last, self.weight), last.relu()),
    )


def test_many_operators():
    calls = [(draw(2, 4, 6, 6, seed=seed), torch.tensor([5, seed, 2])) for seed in range(2)]
    data = export(Function(many_operators, weight=draw(4, 4, 3, 3), mean=draw(4)), calls[0])
    assert len(read_program(data).methods[0].operators) > 50
    assert_matches_stock(data, calls)


def test_branches_and_loops():
    from functorch.experimental.control_flow import map as map_rows
    from torch._higher_order_ops.scan import scan

    def flow(_, x):
        rows = map_rows(lambda row: row.sin() + 1, x)
        carry, steps = scan(lambda carry, row: ((carry + row).tanh(), carry * 2), x[0].cos(), rows)
        return torch.cond(x.sum() > 0, lambda t: t.exp(), lambda t: -t, (carry,)) + steps

    positive = draw(3, 4).abs()
    assert_matches_stock(export(Function(flow), (positive,)), [(positive,), (-positive,)])


def test_dynamic_shapes_with_unplanned_inputs_and_outputs():
    def pairs(self, x):
        y = (x @ self.weight).view(x.shape[0] * 2, 2)
        return (y @ y.T).softmax(-1) + torch.arange(y.shape[0]), y.sum(0)

    data = export(
        Function(pairs, weight=draw(4, 4)),
        (draw(3, 4),),
        dynamic_shapes={"inputs": ({0: torch.export.Dim("n", min=2, max=8)},)},
        memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False),
    )
    assert_matches_stock(data, [(draw(n, 4, seed=seed),) for seed, n in enumerate([5, 5, 2, 8])])
    with pytest.raises(InputError, match=r"must be float32\[8, 4\] at most, not float32\[9, 4\]"):
        rt.load(data)(draw(9, 4))


def test_initialised_state_and_external_weights(tmp_path):
    def accumulate(self, x):
        return self.total.add_(x @ self.weight) * 2

    start, weight, x = draw(2, 4, seed=1), draw(4, 4, seed=2), draw(2, 4)
    module = Function(accumulate, total=start.clone(), weight=weight)
    manager = export_manager(module, (x,), external_constants=True, passes=[InitializedMutableBufferPass(["total"])])
    (tmp_path / "model.pte").write_bytes(manager.buffer)
    manager.write_tensor_data_to_file(str(tmp_path))
    with pytest.raises(InputError, match="external weights were not found: 'weight'"):
        rt.load(tmp_path / "model.pte")
    program = rt.load(tmp_path / "model.pte", data=list(tmp_path.glob("*.ptd")))
    for count in (1, 2):
        assert_close(program(x)[0], 2 * (start + count * x @ weight).numpy())


def test_delegates_on_the_emulated_device():
    from executorch.exir.backend.test.device_util import DeviceAwarePartitioner

    def add(_):
        return lambda call: torch.add(call.as_torch(0), call.as_torch(1), out=call.as_torch(2, writable=True))

    x, y = draw(4, 4), draw(4, 4, seed=1)
    module = Function(lambda _, x, y: (x + y).sin() + x)
    data = export(module, (x, y), partitioners=[DeviceAwarePartitioner("cuda:0")])
    program = rt.load(data, emulate=True, checked=True, delegates={"BackendWithCompilerDemo": add})
    assert program["forward"].memory.has_device_memory
    assert_close(program(x, y)[0], module(x, y).numpy())


INT8 = 1
HAS_CORTEX_M = importlib.util.find_spec("tosa_serializer") is not None


@pytest.mark.parametrize(
    "namespace",
    ["quantized_decomposed", pytest.param("cortex_m", marks=pytest.mark.skipif(not HAS_CORTEX_M, reason="tosa-tools"))],
)
def test_quantized_operators_run_through_their_references(namespace):
    b = Builder(48)
    x, coded = b.tensor([8], 0), b.tensor([8], 32, dtype="int8")
    b.call(f"{namespace}::quantize_per_tensor.out", x, 0.01, 3, -128, 127, INT8, coded)
    out_dtype = [None] if namespace == "quantized_decomposed" else []
    result = b.call(
        f"{namespace}::dequantize_per_tensor.out", coded, 0.01, 3, -128, 127, INT8, *out_dtype, b.tensor([8], 0)
    )
    given = floats(8)
    expected = (np.clip(np.round(given / 0.01) + 3, -128, 127) - 3) * 0.01
    assert_close(rt.load(b.build([x], [result]), checked=True)(given)[0], expected)


def test_a_quantized_embedding_and_a_cache_update():
    b = Builder(256)
    table, scales = np.arange(12, dtype=np.int8).reshape(3, 4), np.float32([1, 2, 3])
    token, cache = b.tensor([1, 1, 1], 0, dtype="int64"), b.tensor([1, 2, 1, 4], 64)
    row = b.tensor([1, 1, 1, 4], 16)
    b.call(
        "quantized_decomposed::embedding_byte.out", b.constant(table), b.constant(scales), None, -128, 127, token, row
    )
    b.call("llama::update_cache.out", row, cache, 1, b.tensor([1], 32))
    (result,) = rt.load(b.build([token], [cache]), checked=True)(np.array([[[2]]]))
    assert_close(result.view([2, 4]), [np.zeros(4), table[2] * 3])
