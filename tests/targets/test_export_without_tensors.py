"""The export plug-in, on methods that take or return no tensor."""

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.runtime import Runtime

import snugfit
from snugfit.export import Planner


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: (3,), (torch.ones(4),)),
        (lambda x: (True, 2.5), (torch.ones(4),)),
        (lambda n: (n + 1,), (2,)),
        (lambda n: (torch.full((4,), n) + 1,), (2,)),
        (lambda: (3,), ()),
    ],
)
def test_it_exports_and_runs(function, inputs):
    edge = to_edge(torch.export.export(Function(function), inputs))
    file = bytes(edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=Planner())).buffer)
    assert snugfit.verify(file).ok
    program = Runtime.get().load_program(file)
    torch.testing.assert_close(tuple(program.load_method("forward").execute(inputs)), function(*inputs))
