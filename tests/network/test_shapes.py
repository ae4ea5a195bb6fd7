"""Sums of simple shapes, against the functions that made the data."""

import pytest
import torch

from smdml.network.shapes import Shapes, Sums
from smdml.tuning import Tuning

FUNCTIONS = {
    "nothing": lambda x: 0 * x[0],
    "line": lambda x: 0.5 * x[1],
    "step": lambda x: 1.0 * (x[2] > 0.4),
    "kink": lambda x: x[3].abs(),
    "corner": lambda x: 1.5 * ((x[0] > 0) & (x[1] < 0.4)),
    "dummy": lambda x: x[4],
}


@pytest.fixture(scope="module")
def x():
    x = torch.randn(6, 4000, generator=torch.Generator().manual_seed(0))
    return torch.cat([x[:4], 1.0 * (x[4:5] > 0), torch.ones(1, 4000), x[5:]])


def fitted(x, y, weights, counts=1.0):
    return Sums.fit(
        Shapes.of(x), x, y[None], weights[None] / weights.sum(), torch.ones(4000) / counts, Tuning()
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_found_from_the_rows_that_have_weight(x, name):
    inputs, truth, seen = x[:-1], FUNCTIONS[name](x), torch.arange(4000) < 2000
    sums = fitted(inputs, (truth + x[-1]).where(seen, 99), 1.0 * seen)
    assert (sums(inputs)[0] - truth)[~seen].square().mean() < 0.05 * truth.var() + 0.005


def test_rows_that_stand_for_many_are_shrunk_less(x):
    inputs, y = x[:-1], 0.01 * x[0] + x[-1]
    slope = (x[0] @ y) / (x[0] @ x[0])
    few, many = (fitted(inputs, y, torch.ones(4000), n)(inputs)[0] for n in (1.0, 1e4))
    assert few.std() < many.std() / 2 and many.std() > slope.abs()


def test_a_dummy_has_one_shape_and_the_same_prior_as_a_number(x):
    shapes = Shapes.of(x[:5])
    assert (shapes.inputs == 4).sum() == 1
    assert shapes.inputs.bincount(shapes.prior).tolist() == pytest.approx([0.2] * 5)
