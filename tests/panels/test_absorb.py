"""Absorbed effects, against dummies in statsmodels and against enumeration."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as plain
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.discrete.conditional_models import ConditionalLogit

import smdml
import smdml.formula.api as smf
from smdml.simulate import PANELS
from tests.panels.conftest import panel

pytestmark = pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")
SLOPES, FACTORS = ["x", "z"], ["unit", "year", "plant"]
FAMILIES = {"ols": sm.families.Gaussian(), "poisson": sm.families.Poisson()}
each_model = pytest.mark.parametrize("model", ["ols", "poisson", "logit"])


def absorbed(model, data, w="", **keywords):
    keywords.setdefault("absorb", "unit" if model == "logit" else ["unit", "year"])
    return getattr(smf, model)(f"{model} ~ x + z {w}", data, **keywords)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("model", FAMILIES)
def test_absorbing_equals_dummies(model, count, data):
    found = absorbed(model, data, absorb=FACTORS[:count], weights="repeats").fit("HC0")
    kept = data.loc[found.theta.index]
    formula = f"{model} ~ x + z + " + " + ".join(f"C({name})" for name in FACTORS[:count])
    dummies = plain.glm(formula, kept, family=FAMILIES[model], var_weights=kept.repeats)
    expected = dummies.fit(cov_type="HC0", tol=1e-12)
    assert list(found.params.index) == SLOPES
    assert_allclose(found.params, expected.params[SLOPES], rtol=1e-6)
    assert_allclose(found.bse, expected.bse[SLOPES], rtol=1e-5)
    assert_allclose(found.predict(), expected.fittedvalues, rtol=1e-5, atol=1e-6)
    new = kept[::9].assign(x=1.0)
    assert_allclose(found.predict(new), expected.predict(new), rtol=1e-5, atol=1e-6)


def test_least_squares_counts_the_effects(data):
    found, dummies = absorbed("ols", data).fit("nonrobust"), "C(unit) + C(year)"
    expected, bare = (plain.ols(f"ols ~ {dummies}{more}", data).fit() for more in ("+ x + z", ""))
    assert_allclose(found.conf_int(), expected.conf_int().loc[SLOPES])
    for name in ("llf", "df_resid", "rsquared", "rsquared_adj", "aic"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name))
    assert found.rsquared_within == pytest.approx(1 - expected.ssr / bare.ssr)
    assert found.fvalue == pytest.approx(expected.compare_f_test(bare)[0])


def test_a_poissons_average_effect_is_the_slope_times_the_mean(data):
    result = absorbed("poisson", data).fit()
    effects, mean = result.get_margeff(), result.model.endog.mean()
    assert_allclose(effects.params, result.params * mean, rtol=1e-6)
    assert_allclose(effects.bse, result.bse * mean, rtol=1e-5)


def test_margins_say_that_the_level_has_no_error(data):
    with pytest.warns(smdml.SmdmlWarning, match="hold the outcome's level"):
        absorbed("ols", data).fit().margins({"x": 0})


def test_the_conditional_logit_equals_statsmodels(data):
    found = absorbed("logit", data).fit("nonrobust")
    kept = data.loc[found.theta.index]
    model = ConditionalLogit(kept.logit, kept[SLOPES], groups=kept.unit)
    expected = model.fit(method="newton", disp=False)
    assert found.llf == pytest.approx(expected.llf)
    assert_allclose(found.params, expected.params, rtol=1e-6)
    assert_allclose(found.bse, expected.bse, rtol=1e-4)


@pytest.mark.parametrize("slope", [0.5, 40.0])
def test_units_of_hundreds_of_rows_keep_their_digits(slope):
    rng, unit = np.random.default_rng(0), np.repeat(range(3), [700, 300, 2])
    x = rng.normal(100, 1, len(unit))
    y = np.r_[rng.binomial(1, expit(x[:-2] - 100 - 4 * unit[:-2])), 0, 1]
    expected = 0.0
    for own in range(3):
        index, ones = slope * x[unit == own], y[unit == own]
        sums = np.r_[0, np.full(ones.sum(), -np.inf)]
        for value in index:
            sums[1:] = np.logaddexp(sums[1:], sums[:-1] + value)
        expected += index @ ones - sums[-1]
    assert smdml.Logit(y, x, absorb=unit).loglike([slope]) == pytest.approx(expected, rel=1e-10)


def test_rows_that_say_nothing_are_dropped_and_counted(data):
    busy = data.assign(poisson=data.poisson + 1)
    # Unit 102 ties year 50 to nothing else, and 103 is seen there only with a zero.
    rows = [(100, 0, 3), (101, 0, 0), (101, 1, 0), (0, 50, 0), (102, 50, 2), (102, 51, 1)]
    rows += [(103, 50, 1), (103, 51, 4)]
    extra = pd.DataFrame(rows, columns=["unit", "year", "poisson"])
    extra = extra.assign(x=np.arange(8) ** 0.5, z=np.cos(np.arange(8)))
    found = absorbed("poisson", pd.concat([busy, extra], ignore_index=True)).fit()
    expected = absorbed("poisson", pd.concat([busy, extra[4:]], ignore_index=True)).fit()
    assert found.nobs == len(data) + 4
    assert_allclose(found.params, expected.params)
    for note in ("alone in their level: 1", "always zero: 2", "separated: 1", "unit, year"):
        assert note in found.summary().as_text()
    assert "Absorbed" in smdml.summary_col([found, smf.ols("ols ~ x", data).fit()]).as_latex()


@each_model
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(power=st.integers(-6, 6), seed=st.integers(0, 99))
def test_units_labels_and_row_order_do_not_matter(model, power, seed):
    data = panel(seed)
    other = data.sample(frac=1, random_state=seed)
    other = other.assign(x=(other.x + 1000) * 10.0**power, unit="firm " + other.unit.astype(str))
    a, b = (absorbed(model, frame, weights="weight").fit() for frame in (data, other))
    assert_allclose(b.tvalues, a.tvalues, rtol=1e-5)


@pytest.mark.parametrize("model", FAMILIES)
def test_frequencies_equal_repeated_rows_and_arrays_equal_formulas(model, data):
    counted = absorbed(model, data, freq_weights="repeats").fit()
    rows = data.loc[data.index.repeat(data.repeats)].reset_index(drop=True)
    arrays = type(counted.model)(rows[model], rows[SLOPES], absorb=rows[["unit", "year"]].values)
    assert_allclose(arrays.fit().summary_frame(), counted.summary_frame(), rtol=1e-5)


@each_model
def test_with_w_the_level_is_never_reported_and_everything_saves(model):
    data = panel(units=120)
    result = absorbed(model, data, "| age", constant=["z"]).fit(n_rep=1)
    classical = absorbed(model, data).fit()
    assert (np.abs(result.params - classical.params) < classical.bse).all()
    assert (result.bse / classical.bse).between(0.75, 1.5).all()
    assert (result.folds.groupby(data.unit).nunique() <= 1).all()
    effects = result.get_margeff(which="linear")
    assert_allclose(effects.params, result.params, rtol=1e-4)
    shown = [result, effects, result.theta, result.influence, result.predict_theta(data)]
    shown += [result.by("year"), result.test_heterogeneity(), result.diagnostics()]
    assert "Intercept" not in "".join(map(str, [*shown, result.wald_test_terms()]))
    for own in (result, classical):
        loaded = pickle.loads(pickle.dumps(own))
        assert str(loaded) == str(own) == str(pickle.loads(pickle.dumps(own.without_data())))
        assert_allclose(loaded.by("year").bse, own.by("year").bse, rtol=1e-4)
    assert classical.check_coverage(5).n_failed == 0


@pytest.mark.parametrize("name", ["trending", "trade", "habits"])
def test_the_networks_remove_the_confounding_that_linear_controls_leave(name):
    design = PANELS[name]
    data, function = design.draw(0), getattr(smf, design.model)
    truth = design.truth(20)
    found = function(design.formula, data, **design.keywords).fit(n_rep=1)
    linear = function(design.formula.replace("|", "+"), data, **design.keywords).fit()
    assert abs(found.params["t"] - truth) < 3 * found.bse["t"] < abs(linear.params["t"] - truth)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: smf.ols("ols ~ x + region", d, absorb="unit"), "'region' is absorbed by 'unit'"),
        (
            lambda d: smf.poisson("poisson ~ I(year + region)", d, absorb=["unit", "year"]),
            "is absorbed by 'unit', 'year'",
        ),
        (lambda d: smf.logit("logit ~ x + I(x + region)", d, absorb="unit"), "absorbed.*collinear"),
        (lambda d: smf.ols("ols ~ x + region | age", d, absorb="unit"), "'region' is absorbed"),
        (lambda d: smf.poisson("region ~ x", d, absorb="unit"), "'region' is absorbed"),
        (lambda d: smf.ols("ols ~ x", d, absorb="age"), "'age'.*continuous"),
        (lambda d: smf.ols("ols ~ x", d, absorb="unti"), "Did you mean 'unit'"),
        (lambda d: smf.ols("ols ~ x", d, absorb="region#year"), r"groupby\(\['region', 'year'"),
        (lambda d: smf.probit("logit ~ x", d, absorb="unit"), "mundlak="),
        (lambda d: smf.ols("ols ~ x", d, absorb="unit", mundlak="unit"), "not both"),
        (lambda d: absorbed("logit", d, absorb=["unit", "year"]), "only 1 factor"),
        (lambda d: absorbed("logit", d, weights="repeats"), "'repeats', vary within 'unit'"),
        (lambda d: absorbed("logit", d).fit("cluster", {"groups": "year"}), "'year' varies within"),
        (lambda d: absorbed("logit", d).fit().get_margeff(), "no probabilities"),
        (lambda d: absorbed("poisson", d).fit().predict(which="prob-zero"), "few rows"),
        (lambda d: absorbed("ols", d).fit().predict(d.assign(unit=99)), "'unit' holds 99"),
        (lambda d: absorbed("ols", d).fit().without_data().predict(d), "remove_data"),
    ],
)
def test_bad_input_names_its_cause(call, message, data):
    with pytest.raises(smdml.SmdmlError, match=message):
        call(data)


@pytest.mark.parametrize(
    ("unit", "clusters"), [("unit", None), ("unit", {"groups": "unit"}), ("C(unit)", None)]
)
def test_fixests_formula_is_not_quietly_misread(unit, clusters):
    data = panel(units=200)
    data["ols"] += 3 * data.groupby("unit").x.transform("mean")
    model = smf.ols(f"ols ~ x | {unit} + year", data)
    with pytest.raises(smdml.SmdmlError, match="absorb="):
        model.fit(clusters and "cluster", clusters, n_rep=1)
