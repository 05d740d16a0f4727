"""Real programs from the stock exporter."""

import warnings

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower


class Function(torch.nn.Module):
    """A module that calls `function(self, *inputs)`, with `buffers` registered on it."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def to_edge(module, inputs, *, dynamic_shapes=None, partitioners=None):
    """`module` may be a dict of methods, which all take `inputs`."""
    methods = module if isinstance(module, dict) else {"forward": module}
    with torch.no_grad():
        exported = {
            name: torch.export.export(method, inputs, dynamic_shapes=dynamic_shapes) for name, method in methods.items()
        }
    checks = EdgeCompileConfig(_check_ir_validity=False)
    return to_edge_transform_and_lower(exported, partitioner=partitioners, compile_config=checks)


def export_manager(module, inputs, *, dynamic_shapes=None, partitioners=None, **config):
    """`config` goes to ExecutorchBackendConfig."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        edge = to_edge(module, inputs, dynamic_shapes=dynamic_shapes, partitioners=partitioners)
        return edge.to_executorch(ExecutorchBackendConfig(**config))


def export(module, inputs, **options):
    return bytes(export_manager(module, inputs, **options).buffer)
