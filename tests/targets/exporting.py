"""Lower a model once, and plan it in several ways."""

import copy
import warnings

import torch
from executorch.exir import ExecutorchBackendConfig

from snugfit.formats.reader import read_program
from tests.support.builder import floats
from tests.support.export import to_edge


def squares(seed, side=8):
    return (torch.from_numpy(floats(side, side, seed=seed)),)


def lowered(module, inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return to_edge(module, inputs, **options)


def exported(edge, planner=None, *, prepare=None, **config):
    """`prepare` is given a copy of the edge program, to pin its nodes."""
    edge = copy.deepcopy(edge)
    if prepare:
        prepare(edge)
    config |= {"memory_planning_pass": planner} if planner else {}
    return bytes(edge.to_executorch(ExecutorchBackendConfig(**config)).buffer)


def nodes(module, text):
    """Of a graph module and all inside it, those whose name has `text` in it."""
    graphs = (inner.graph for inner in module.modules() if isinstance(inner, torch.fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes if text in node.name]


def arenas(file):
    return [method.arena_sizes[1:] for method in read_program(file).methods]
