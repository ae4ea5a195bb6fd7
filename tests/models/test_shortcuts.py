"""Where a fit skips work, it gives what the long way does."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from smdml.estimators.debiased import Debiased
from smdml.simulate import DESIGNS
from smdml.tuning import Tuning


@pytest.mark.parametrize(("level", "noise"), [(0, 1), (2000, 1), (0, 1e-7)])
def test_least_squares_on_many_rows_is_that_of_a_qr_decomposition(level, noise):
    rng, n = np.random.default_rng(0), 45_000
    x = sm.add_constant(level + rng.normal(size=(n, 3)))
    y, before = x @ [1, 2, 0, -1] + noise * rng.normal(size=n), x.copy()
    ours, theirs = smdml.OLS(y, x).fit(), sm.OLS(y, x).fit(method="qr")
    assert np.abs((ours.params - theirs.params) / theirs.bse).max() < 1e-4
    assert_allclose(ours.bse, theirs.bse, rtol=1e-6)
    assert_allclose(ours.llf, theirs.llf, rtol=1e-9)
    assert not np.shares_memory(ours.model.exog, x) and np.array_equal(x, before)


@pytest.mark.parametrize("seed", [0, 1])
def test_two_starts_that_meet_give_the_peak_of_all_starts(seed, monkeypatch):
    sample = DESIGNS["nlogit_confounded"].draw(seed, 1000)
    model = smf.nlogit("y ~ price + quality", sample.data, **sample.design.law.keywords)
    quick = model.fit()
    monkeypatch.setattr("smdml.estimators.nested._SHARP", np.inf)
    monkeypatch.setattr("smdml.likelihood.newton.Terrain.peak_ahead", lambda *_: None)
    assert_allclose(quick.params, model.fit().params, atol=1e-7)


def test_the_schedule_of_large_samples_learns_theta_and_takes_fewer_folds():
    sample = DESIGNS["logit_confounded"].draw(0, 20_000)
    model = smf.logit(sample.formula, sample.data)
    large = Tuning(large_rows=20_000, few_folds=(20_000, 4))
    result, clustered = (
        model.fit_by(Debiased(tuning=large), **keywords)
        for keywords in (
            {},
            {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(20_000) // 50}},
        )
    )
    assert (result.folds.nunique(), clustered.folds.nunique()) == (4, 10)
    error, spread = (result.theta - sample.theta).std(), sample.theta.std()
    assert (error**2).sum() < (spread**2).sum() / 2
    assert (abs(result.params - sample.theta.mean()) < 3 * result.bse).all()
