"""A quick form of the sweep of XNNPACK: its kernels against the facts, and then snugfit's own rewrites."""

import pytest

from tests.support.random_programs import seeds
from tests.sweep.xnn_cases import IMAGES, KINDS, TANGLE, TYPES, types_of
from tests.sweep.xnn_plans import sweep_plans
from tests.sweep.xnn_trials import sweep, sweep_broadcasts


def test_each_kind_of_node_in_pieces_in_place_and_at_odd_addresses():
    cases = [
        (kind, types_of(kind)[(at + seed) % len(types_of(kind))], seed)
        for at, kind in enumerate(KINDS)
        for seed in seeds(4 if kind in IMAGES else 1)
    ]
    tally = sweep(cases)
    assert tally.faults == []
    assert tally.counts["graphs"] == len(cases)
    assert min(tally.counts[form] for form in ("pieces", "bands", "in place")) > 20


def test_a_maximum_is_known_to_change_the_sign_of_a_zero():
    tally = sweep_broadcasts([("Maximum", "fp32", 1)])
    assert tally.faults == []
    assert tally.counts["elements"] > 100


def test_tangles_keep_their_bits_when_split_at_every_separable_value():
    tally = sweep([(TANGLE, datatype, seed) for datatype in TYPES for seed in seeds(10)])
    assert tally.faults == []
    assert tally.counts["the facts of a unit"] > 150


@pytest.mark.parametrize(
    ("network", "precision"),
    [("convolutional", "fp32"), ("convolutional", "qint8"), ("perceptron", "qbint4"), ("attention", "fp16")],
)
def test_networks_are_planned_cut_and_proved(network, precision):
    tally = sweep_plans([(network, precision, 3 * seed) for seed in seeds(2)])
    assert tally.faults == []
    assert tally.counts["programs"] == len(seeds(2))
    assert tally.counts["cut"]
