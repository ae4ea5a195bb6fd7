"""Weak instruments never give a confident interval."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf

pytestmark = pytest.mark.filterwarnings("ignore:.*nstrument")


def weak(seed, f, count=1, n=400):
    """Return data whose first-stage F is `f` on average, and in which the slope is 1."""
    rng = np.random.default_rng(seed)
    z, (x, v, u) = rng.normal(size=(count, n)), rng.normal(size=(3, n))
    d = np.sqrt((f - 1) / n) * z.sum(0) + x + v
    columns = {f"z{k}": own for k, own in enumerate(z)}
    return pd.DataFrame(columns | {"x": x, "d": d, "y": d + x + 0.9 * v + 0.4 * u})


@pytest.mark.parametrize(("f", "count"), [(1, 1), (3, 1), (3, 3), (15, 2), (200, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_the_set_holds_what_a_regression_does_not_reject(seed, f, count):
    data = weak(seed, f, count)
    z = data.filter(like="z")
    found = smf.ols(f"y ~ x + [d ~ {' + '.join(z)}]", data).fit().anderson_rubin(0.1)

    def pvalue(b):
        exog = sm.add_constant(data[["x", *z]])
        return float(
            sm.OLS(data.y - b * data.d, exog)
            .fit(cov_type="HC1")
            .f_test(np.eye(count + 2)[2:])
            .pvalue
        )

    ends = [end for piece in found for end in piece if np.isfinite(end)]
    assert_allclose([pvalue(end) for end in ends], 0.1, rtol=1e-6)
    for b in [-1e6, -3, 0, 1, 1.5, 1.9, 3, 1e6]:
        assert any(low <= b <= high for low, high in found) == (pvalue(b) >= 0.1)


def test_least_squares_prints_that_set_where_f_is_low(card):
    formula = "lwage ~ exper + expersq + black + smsa + south + [educ ~ nearc4]"
    with pytest.warns(smdml.SmdmlWarning, match="17.6.*Anderson-Rubin"):
        res = smf.ols(formula, card).fit()
    ((low, high),) = res.anderson_rubin()
    assert_allclose(res.conf_int().loc["educ"], [low, high])
    assert f"[{low:.4g}, {high:.4g}]" in " ".join(res.summary().as_text().split())
    assert_allclose(res.conf_int(res.pvalues["educ"]).loc["educ", 0], 0, atol=1e-8)
    assert_allclose(res.without_data().anderson_rubin(0.1), res.anderson_rubin(0.1))


def test_a_strong_instrument_keeps_the_usual_interval():
    res = smf.ols("y ~ x + [d ~ z0]", weak(0, 200)).fit()
    assert_allclose(res.conf_int()[1], res.params + 1.959964 * res.bse)
    assert res.notes == []


def test_nothing_else_has_an_interval_under_an_f_of_ten():
    data = weak(0, 1)
    with pytest.warns(smdml.SmdmlWarning, match="Weak instruments"):
        res = smf.ols("y ~ x + [d ~ z0]", data).fit()
    assert np.isinf(res.conf_int()).all(axis=None)
    assert np.isfinite(res.bse).all()
    assert "inf" in res.summary().as_latex()
    with pytest.raises(smdml.IdentificationError, match="anderson_rubin"):
        res.get_margeff()
    with pytest.raises(smdml.IdentificationError):
        res.t_test("d = 1")
    with pytest.raises(smdml.IdentificationError):
        res.nlcom(lambda b: 2 * b["d"])
    tobit = smf.tobit("y ~ x + [d ~ z0]", data.assign(y=data.y.clip(0))).fit()
    assert list(np.isinf(tobit.bse)) == [True, True, True, False, True]


def test_one_strong_instrument_does_not_serve_two_regressors(rows):
    res = smf.ols("y ~ [d + e ~ z1 + w]", rows).fit()
    assert min(own.f_excluded for own in res.first_stage.values()) > 30
    assert max(own.f_conditional for own in res.first_stage.values()) < 10
    assert np.isinf(res.conf_int()).all(axis=None)
    with pytest.raises(smdml.SpecificationError, match="exactly one"):
        res.anderson_rubin()


def test_instruments_that_contradict_one_another_leave_an_empty_set():
    data = weak(0, 5, 2)
    res = smf.ols("y ~ x + [d ~ z0 + z1]", data.assign(y=data.y + data.z0 - data.z1)).fit()
    assert res.anderson_rubin() == []
    assert np.isinf(res.conf_int().loc["d"]).all()
    assert "contradict" in res.summary().as_text()


@pytest.mark.filterwarnings("ignore:There are only")
def test_too_few_clusters_cannot_show_that_instruments_are_strong(rows):
    res = smf.ols("y ~ [d ~ z1 + z2 + z3]", rows).fit("cluster", {"groups": rows.time // 2})
    assert res.anderson_rubin() == [(-np.inf, np.inf)]
    assert "too many for so few clusters" in res.notes[0]


def test_an_instrument_that_few_rows_have_cannot_pass_for_strong(rows):
    data = rows.assign(one=1.0 * (rows.index == 0), unit_one=1.0 * (rows.unit != 0))
    with pytest.raises(smdml.IdentificationError, match="'one' singles out one row"):
        smf.ols("y ~ [d ~ one]", data).fit()
    with pytest.raises(smdml.IdentificationError, match="'unit_one' singles out one cluster"):
        smf.ols("y ~ [d ~ unit_one]", data).fit("cluster", {"groups": "unit"})
    assert "fewer than 10 rows" in " ".join(smf.ols("y ~ [d ~ unit_one]", data).fit().notes)


@pytest.mark.parametrize("instrument", ["cost", "taxed"])
def test_a_price_that_is_set_by_market_needs_clusters(instrument):
    rng, market = np.random.default_rng(0), np.arange(1200) % 60
    cost, shock = rng.normal(size=(2, 60))[:, market]
    price = 2 * cost + shock
    data = pd.DataFrame({"market": market, "cost": cost, "taxed": 1 * (cost > 0), "price": price})
    data["buys"] = rng.logistic(shock - 0.5 * price) > 0
    model = smf.logit(f"buys ~ [price ~ {instrument}]", data)
    assert "Cluster by that group" in model.fit().notes[0]
    assert "Cluster by that group" in model.fit("cluster", {"groups": data.index // 2}).notes[0]
    assert model.fit("cluster", {"groups": "market"}).notes == []


def test_a_dose_that_only_the_offered_take_is_not_set_by_market(rows):
    data = rows.assign(offer=1 * (rows.z1 > 0)).eval("months = offer * (1 + unit % 24)")
    assert smf.ols("y ~ [months ~ offer]", data).fit().notes == []
