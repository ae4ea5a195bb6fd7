"""Predictions with intervals, residuals, and estimates of several fits in one table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as sf
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from smdml import DataError, SpecificationError

pytestmark = pytest.mark.filterwarnings("error::smdml.SmdmlWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, age, e, u = rng.normal(size=(4, 3100))
    columns = {
        "a": x + np.sin(age) + e,
        "b": 0.5 * x + 0.8 * e + u * abs(x),
        "buys": 1 * (x + e > 0),
        "visits": rng.poisson(np.exp(0.4 * x + 0.5 * e)),
        "spent": rng.gamma(2, np.exp(0.3 * x)),
        "share": rng.beta(2 * np.exp(0.3 * x), 2),
        "level": np.digitize(x + e, [-1, 1]),
    }
    groups = {"firm": rng.integers(0, 50, len(x)), "year": rng.integers(0, 40, len(x))}
    return pd.DataFrame(columns | groups | {"x": x, "age": age})


@pytest.fixture(scope="module")
def flexible(data):
    return smf.ols("a ~ x | age", data).fit()


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("ols", "a"), ("logit", "buys"), ("probit", "buys"), ("poisson", "visits")],
)
def test_predictions_and_residuals_are_those_of_statsmodels(data, name, outcome):
    ours, theirs = (getattr(api, name)(f"{outcome} ~ x", data[:300]) for api in (smf, sf))
    ours, theirs = ours.fit(), theirs.fit(**({} if name == "ols" else {"disp": 0}))
    for new in (None, data[-5:]):
        found, expected = (own.get_prediction(new).summary_frame(0.1) for own in (ours, theirs))
        assert list(found) == list(expected)
        assert_allclose(found, expected, rtol=1e-6)
    assert_allclose(ours.resid_pearson, theirs.resid_pearson, rtol=1e-6)
    if name != "ols":
        given = {"average": True, "agg_weights": data["spent"][:300].to_numpy()}
        assert_allclose(ours.get_prediction(average=True).se, ours.margins().bse)
        assert_allclose(
            ours.get_prediction(**given).predicted,
            np.average(theirs.predict(), weights=given["agg_weights"]),
        )


def test_residuals_are_those_of_the_generalised_linear_model(data):
    alpha = np.exp(smf.negativebinomial("visits ~ x", data).fit().params["log_alpha"])
    for name, outcome, family in [
        ("logit", "buys", sm.families.Binomial()),
        ("fracreg", "share", sm.families.Binomial()),
        ("poisson", "visits", sm.families.Poisson()),
        ("negativebinomial", "visits", sm.families.NegativeBinomial(alpha=alpha)),
        ("gamma", "spent", sm.families.Gamma(sm.families.links.Log())),
    ]:
        ours = getattr(smf, name)(f"{outcome} ~ x", data).fit()
        theirs = sf.glm(f"{outcome} ~ x", data, family=family).fit(tol=1e-12)
        for kind in ("resid_response", "resid_pearson", "resid_deviance"):
            assert_allclose(getattr(ours, kind), getattr(theirs, kind), atol=1e-5)
    for name, outcome in [("betareg", "share"), ("zipoisson", "visits")]:
        res = getattr(smf, name)(f"{outcome} ~ x", data).fit()
        assert 0.9 < res.resid_pearson.std() < 1.15 and not hasattr(res, "resid_deviance")


def test_predictions_of_several_outcomes_gaps_and_removed_data(data, flexible):
    res, new = smf.ologit("level ~ x", data).fit(), pd.DataFrame({"x": [0.5, np.nan]})
    found, margins = res.without_data().get_prediction(new), res.margins({"x": 0.5})
    assert_allclose(found.summary_frame().loc[0].iloc[:, :2], margins.summary_frame().iloc[:, :2])
    assert np.isnan(found.se[1]).all() and found.conf_int().shape == (2, 3, 2)
    with pytest.raises(SpecificationError, match="margins"):
        flexible.get_prediction()


@pytest.mark.parametrize(
    "errors",
    [(), ("HC0",), ("cluster", {"groups": "firm"}), ("cluster", {"groups": ["firm", "year"]})],
)
def test_the_gap_between_two_regressions_is_the_regression_of_the_gap(data, errors):
    data = data.assign(x=1e6 * data.x)
    a, b = (smf.ols(f"{y} ~ x", data).fit(*errors) for y in "ab")
    gap = smf.ols("I(a - b) ~ x", data).fit(*errors or ("HC1",))
    both = a.get_margeff().combine(b.get_margeff())
    found = both.nlcom({"gap": lambda own: own["OLS 1: x"] - own["OLS 2: x"]})
    for own in (found, found.combine(a=a), found.without_data()):
        assert_allclose(own.params["gap"], gap.params["x"], rtol=1e-6)
        assert_allclose(own.bse["gap"], gap.bse["x"], rtol=1e-6)


def test_a_fit_with_w_shares_only_its_sampling_noise(data, flexible, tmp_path):
    other, groups = smf.ols("b ~ x", data).fit("HC0"), flexible.by(data.age > 0)
    both = flexible.combine(other=other)
    covariance = both.cov_params().to_numpy()
    assert_allclose(covariance[:2, :2], flexible.cov_params())
    assert_allclose(covariance[2:, 2:], other.cov_params())
    assert_allclose(covariance[:2, 2:], flexible.influence.T @ other.influence / len(data) ** 2)
    both.save(tmp_path / "both")
    again = smdml.load(tmp_path / "both").combine(groups).cov_params()
    expected = flexible.combine(groups).cov_params()
    assert_allclose(again.loc[expected.index, expected.index], expected, atol=1e-14)


def test_fits_on_other_samples_cannot_be_combined(data):
    res = smf.ols("a ~ x", data).fit()
    shuffled = data.sample(frac=1, random_state=0).reset_index(drop=True)
    for other, text in [
        (smf.ols("b ~ x", data[1:]).fit(), "different rows .*1 row in only one"),
        (smf.ols("a ~ x", shuffled).fit(), "different rows .*another order"),
        (smf.ols("b ~ x", data, weights="spent").fit(), "different weights"),
        (smf.ols("b ~ x", data).fit("cluster", {"groups": "firm"}), "different clusters"),
    ]:
        with pytest.raises(SpecificationError, match=text):
            res.combine(other=other)
    with pytest.raises(DataError, match="remove_data"):
        res.combine(other=smf.ols("b ~ x", data).fit().without_data())
