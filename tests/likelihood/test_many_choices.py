"""The paths for many alternatives give what plain autograd gives."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from smdml.likelihood.derivatives import expected_information, observed_information
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.information import Information


def races(cases, runners, field, seed=0):
    """Each case offers between two and `field` of the runners."""
    rng = np.random.default_rng(seed)
    shape = cases, field
    x, z, w = rng.normal(size=shape), rng.normal(size=shape), rng.normal(size=(cases, 1))
    offered = np.arange(field) < rng.integers(2, field + 1, (cases, 1))
    utility = np.where(offered, (0.3 * w - 1) * x + 0.5 * z + rng.gumbel(size=shape), -np.inf)
    columns = {
        "case": np.arange(cases)[:, None],
        "runner": np.sort(rng.random((cases, runners)).argsort(1)[:, :field], 1),
        "lane": np.arange(field),
        "y": utility == utility.max(1, keepdims=True),
        "weight": rng.uniform(0.5, 2, (cases, 1)),
        "x": x,
        "z": z,
        "w": w,
    }
    return pd.DataFrame({k: np.broadcast_to(v, shape)[offered] for k, v in columns.items()})


NESTS = {"nests": {"low": [0, 1, 2], "high": [5, 6, 7, 8]}}


@pytest.fixture(
    params=[
        (smf.clogit, "y ~ x + z - 1", {}),
        (smf.clogit, "y ~ x + by_alt(w)", {}),
        (smf.nlogit, "y ~ x + z - 1", NESTS),
        (smf.nlogit, "y ~ x + z", NESTS),
    ]
)
def point(request):
    model, formula, keywords = request.param
    data = races(120, 9, 7)
    built = model(formula, data, case="case", alt="runner", weights="weight", **keywords)
    size = len(built.parameters.names)
    return built.likelihood, torch.from_numpy(np.random.default_rng(1).uniform(0.4, 0.9, size))


def test_totals(point):
    likelihood, theta = point

    def total(theta):
        return likelihood.loglikeobs(theta) @ likelihood.weights

    functional = torch.autograd.functional
    expected = total(theta), functional.jacobian(total, theta), functional.hessian(total, theta)
    for form in (likelihood, likelihood.compact):
        for found, wanted in zip(form.totals(theta), expected, strict=True):
            assert_allclose(found, wanted, rtol=1e-10, atol=1e-10)


def test_information_along_axes(point):
    likelihood, theta = point
    given = likelihood.family, likelihood.y, likelihood.indices(theta)
    axes = torch.from_numpy(np.random.default_rng(2).normal(size=(len(theta), 2)))
    pairs = [
        (likelihood.expected_information(theta), expected_information(*given)(slice(None))),
        (likelihood.observed_information(theta), observed_information(*given)),
    ]
    for found, dense in pairs:
        plain, rows = Information(lambda r, h=dense: h[..., r], likelihood.indices), slice(7, 90)
        assert_allclose(found.matrices(rows, axes), plain.matrices(rows, axes), atol=1e-10)
        assert_allclose(found.inner(rows), dense[..., rows], atol=1e-12)


def test_factors_square_to_the_information_on_average(point):
    likelihood, theta = point
    copies, axes = 20_000, torch.eye(len(theta), dtype=torch.float64)
    case = int(likelihood.y[1:].sum(0).argmax())
    information = likelihood[torch.full((copies,), case)].expected_information(theta)
    factors = information.factors(axes, torch.Generator().manual_seed(0)).double()
    wanted = information.matrices(slice(0, 1), axes)[0]
    gap = torch.einsum("kan,kbn->ab", factors, factors) / copies - wanted
    # An entry of one draw has a variance of at most twice the product of the two diagonals.
    noise = (2 * wanted.diagonal().outer(wanted.diagonal()) / (3 * copies)).sqrt()
    assert (gap.abs() <= 5 * noise + 1e-7).all()


@pytest.mark.parametrize("formula", ["y ~ x + z - 1", "y ~ x + z - 1 | w"])
def test_runners_cost_and_give_what_lanes_do(formula):
    data = races(600, 150, 5)
    by_runner, by_lane = (
        smf.clogit(formula, data, case="case", alt=alt, weights="weight").fit(n_rep=1)
        for alt in ("runner", "lane")
    )
    assert by_runner.model.likelihood.compact.indices.count == 5
    assert_allclose(by_runner.params, by_lane.params, rtol=1e-6)
    assert_allclose(by_runner.bse, by_lane.bse, rtol=1e-6)
    chances = by_runner.predict().to_numpy()
    assert chances.shape == (600, 150)
    assert_allclose(
        chances[data.case, data.runner],
        by_lane.predict().to_numpy()[data.case, data.lane],
        rtol=1e-5,
    )


def test_runners_with_their_own_parameters_keep_their_places():
    likelihood = smf.clogit("y ~ x", races(200, 9, 4), case="case", alt="runner").likelihood
    assert likelihood.compact.indices.count == 9


@pytest.fixture(scope="module", params=["", "| w"])
def fitted(request):
    data = races(400, 8, 8).query("case < 300 or y or runner < 6")
    formula = f"y ~ x + I(x ** 2) + I(z > 0) {request.param}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", smdml.SmdmlWarning)
        return smf.clogit(formula, data, case="case", alt="runner").fit(n_rep=1)


def test_a_logits_table_of_effects_is_that_of_autograd(fitted, monkeypatch):
    halves = pd.Series(np.arange(400) % 2)
    calls = [lambda: fitted.get_margeff(by=halves), lambda: fitted.elasticities("x")]
    monkeypatch.setattr("smdml.inference.debiased._BLOCK_VALUES", 1)
    quick = [call() for call in calls]
    monkeypatch.setattr("smdml.inference.debiased._BLOCK_VALUES", 2**40)
    monkeypatch.setattr(IndexLikelihood, "is_wide_logit", False)
    for found, call in zip(quick, calls, strict=True):
        wanted = call()
        pd.testing.assert_series_equal(found.params, wanted.params, rtol=1e-6, atol=1e-9)
        assert_allclose(found.cov_params(), wanted.cov_params(), rtol=1e-5, atol=1e-10)


def test_effects_on_log_probabilities_are_those_of_autograd(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 7, 1))
    result = smdml.ConditionalLogit((rng.gumbel(size=(200, 7)) - x[..., 0]).argmax(1), x).fit()
    found = result.get_margeff(method="eyex")
    monkeypatch.setattr(IndexLikelihood, "is_wide_logit", False)
    wanted = result.get_margeff(method="eyex")
    assert_allclose([found.params, found.bse], [wanted.params, wanted.bse], rtol=1e-6)


def test_batches_from_one_table_hold_the_rows_asked_for(point, monkeypatch):
    likelihood, theta = point
    monkeypatch.setattr("smdml.likelihood.likelihood._MANY_UNITS", 1)
    rows = torch.tensor([5, 0, 119, 5])
    found = likelihood.batches(theta, theta)(theta.float()[:, None].expand(-1, 4), rows)
    assert_allclose(found, likelihood.loglikeobs(theta)[rows], rtol=1e-5, atol=1e-6)
