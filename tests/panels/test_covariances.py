"""Two-way, survey, HC1 and jackknife covariances, against statsmodels and their formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as plain
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from tests.panels.conftest import panel

pytestmark = pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")


def meat(influence, *labels):
    sums = influence.groupby(list(labels)).sum().to_numpy() / len(influence)
    return sums.T @ sums


def test_hc1_equals_statsmodels(data):
    found, expected = (tool.ols("ols ~ x + z", data).fit(cov_type="HC1") for tool in (smf, plain))
    assert_allclose(found.conf_int(), expected.conf_int())


@pytest.mark.parametrize("w", ["", "| age"])
def test_two_way_clusters_follow_their_formula_in_fits_and_targets(w):
    data = panel(units=40, years=30)
    data["poisson"] *= 1 + (data.year % 3 == 0) * (data.x > 0)
    result = smf.poisson(f"poisson ~ x {w}", data).fit(
        "cluster", {"groups": ["unit", "year"]}, n_rep=1
    )
    parts = [meat(result.influence, *[data[k] for k in own]) for own in (["unit"], ["year"])]
    expected = 30 / 29 * (sum(parts) - meat(result.influence, data.unit, data.year))
    # With W, the imbalance adds a little.
    assert_allclose(result.bse, np.sqrt(expected.diagonal()), rtol=0.03 if w else 1e-8)
    assert result.df_resid_inference == 29 and "40 x 30" in result.summary().as_text()
    same = result.estimate(lambda theta, t: theta["x"])
    for target in (same, same.without_data(), result.nlcom({"x": lambda b: b["x"]})):
        assert target.bse.iloc[0] == pytest.approx(result.bse["x"], rel=1e-5)


def test_overlapping_clusters_never_give_a_negative_variance(data):
    result = smf.ols("ols ~ x + C(year) + C(region)", data).fit(
        "cluster", {"groups": data[["region", "year"]]}
    )
    assert (result.bse > 0).all() and np.linalg.eigvalsh(result.cov_params()).min() > -1e-12
    assert_allclose(np.diag(result.cov_params()), result.bse**2)


def test_strata_centre_the_units_totals(data):
    data = data.assign(psu=data.unit // 12)  # The same labels in every stratum.
    result = smf.logit("logit ~ x", data).fit("cluster", {"groups": "psu", "strata": "region"})
    totals = result.influence.groupby([data.region, data.psu]).sum() / len(data)
    expected = sum(len(own) * own.cov() for _, own in totals.groupby(level=0))
    assert_allclose(result.cov_params(), expected)
    assert result.df_resid_inference == 60 - 12


@pytest.mark.parametrize("absorb", [None, "unit"])
def test_the_jackknife_of_least_squares_leaves_each_cluster_out(absorb, data):
    data = data.assign(region=np.minimum(data.region, 8))

    def model(rows):
        return smf.ols("ols ~ x + z", rows, absorb=absorb)

    result = model(data).fit("cluster", {"groups": "region", "jackknife": True})
    steps = pd.DataFrame([model(data[data.region != g]).fit().params for g in range(9)])
    steps -= result.params
    assert_allclose(result.cov_params(), 8 / 9 * steps.T @ steps)


def test_with_w_a_large_cluster_is_adjusted_for_its_leverage():
    data = panel(units=120)
    data = data.assign(state=np.minimum(data.unit, 80), ols=data.ols + data.x * (data.unit >= 80))
    model = smf.ols("ols ~ x | age", data, constant=["x"])
    adjusted, raw = (
        model.fit("cluster", {"groups": "state"} | more, n_rep=1)
        for more in ({}, {"jackknife": False})
    )
    exact = smf.ols("ols ~ x + age", data).fit("cluster", {"groups": "state", "jackknife": True})
    assert adjusted.params.equals(raw.params) and adjusted.bse["x"] > 1.25 * raw.bse["x"]
    assert adjusted.bse["x"] == pytest.approx(exact.bse["x"], rel=0.15)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": "region", "strata": "unit"}, "'unit' has 60 levels with a single unit"),
        ({"groups": ["unit", "year", "plant"]}, "two columns"),
        ({"groups": ["unit", "year"], "jackknife": True}, "two columns"),
        ({"groups": "unit", "jackknife": "yes"}, "True or False"),
        ({"groups": "unit", "stratum": "region"}, "takes only"),
    ],
)
def test_bad_keywords_name_their_cause(keywords, message, data):
    with pytest.raises(smdml.SmdmlError, match=message):
        smf.ols("ols ~ x", data).fit("cluster", keywords)
