import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import ndtr

from smdml.simulate import DESIGNS, Design, parts
from smdml.simulate.laws import LAWS


@pytest.mark.parametrize("name", DESIGNS)
def test_a_sample_holds_what_its_call_names(name):
    design = DESIGNS[name]
    sample = design.draw(seed=3, n=240)
    named = set(sample.formula.replace("~", "+").replace("|", "+").replace(" ", "").split("+"))
    stubs = {column.removesuffix("_a0") for column in sample.data}
    assert named <= stubs
    assert len(sample.data) == len(sample.theta) == len(sample.w) == 240
    assert design.target in sample.theta
    assert np.isfinite(sample.theta.to_numpy()).all()
    assert all(sample.theta[held].nunique() == 1 for held in design.constant)
    pd.testing.assert_frame_equal(sample.data, design.draw(seed=3, n=240).data)
    assert not sample.data.equals(design.draw(seed=4, n=240).data)


@pytest.mark.parametrize("model", LAWS)
def test_outcomes_are_drawn_from_the_likelihood(model):
    """Only then is the score's mean zero and its variance the information."""
    design, rng, n = DESIGNS[f"{model}_confounded"], np.random.default_rng(0), 40_000
    law, row = design.law, design.draw(seed=0, n=1)
    matrix = law.matrix(row.t[0][..., None], row.theta.shape[1])[..., 0]
    eta = (matrix @ row.theta.to_numpy().T).repeat(n, axis=1)
    y = law.draw(eta, rng.standard_normal(n), rng)
    score = law.score(y, eta)
    gap = score[:, None] * score - law.information(y, eta)
    for zero_mean in (score, gap):
        assert (np.abs(zero_mean.mean(-1)) <= 4 * zero_mean.std(-1) / np.sqrt(n) + 1e-12).all()


@pytest.mark.parametrize(
    "name", ["binary_t", "constant_slope", "few_clusters", "informative_weights"]
)
def test_the_infeasible_estimate_is_unbiased_and_spreads_as_the_bound_says(name):
    design, runs = replace(DESIGNS[name], n=800, nodes=32), 200
    estimates = pd.DataFrame([design.draw(seed).infeasible() for seed in range(runs)])
    errors = (estimates - design.truth) / design.bound
    assert errors.mean().abs().max() < 3.5 / np.sqrt(runs)
    assert (errors.std() - 1).abs().max() < 3.5 / np.sqrt(2 * runs)


@pytest.mark.parametrize("constant", [(), ("t",)])
def test_the_bound_of_a_treatment_effect_is_the_known_one(constant):
    """Hahn's E[1/v] for the average effect, Robinson's 1/E[v] for a constant one; v = Var(T|W)."""
    design = Design(
        LAWS["ols"],
        lambda x: {"Intercept": x[0], "t": 1.0},
        parts.first_only(1),
        parts.Regressors(lambda x, z: 1.0 * (z < np.tanh(2 * x[0]) * 1.3)),
        constant=constant,
    )
    propensity = ndtr(np.tanh(2 * np.random.default_rng(0).standard_normal(10**5)) * 1.3)
    v = propensity * (1 - propensity)
    variance = 1 / v.mean() if constant else np.mean(1 / v)
    assert design.bound["t"] == pytest.approx(np.sqrt(variance / design.n), rel=0.02)


def test_the_pseudo_true_tastes_solve_the_wrong_likelihood_and_the_mean_tastes_do_not():
    design = replace(DESIGNS["unobserved_tastes"], n=40_000, nodes=32)
    naive = replace(design, theta=lambda x: parts.personal_tastes(x, 0.0))
    assert ((design.draw(0).infeasible() - design.truth).abs() < 3.5 * design.bound).all()
    assert (naive.draw(0).infeasible() - naive.truth)["price"] > 3.5 * design.bound["price"]


def test_the_custom_likelihood_is_a_logistic_density():
    loglike = DESIGNS["custom_confounded"].draw(0, n=1).keywords["loglike"]
    theta = {"Intercept": torch.tensor(1.0), "t": 2.0, "log_scale": torch.tensor(3.0).log()}
    assert loglike(torch.tensor(7.0), {"t": 3.0}, theta).exp() == pytest.approx(1 / 12)


def test_a_copy_of_a_design_still_has_independent_rows():
    assert copy.deepcopy(DESIGNS["ols_confounded"]).draw(0, 50).groups is None
