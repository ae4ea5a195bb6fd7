"""Instruments without W, against matrix algebra and numerical derivatives."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.sandbox.regression.gmm import IV2SLS
from statsmodels.tools.numdiff import approx_fprime

import smdml
import smdml.formula.api as smf

LONG = {"case": "case", "alt": "alt"}


def table(data, *names):
    return np.column_stack([np.ones(len(data)), data[list(names)]])


def two_stage(y, x, z, weights=None):
    """Return the estimate, its HC0 errors and Hansen's J."""
    root = np.sqrt(np.ones(len(y)) if weights is None else np.asarray(weights))
    y, x, z = np.asarray(y) * root, x * root[:, None], z * root[:, None]
    fitted = z @ np.linalg.lstsq(z, x)[0]
    weighting = np.linalg.pinv(fitted)
    residual = y - x @ weighting @ y
    inverse = np.linalg.inv(z.T * residual**2 @ z)
    efficient = np.linalg.solve(x.T @ z @ inverse @ z.T @ x, x.T @ z @ inverse @ z.T @ y)
    moments = z.T @ (y - x @ efficient)
    return weighting @ y, np.linalg.norm(weighting * residual, axis=1), moments @ inverse @ moments


def assert_same(one, other, names=None, rtol=1e-6):
    names = list(one.params.index) if names is None else names
    assert_allclose(one.params[names], other.params[names], rtol=rtol, atol=1e-9)
    assert_allclose(one.bse[names], other.bse[names], rtol=rtol)


@pytest.mark.parametrize("weights", [None, "weight"])
def test_least_squares_is_two_stage_least_squares(rows, weights):
    res = smf.ols("y ~ x + [d + e ~ z1 + z2 + z3]", rows, weights=weights).fit()
    x, z = table(rows, "x", "d", "e"), table(rows, "x", "z1", "z2", "z3")
    params, bse, hansen = two_stage(rows.y, x, z, rows.get(weights))
    assert list(res.params.index) == ["Intercept", "x", "d", "e"]
    assert_allclose(res.params, params)
    assert_allclose(res.bse, bse)
    assert_allclose(res.test_overidentification().statistic, hansen)
    assert_allclose(res.resid, rows.y - x @ params, atol=1e-10)
    assert_allclose(res.predict(rows[["x", "d", "e"]]), x @ params, atol=1e-10)


def test_nonrobust_errors_are_the_textbook_s(rows):
    res = smf.ols("y ~ x + [d + e ~ z1 + z2 + z3]", rows).fit(cov_type="nonrobust")
    other = IV2SLS(rows.y, table(rows, "x", "d", "e"), table(rows, "x", "z1", "z2", "z3")).fit()
    assert_allclose(res.bse, other.bse)
    assert_allclose(res.rsquared, other.rsquared)


def test_residuals_that_add_up_need_one_control_less(card):
    """Experience is age less schooling, so their first stages have opposite residuals."""
    data = card.assign(agesq=card.age**2)
    res = smf.ols("lwage ~ black + [educ + exper + expersq ~ nearc4 + age + agesq]", data).fit()
    x, z = (
        table(data, "black", "educ", "exper", "expersq"),
        table(data, "black", "nearc4", "age", "agesq"),
    )
    params, bse, _ = two_stage(data.lwage, x, z)
    assert_allclose(res.params, params, rtol=1e-6)
    assert_allclose(res.bse, bse, rtol=1e-6)


def test_the_first_stage_is_a_regression(rows):
    res = smf.probit("yes ~ x + [d ~ z1 + z2]", rows).fit()
    first, other = (
        res.first_stage["d"],
        sm.OLS(rows.d, table(rows, "x", "z1", "z2")).fit(cov_type="HC0"),
    )
    assert_allclose(first.params, other.params)
    assert_allclose(first.bse, other.bse)
    assert_allclose(first.f_excluded, other.f_test(np.eye(4)[2:]).fvalue)
    assert f"{first.f_excluded:.2f}" in res.summary().as_text()
    assert "Overid. chi2(1)" in res.summary().as_text()
    assert smf.probit("yes ~ x", rows).fit().first_stage == {}


def stacked(scores, theta):
    """Return the covariance of the root of the total of `scores`, a function of θ."""
    assert_allclose(scores(theta).sum(0), 0, atol=1e-5)
    bread = np.linalg.inv(approx_fprime(theta, lambda b: scores(b).sum(0), centered=True))
    return bread @ scores(theta).T @ scores(theta) @ bread.T


@pytest.mark.parametrize(
    ("name", "outcome", "kind"),
    [("logit", "yes", sm.Logit), ("probit", "yes", sm.Probit), ("poisson", "visits", sm.Poisson)],
)
def test_errors_and_effects_allow_for_the_first_stage(rows, name, outcome, kind):
    res = getattr(smf, name)(f"{outcome} ~ x + [d ~ z1 + z2]", rows).fit()
    z = table(rows, "x", "z1", "z2")

    def second(pi, step=0.0):
        x = np.column_stack([table(rows, "x"), rows.d + step, rows.d - z @ pi])
        return kind(rows[outcome].to_numpy(), x)

    def scores(b):
        return np.hstack(
            [second(b[4:]).score_obs(b[:4]), z * (rows.d.to_numpy() - z @ b[4:])[:, None]]
        )

    def effect(b):
        high, low = (second(b[4:], step).predict(b[:4]).mean() for step in (1e-3, -1e-3))
        return (high - low) / 2e-3

    theta = np.r_[res.params, res.first_stage["d"].params]
    covariance, gradient = stacked(scores, theta), approx_fprime(theta, effect, 1e-5, centered=True)
    assert_allclose(res.bse, np.sqrt(covariance.diagonal()[:4]), rtol=1e-5)
    effects = res.get_margeff()
    assert list(effects.params.index) == ["x", "d"]
    assert_allclose(effects.params["d"], effect(theta), rtol=1e-5)
    assert_allclose(effects.bse["d"], np.sqrt(gradient @ covariance @ gradient), rtol=1e-4)
    assert_allclose(res.predict(rows.head(9)), second(theta[4:]).predict(theta[:4])[:9])
    assert_allclose(res.model.loglike(res.params), res.llf)


def with_residual(data, *columns):
    z = np.asarray(pd.get_dummies(data[list(columns)]), float)
    return data.assign(v=data.price - z @ np.linalg.lstsq(z, data.price)[0])


@pytest.mark.parametrize(
    ("name", "nests"), [("clogit", {}), ("nlogit", {"nests": {"n": ["b", "c"]}})]
)
@pytest.mark.filterwarnings("ignore:Nest|The new data go")
def test_a_choice_keeps_its_residual_while_the_price_moves(choices, name, nests):
    model = getattr(smf, name)
    res = model("y ~ size + [price ~ cost + tax]", choices, **LONG, **nests).fit()
    data = with_residual(choices, "alt", "size", "cost", "tax")
    by_hand = model("y ~ size + price + v", data, **LONG, **nests).fit(cov_type="HC0")
    assert_allclose(
        res.params.rename({"control[price]": "v"})[by_hand.params.index], by_hand.params, 1e-5
    )
    assert res.bse["price"] > by_hand.bse["price"]
    dearer = data.assign(price=data.price + 0.2 * (data.alt == "b"))
    new = dearer.drop(columns=["cost", "tax", "v"])
    assert_allclose(res.shares(new).params, by_hand.shares(dearer).params, 1e-5)
    assert_allclose(res.welfare(new, "price").params, by_hand.welfare(dearer, "price").params, 1e-5)
    assert_allclose(res.elasticities("price").params, by_hand.elasticities("price").params, 1e-5)
    assert_allclose(res.predict(choices), by_hand.predict())


def test_arrays_give_what_the_formula_gives(rows, choices):
    res = smf.tobit("hours ~ x + [d ~ z1 + z2]", rows).fit()
    exog, z = rows[["x"]].assign(Intercept=1.0), rows[["z1", "z2"]]
    apart = smdml.Tobit(rows.hours, exog, endogenous=rows.d, instruments=z).fit()
    named = smdml.Tobit(rows.hours, exog.join(rows.d), endogenous="d", instruments=z).fit()
    assert_same(res, apart)
    alone = smdml.OLS(rows.y, None, endogenous=rows.d, instruments=z).fit()
    assert_same(smf.ols("y ~ 0 + [d ~ z1 + z2]", rows).fit(), alone)
    assert_same(res, named)
    assert_allclose(apart.predict(exog, endogenous=rows.d, instruments=z), res.predict())
    with pytest.raises(smdml.DataError, match="instruments="):
        apart.predict(exog.join(rows.d))

    whole = choices[choices.groupby("case").y.transform("size") == 3]
    size, price, cost, y = (
        whole[c].to_numpy().reshape(-1, 3) for c in ["size", "price", "cost", "y"]
    )
    res = smf.clogit("y ~ size + [price ~ cost]", whole, **LONG).fit()
    packed = smdml.ConditionalLogit(
        y.argmax(1), size[..., None], endogenous=price, instruments=cost
    ).fit()
    assert_allclose(packed.bse, res.bse)
    assert_allclose(
        packed.predict(size[..., None], endogenous=price, instruments=cost), res.predict()
    )
    assert_allclose(packed.shares(np.dstack([size, price])).params, res.shares().params)


@pytest.mark.parametrize(("name", "outcome"), [("ols", "y"), ("poisson", "visits")])
def test_absorbing_is_the_same_as_dummies(rows, name, outcome):
    data = rows[(rows.unit < 40) & (rows.groupby("unit").visits.transform("sum") > 0)]
    model, formula = getattr(smf, name), f"{outcome} ~ x + [d ~ z1 + z2]"
    res = model(formula, data, absorb=["unit", "time"]).fit(cov_type="HC0")
    dummies = model(f"{formula} + C(unit) + C(time)", data).fit()
    assert_same(res, dummies)
    assert_allclose(res.first_stage["d"].f_excluded, dummies.first_stage["d"].f_excluded)
    assert_allclose(*(own.test_overidentification().statistic for own in (res, dummies)), 1e-6)
    assert_allclose(res.predict(), dummies.predict(), 1e-6)
    assert_allclose(res.predict(data.tail(5)), dummies.predict().tail(5), 1e-6)
    assert_allclose(
        res.get_margeff().params["d"], dummies.get_margeff(variables="d").params["d"], 1e-6
    )
    if name == "ols":
        assert_allclose(res.anderson_rubin(), dummies.anderson_rubin(), 1e-4)


def test_the_conditional_logit_takes_the_residual_within_units(rows):
    res = smf.logit("yes ~ x + [d ~ z1]", rows, absorb="unit").fit()
    kept = rows.loc[res.theta.index]
    data = kept.assign(v=smf.ols("d ~ x + z1", kept, absorb="unit").fit().resid)
    assert_allclose(
        res.params, smf.logit("yes ~ x + d + v", data, absorb="unit").fit().params, 1e-6
    )


def test_mundlak_s_means_give_the_within_estimate(rows):
    formula = "y ~ x + [d ~ z1 + z2]"
    means, within = (smf.ols(formula, rows, **{key: "unit"}).fit() for key in ("mundlak", "absorb"))
    assert_allclose(means.params[["x", "d"]], within.params)
    assert {"mean[d]", "mean[z1]"} < set(means.params.index)
    assert_allclose(means.predict(rows), means.predict())
    assert list(means.get_margeff().params.index) == ["x", "d"]


@pytest.mark.filterwarnings("ignore:.*same values in whole groups")
def test_frequency_weights_repeat_rows(rows):
    formula = "hours ~ x + [d ~ z1 + z2]"
    res = smf.tobit(formula, rows, freq_weights="repeats").fit()
    repeated = smf.tobit(formula, rows.loc[rows.index.repeat(rows.repeats)]).fit()
    assert_same(res, repeated)
    assert_allclose(*(own.test_overidentification().statistic for own in (res, repeated)), 1e-6)


def test_the_jackknife_is_near_refitting_without_each_cluster(rows):
    data, formula = rows.assign(group=rows.unit // 5), "y ~ x + [d ~ z1 + z2]"
    res = smf.ols(formula, data).fit("cluster", {"groups": "group", "jackknife": True})
    parts = (data[data.group != g] for g in range(30))
    left_out = [two_stage(p.y, table(p, "x", "d"), table(p, "x", "z1", "z2"))[0] for p in parts]
    assert_allclose(res.bse, np.std(left_out, axis=0) * 29**0.5, rtol=0.02)


def test_restrictions_hold(rows):
    held = smf.probit("yes ~ x + [d ~ z1]", rows, fixed={"control[d]": 0}).fit()
    assert_same(smf.probit("yes ~ x + d", rows).fit(cov_type="HC0"), held)
    constant = ["Intercept", "x", "d"]
    assert_same(
        *(smf.ols(f"y ~ x + [d ~ z1]{w}", rows, constant=constant).fit() for w in ("", " | w"))
    )


def test_categories_and_missing_instruments(rows):
    data = rows.assign(band=pd.qcut(rows.z1, 3, labels=[*"abc"]).mask(rows.index < 10))
    res = smf.ols("y ~ [d ~ band] + x", data).fit()
    kept = data[10:].assign(b=1.0 * (data.band == "b"), c=1.0 * (data.band == "c"))
    assert res.nobs == 890
    assert_allclose(
        res.params, two_stage(kept.y, table(kept, "d", "x"), table(kept, "x", "b", "c"))[0]
    )


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving_keeps_the_tests_and_predictions(rows, remove_data):
    for res in [
        smf.ols("y ~ [d ~ z1 + z2]", rows).fit(),
        smf.tobit("hours ~ [d ~ z1 + z2]", rows).fit(),
    ]:
        for item in (res, res.first_stage["d"]):
            item.save(file := io.BytesIO(), remove_data=remove_data)
            loaded = smdml.load(io.BytesIO(file.getvalue()))
            assert loaded.summary().as_text() == item.summary().as_text()
        assert_allclose(loaded.f_excluded, res.first_stage["d"].f_excluded)
        assert_allclose(loaded.source.predict(rows), res.predict())


def test_redrawn_data_redraw_the_first_stage(rows):
    found = smf.probit("yes ~ x + [d ~ z1]", rows).fit().check_coverage(40).table
    assert found["se / spread"].between(0.7, 1.4).all()
    assert (found["bias / se"].abs() < 3 / np.sqrt(40)).all()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-6, 6), st.floats(-3, 3))
def test_units_and_mixtures_of_instruments_do_not_matter(rows, power, other, share):
    formula, scale = "y ~ x + [d ~ z1 + z2]", 10**other
    moved = rows.assign(z1=10**power * (rows.z1 + share * rows.z2 + rows.x), d=rows.d / scale)
    res, same = smf.ols(formula, rows).fit(), smf.ols(formula, moved).fit()
    assert_allclose(same.tvalues, res.tvalues, 1e-6)
    assert_allclose(same.first_stage["d"].f_excluded, res.first_stage["d"].f_excluded, 1e-6)
    assert_allclose(np.divide(same.anderson_rubin(), scale), res.anderson_rubin(), 1e-6)
    assert_allclose(*(own.test_overidentification().statistic for own in (res, same)), 1e-6)


def test_overidentification_finds_an_instrument_that_enters_the_outcome(rows):
    data = rows.assign(yes=1 * (rows.y + rows.z2 > 0))
    valid, invalid = (smf.probit("yes ~ x + [d ~ z1 + z2]", own).fit() for own in (rows, data))
    assert invalid.test_overidentification().pvalue < 1e-6
    assert valid.test_overidentification().statistic < stats.chi2.isf(0.001, 1)


def test_wtp_space_is_the_same_model(choices):
    formula, data = "y ~ size + [price ~ cost]", choices.assign(price=100 * choices.price)
    res, valued = (
        smf.clogit(formula, data, **LONG, wtp_space=own).fit() for own in (None, "price")
    )
    assert_same(res, valued, ["price", "control[price]"], rtol=1e-5)
    assert_same(res.wtp("size", "price"), valued.wtp("size", "price"), rtol=1e-5)
