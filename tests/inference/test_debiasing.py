"""The correction, against the infeasible estimate that knows θ(W) and Λ(W)."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch

import smdml
import smdml.formula.api as smf
from smdml.estimators.debiased import Debiased
from smdml.inference.expansions import find_expansions
from smdml.inference.sampling import Sampling
from smdml.inference.signals import Signals
from smdml.likelihood.indices import IndexBlock, Indices
from smdml.likelihood.information import Information
from smdml.likelihood.likelihood import Likelihood
from smdml.numerics import to_device
from smdml.simulate import DESIGNS
from smdml.tuning import Tuning

pytestmark = pytest.mark.filterwarnings("ignore::smdml.exceptions.SmdmlWarning")


def drawn(name, seed, n=None):
    sample = DESIGNS[name].draw(seed, n)
    return sample, getattr(smf, sample.design.model)(sample.formula, sample.data, **sample.keywords)


def fit(name, seed, n=None, **options):
    sample, model = drawn(name, seed, n)
    return sample, model.fit(**sample.fit_keywords | options)


def paired_bias(name, runs, tuning=None):
    """Return the mean distance from the infeasible estimate, and the error, in bounds."""
    gaps, errors = [], []
    for seed in range(runs):
        sample, model = drawn(name, seed)
        results = model.fit_by(Debiased(seed=seed, tuning=tuning or Tuning()))
        gaps.append(results.params - sample.infeasible())
        errors.append(results.bse)
    return (sum(values) / runs / DESIGNS[name].bound for values in (gaps, errors))


@pytest.mark.parametrize(
    "name",
    [
        "ols_confounded",
        "tobit_confounded",
        "constant_slope",
        "steps",
        "irrelevant_w",
        "high_cardinality_w",
    ],
)
def test_averages_are_nearly_unbiased_and_efficient_under_confounding(name):
    # One run's distance has a spread of about 0.35, so four put the mean within 0.35 of the bias.
    bias, error = paired_bias(name, 4)
    assert bias.abs().max() < 0.75
    assert error.between(0.85, 1.2).all()


def test_that_check_fails_with_one_average_lambda():
    bias, _ = paired_bias(
        "high_cardinality_w",
        2,
        Tuning(local_information=False, balance=False, damping=False, second_order=False),
    )
    assert abs(bias["t"]) > 1.5


def test_without_the_second_order_term_sigma_is_too_large():
    bias, _ = paired_bias("tobit_confounded", 2, Tuning(second_order=False))
    assert bias["log_sigma"] > 0.75


def test_a_shared_threshold_is_found():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.integers(50, 80, 1500), "z": rng.normal(size=1500)})
    data["t"] = 2.0 * (data.age >= 65) + rng.normal(size=1500)
    data["y"] = data.t + 2.0 * (data.age >= 65) + rng.normal(size=1500)
    results = smf.ols("y ~ t | age + z", data).fit(n_rep=1)
    assert results.fit.predictor.scaling.expansions[0].threshold == 64.5
    assert abs(results.params["t"] - 1) < 3 * results.bse["t"] < 0.1


def test_counts_in_cells_are_dealt_across_folds_like_rows():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"w": rng.integers(6, size=6000), "t": rng.integers(3, size=6000)})
    rows["y"] = rng.logistic(size=6000) < 0.3 * rows.w - 1 + (0.2 * rows.w - 0.2) * rows.t
    cells = rows.value_counts().reset_index()
    whole = smf.logit("y ~ t | w", rows).fit()
    counted = smf.logit("y ~ t | w", cells, freq_weights="count").fit()
    assert ((counted.params - whole.params).abs() < 0.4 * whole.bse).all()
    np.testing.assert_allclose(counted.bse, whole.bse, rtol=0.1)


def test_a_regressor_that_w_determines_gets_a_wide_interval_and_a_warning():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"a": rng.uniform(0, 6, 1500), "e": rng.normal(size=1500)})
    data["d"] = np.sin(data.a) + 0.02 * rng.normal(size=1500)
    data["y"] = data.d + np.cos(2 * data.a) + data.e
    with pytest.warns(UserWarning, match="overlap.*'d'"):
        results = smf.ols("y ~ d | a", data).fit(n_rep=1)
    assert results.bse["d"] > 10 * smf.ols("y ~ d", data).fit().bse["d"]


def test_the_spread_across_splits_is_in_the_error():
    _, results = fit("tobit_confounded", 0, 400, n_rep=3)
    from_rows = np.sqrt((results.influence**2).sum()) / 400
    assert (results.bse > from_rows).all() and (results.bse < 1.3 * from_rows).all()


def test_a_fit_leaves_global_state_alone_and_repeats_exactly():
    def state():
        seeds = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
        return seeds, torch.get_num_threads(), torch.get_default_dtype()

    before, first = state(), fit("logit_confounded", 0, 400, n_rep=1)[1]
    assert state() == before
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            second = fit("logit_confounded", 0, 400, n_rep=1)[1]
    finally:
        torch.set_default_dtype(before[-1])
    assert first.params.equals(second.params) and first.theta.equals(second.theta)


def test_every_tensor_of_a_split_moves_to_the_device():
    working = fit("nlogit_confounded", 0, 600, n_rep=1)[1].fit.working
    moved = to_device(working, "meta")
    block, networks = moved.units.likelihood.indices.blocks[0], moved.splits[0].theta
    tensors = [
        moved.units.x,
        moved.splits[0].partition.folds.codes,
        block.positions,
        networks.coordinates.axes,
    ]
    assert all(tensor.is_meta for tensor in [*tensors, *networks.stack.weights])
    assert to_device(working, "cpu") is working and not working.units.x.is_meta


def test_one_extreme_choice_moves_the_average_no_further_than_maximisation_would():
    rng, n = np.random.default_rng(3), 2000
    data = pd.DataFrame({"w": rng.integers(4, size=n), "t": rng.normal(size=n)})
    data["y"] = rng.logistic(size=n) < 0.5 * data.w - data.t
    extreme = data.copy()
    extreme.loc[0, ["t", "y"]] = 100.0, True

    def by_cell(frame):
        return np.mean(
            [smf.logit("y ~ t", cell).fit().params["t"] for _, cell in frame.groupby("w")]
        )

    clean, pulled = (smf.logit("y ~ t | C(w)", frame).fit() for frame in (data, extreme))
    assert 0 < pulled.params["t"] - clean.params["t"] < by_cell(extreme) - by_cell(data)
    assert (clean.record.estimator.n_rep, pulled.record.estimator.n_rep) == (1, 3)
    extreme.loc[0, "t"] = 1000.0
    with pytest.warns(smdml.SmdmlWarning, match="No valid interval exists for .*'t'.*outliers"):
        assert smf.logit("y ~ t | C(w)", extreme).fit().bse["t"] == np.inf


def test_a_correction_that_does_the_networks_work_is_warned_of():
    with pytest.warns(UserWarning, match=r"correction moves \['t'\]"):
        fit("ols_confounded", 0, network=smdml.Network(learning_rate=1e-9))


@dataclass(frozen=True)
class Couples(Likelihood):
    """Another kind of likelihood: a unit is two normal outcomes with one mean."""

    outcomes: torch.Tensor
    weights: torch.Tensor

    def map(self, change):
        return Couples(change(self.outcomes), change(self.weights))

    def loglikeobs(self, theta):
        return -0.5 * (self.outcomes - theta[0]).square().sum(0)

    def score_obs(self, theta):
        return (self.outcomes - theta[0]).sum(0, keepdim=True)

    def totals(self, theta):
        value, score = self.loglikeobs(theta), self.score_obs(theta)
        return value @ self.weights, score @ self.weights, -2 * self.weights.sum().view(1, 1)

    def expected_information(self, theta):
        own = Indices((IndexBlock.of_parameters([0], len(self)),), 1)
        return Information(lambda units: 2 * torch.ones_like(self.weights[None, None, units]), own)

    def starting_equations(self, theta):
        _, gradient, hessian = self.totals(theta)
        return gradient, -hessian

    observed_information, canonical = expected_information, True
    draw = outcome = shift_to = None


def test_inference_needs_only_the_likelihoods_interface():
    rng = np.random.default_rng(4)
    w = rng.normal(size=800)
    outcomes = np.sin(w) + 1 + rng.normal(size=(2, 800))
    plain = smf.ols("y ~ 1 | w", pd.DataFrame({"y": outcomes.mean(0), "w": w}))
    ones = torch.ones(800, dtype=torch.float64)
    specification = plain.specification(Sampling(ones, ones), "HC0")
    couples = replace(specification, likelihood=Couples(torch.tensor(outcomes), ones))
    fit = Debiased(n_rep=1)(couples).fit
    error = outcomes.mean(0).std() / 800**0.5
    assert float(fit.coefficients.value) == pytest.approx(outcomes.mean(), abs=0.2 * error)
    assert float(fit.coefficients.error) == pytest.approx(error, rel=0.05)
    assert np.corrcoef(fit.theta[0], np.sin(w))[0, 1] > 0.95


def test_a_step_in_a_large_sample_is_placed_on_all_of_its_rows():
    w, noise = torch.randn(2, 1, 300_000, generator=torch.Generator().manual_seed(0)).double()
    signals, ones = Signals.tamed(0.4 * (w > 0.3) + noise, 1), torch.ones_like(w[0])
    step, *_ = find_expansions(w, signals, Sampling(ones, ones), Tuning())
    assert ((w > step.threshold) != (w > 0.3)).sum() < 150


def test_only_a_curved_function_of_theta_has_noise_of_second_order():
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(1500, 4)), columns=["y", "t", "a", "b"])
    results = smf.ols("y ~ t | a + b", data).fit(n_rep=1)
    found = results.estimate(lambda theta: {"line": theta["t"], "square": theta["t"] ** 2})
    assert found.bse["line"] == pytest.approx(results.bse["t"])
    # At θ = 0 the square has no first-order error. The mean and two slopes give √6 of these.
    assert found.bse["square"] > 6**0.5 * results.bse["t"] ** 2
    assert abs(found.tvalues["square"]) < 3
