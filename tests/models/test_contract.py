"""What every model promises, without W and with it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from statsmodels.base.model import LikelihoodModel
from statsmodels.tools.numdiff import approx_fprime

import smdml

pytestmark = pytest.mark.filterwarnings("error::smdml.SmdmlWarning")
with_w = pytest.mark.usefixtures("quiet")
few = settings(max_examples=3, deadline=None, derandomize=True, database=None)


def assert_same_fit(a, b, llf=True):
    assert_allclose(a.params, b.params, rtol=1e-5, atol=1e-7)
    assert_allclose(a.cov_params(), b.cov_params(), rtol=1e-4, atol=1e-9)
    if llf:
        assert a.llf == pytest.approx(b.llf, rel=1e-9)


def test_derivatives_match_finite_differences(case):
    model = case.model(case.data(), weights="weight")
    at = model.fit().params.to_numpy() + 0.05
    assert isinstance(model, LikelihoodModel)
    assert model.loglikeobs(at).sum() == pytest.approx(model.loglike(at))
    assert_allclose(model.score_obs(at).sum(0), model.score(at))
    assert_allclose(model.score(at), approx_fprime(at, model.loglike, centered=True), 1e-5, 1e-5)
    assert_allclose(model.hessian(at), approx_fprime(at, model.score, centered=True), 1e-5, 1e-5)


def test_the_estimate_is_the_maximum_and_errors_follow_their_formulas(case):
    data = case.data()
    model = case.model(data)
    only_means = case.function in ("gamma", "twopart", "fracreg")
    assert model.fit().cov_type == ("HC0" if only_means else "nonrobust")
    result = model.fit("nonrobust")
    assert result.converged and result.nobs == len(data)
    assert result.llf == pytest.approx(model.loglike(result.params))
    assert_allclose(model.score(result.params), 0, atol=1e-6)

    bread, scores = np.linalg.inv(-model.hessian(result.params)), model.score_obs(result.params)
    small_sample = len(data) / result.df_resid if case.function == "ols" else 1
    assert_allclose(result.cov_params(), bread * small_sample, rtol=1e-4, atol=1e-9)
    sandwich = bread @ scores.T @ scores @ bread
    assert_allclose(model.fit("HC0").cov_params(), sandwich, rtol=1e-4, atol=1e-9)
    sums = pd.DataFrame(scores).groupby(data["village"]).sum().to_numpy()
    clustered = model.fit("cluster", {"groups": "village"}).cov_params()
    scale = 40 / 39 * ((len(data) - 1) / result.df_resid if case.function == "ols" else 1)
    assert_allclose(clustered, scale * bread @ sums.T @ sums @ bread, rtol=1e-4, atol=1e-9)


def test_arrays_give_the_fit_of_the_formula(case):
    data = case.data()
    keywords = case.keywords | ({"event": data["failed"]} if case.function == "weibull" else {})
    if case.function == "heckman":
        keywords["select"] = data.assign(Intercept=1.0)[["Intercept", "x", "luck"]]
    if case.is_choice:
        modes = sorted(set(data["mode"]))
        exog = data[[f"{name}_{mode}" for mode in modes for name in "xz"]].to_numpy()
        endog = data["mode"].map(modes.index)
        keywords |= {"n_alternatives": 4, "alternatives": modes, "names": ["x", "z"]}
    else:
        exog = data.assign(Intercept=1.0)[["Intercept", "x", "z"]]
        exog = exog[["x", "z"]] if case.function in ("ologit", "oprobit") else exog
        endog = data[["lower", "upper"]] if case.function == "intreg" else data[case.outcome]
    found, expected = case.cls(endog, exog, **keywords).fit(), case.model(data).fit()
    assert list(found.params.index) == list(expected.params.index)
    assert_same_fit(found, expected)


def test_frequency_weights_equal_repeated_rows(case):
    data = case.data()
    counted = case.model(data, freq_weights="repeats")
    repeated = case.model(data.loc[data.index.repeat(data["repeats"])])
    for options in [(), ("HC0",), ("cluster", {"groups": "village"})]:
        assert_same_fit(counted.fit(*options), repeated.fit(*options))
    a, b = counted.fit(), repeated.fit()
    assert a.nobs == b.nobs
    assert a.llnull == pytest.approx(b.llnull, nan_ok=True)


@few
@given(power=st.integers(-9, 9).filter(bool), seed=st.integers(0, 99))
def test_units_row_order_and_the_scale_of_weights_do_not_matter(case, power, seed):
    data = case.data()
    other = data.sample(frac=1, random_state=seed)
    other[[*case.x_columns, "weight"]] *= 10.0**power
    a, b = (case.model(frame, weights="weight").fit() for frame in (data, other))
    assert a.cov_type == "HC0"
    assert_allclose(b.tvalues, a.tvalues, rtol=1e-4, atol=1e-6)
    assert b.params[case.slope] * 10.0**power == pytest.approx(a.params[case.slope], rel=1e-5)
    assert b.llf == pytest.approx(a.llf * 10.0**power, rel=1e-9)


def test_missing_values_and_subsets_leave_rows_out(case):
    data = case.data()
    holed = data.astype({"village": float})
    holed.loc[3, case.x_columns[0]] = holed.loc[7, "weight"] = holed.loc[9, "village"] = np.nan
    before = holed.copy()
    model = case.model(holed, weights="weight", subset=holed.index >= 2)
    found = model.fit("cluster", {"groups": holed["village"].to_numpy()})
    clean = data.drop([0, 1, 3, 7, 9])
    assert_same_fit(
        found, case.model(clean, weights="weight").fit("cluster", {"groups": "village"})
    )
    assert found.theta.index.equals(clean.index)
    pd.testing.assert_frame_equal(holed, before)


def test_a_fixed_parameter_and_a_binding_bound(case):
    data = case.data()
    free = case.model(data)
    start = free.fit().params
    value, others = start[case.slope] - 0.2, start.index != case.slope
    fixed = case.model(data, fixed={case.slope: value}).fit()
    assert fixed.params[case.slope] == value and fixed.bse[case.slope] == 0
    assert_allclose(free.score(fixed.params)[others], 0, atol=1e-6)

    with pytest.warns(smdml.SmdmlWarning, match="bound on x.* binds"):
        bounded = case.model(data, bounds={case.slope: (None, value)}).fit()
    assert_allclose(bounded.params, fixed.params, atol=1e-6)
    assert "binds" in bounded.summary().as_text()
    assert_same_fit(case.model(data, bounds={case.slope: (value, None)}).fit(), free.fit())


def test_constant_everywhere_is_the_classical_fit_with_sandwich_errors(case):
    data = case.data()
    classical = case.model(data).fit("HC0")
    assert_same_fit(case.model(data, "age", constant=classical.params.index).fit(), classical)


def test_not_converging_is_reported(case):
    model = case.model(case.data())
    start = model.fit().params + 0.1
    with pytest.warns(smdml.ConvergenceWarning, match="did not converge"):
        stopped = model.fit(start_params=start, maxiter=0)
    assert not stopped.converged and "did not converge" in stopped.summary().as_text()
    assert_allclose(model.fit(start_params=start[::-1]).params, start - 0.1, atol=1e-6)


def test_the_null_model_has_only_constants(case):
    data = case.data()
    result = case.model(data).fit()
    if case.function in ("custom", "heckman"):
        assert np.isnan(result.llnull)
        return
    model, start = result.model, result.params.to_numpy()
    nested = result.params.index.str.startswith("lambda")
    slopes = result.params.index.str.match("(any_)?[xz]")
    free = ~slopes & ~nested

    def loss(constants):
        at = nested * 1.0
        at[free] = constants
        return -model.loglike(at)

    best = minimize(loss, start[free], method="SLSQP", options={"ftol": 1e-10})
    assert result.llnull == pytest.approx(-best.fun, abs=1e-5)


def test_every_outcome_is_predicted_alike_on_fitted_and_new_rows(case):
    data = case.data()
    result = case.model(data).fit()
    assert all(name in result.summary().as_text() for name in result.params.index)
    for which in result.model.outcomes:
        fitted = result.predict(which=which)
        assert np.isfinite(fitted).all(axis=None)
        assert_allclose(result.predict(data[5:9], which=which), fitted[5:9])
        assert_allclose(result.model.predict(result.params, which=which), fitted)


def test_marginal_effects_are_the_slope_of_predictions(case):
    if case.function == "custom":
        with pytest.raises(smdml.SpecificationError, match="estimate"):
            case.model(case.data()).fit().get_margeff()
        return
    data, column = case.data(), case.x_columns[0]
    result = case.model(data).fit()
    high, low = (result.predict(data.assign(**{column: data[column] + h})) for h in (1e-5, -1e-5))
    effects = result.get_margeff().params
    own = effects[effects.index.str.startswith("x[air]" if case.is_choice else "x")]
    assert_allclose(own, np.mean(high - low, axis=0) / 2e-5, rtol=1e-5, atol=1e-8)


def test_a_model_without_its_data_still_predicts(case):
    data = case.data()
    model = case.model(data)
    params, hollow = model.fit().params, model.without_data()
    assert len(hollow.endog) == 0 and len(model.endog) == len(data)
    if model.outcomes:
        assert_allclose(hollow.predict(params, data[:5]), model.predict(params)[:5])
    with pytest.raises(smdml.DataError, match="remove_data"):
        hollow.fit()


def test_refits_on_redrawn_outcomes_centre_on_the_estimate(case):
    result = case.model(case.data(2000)).fit()
    fit, likelihood = result.fit, result.fit.likelihood
    if case.function not in ("custom", "fracreg"):  # These have no distribution to draw from.
        likelihood = likelihood.draw(fit.theta, np.random.default_rng(1))
    specification = result.model.specification(fit.sampling, result.cov_type)
    again = result.record.estimator(replace(specification, likelihood=likelihood)).fit.coefficients
    assert (np.abs(again.value.numpy() - result.params) < 4 * result.bse).all()
    assert_allclose(again.root.norm(dim=1), result.bse, rtol=0.25)


@with_w
def test_with_a_w_that_does_not_matter_the_averages_are_near_the_classical(case):
    data = case.data()
    classical, result = case.model(data).fit("HC0"), case.model(data, "age").fit()
    assert list(result.params.index) == list(classical.params.index)
    assert result.cov_type == "HC0" and result.theta.shape == (len(data), len(result.params))
    assert (np.abs(result.params - classical.params) < 1.5 * classical.bse).all()
    assert (result.bse / classical.bse).between(0.7, 1.6).all()
    assert all(name in result.summary().as_text() for name in result.params.index)


@with_w
def test_weights_clusters_and_constraints_hold_with_w(case):
    data = case.data()
    limit = case.model(data).fit().params[case.slope] + 0.05
    last = case.model(data).exog_names[0 if case.function == "mnlogit" else -1]
    keywords = {"fixed": {"z": -0.3}, "bounds": {case.slope: (None, limit)}, "constant": [last]}
    result = case.model(data, "age", weights="weight", **keywords).fit(
        "cluster", {"groups": "village"}, n_rep=1
    )
    held = result.params.index.str.startswith("z")
    assert (result.theta.loc[:, held] == -0.3).all(axis=None) and (result.bse[held] == 0).all()
    assert (result.bse[~held] > 0).all() and (result.theta[case.slope] <= limit).all()
    assert (result.folds.groupby(data["village"]).nunique() == 1).all()
    new = result.predict_theta(data)
    assert np.ptp(new[last]) < 1e-9
    cuts = new.filter(regex="^cut")
    assert (np.diff(cuts, axis=1) > 0).all()
