"""Margins and treatment effects, against statsmodels and simulated truth."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import smdml
import smdml.formula.api as smf
from smdml import DataError, SmdmlWarning, SpecificationError


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=800), rng.choice(["a", "b", "c"], 800)
    d = rng.binomial(1, expit(x))
    y = rng.binomial(1, expit(0.5 * x + d * (1 + x) - 0.5 * (arm == "b")))
    return pd.DataFrame({"x": x, "arm": arm, "d": d, "y": y, "k": rng.integers(1, 4, 800)})


FORMULA = "y ~ d * x + arm"


@pytest.fixture(scope="module")
def fits(trial):
    return smf.logit(FORMULA, trial).fit(), sm.logit(FORMULA, trial).fit(disp=False)


def by_delta_method(peer, data, weights, high, low=None):
    def value(params):
        def at(values):
            return expit(sm.logit(FORMULA, both(values)).exog[: len(data)] @ params)

        return np.average(at(high) - (at(low) if low else 0), weights=weights)

    def both(values):
        return pd.concat([data.assign(**values), data])

    b = peer.params.to_numpy()
    slopes = np.array([value(b + h) - value(b - h) for h in 1e-5 * np.eye(len(b))]) / 2e-5
    return value(b), np.sqrt(slopes @ peer.cov_params() @ slopes)


def test_margins_set_a_variable_in_every_term(trial, fits):
    found = fits[0].margins({"x": [0, 1.5], "arm": "b"})
    assert list(found.params.index) == ["x=0, arm=b", "x=1.5, arm=b"]
    expected = by_delta_method(fits[1], trial, None, {"x": 1.5, "arm": "b"})
    assert_allclose([found.params.iloc[1], found.bse.iloc[1]], expected, rtol=1e-5)
    assert fits[0].margins().params["overall"] == pytest.approx(trial.y.mean())


@pytest.mark.parametrize("among", ["all", "treated", "untreated", "overlap"])
def test_a_classical_effect_is_a_weighted_mean_of_predictions(trial, fits, among):
    p = sm.logit("d ~ x + arm", trial).fit(disp=False).predict()
    weights = {"all": None, "treated": trial.d, "untreated": 1 - trial.d, "overlap": p * (1 - p)}
    found = fits[0].treatment_effect("d", among)
    expected = by_delta_method(fits[1], trial, weights[among], {"d": 1}, {"d": 0})
    assert_allclose([found.params["d"], found.bse["d"]], expected, rtol=1e-5)


def test_each_level_of_a_category_has_its_own_treated(trial, fits):
    found = fits[0].treatment_effect("arm", "treated", by="d")
    assert found.quantities == ["arm[T.b]", "arm[T.c]"]
    rows = (trial.arm == "c") & (trial.d == 1)
    expected = by_delta_method(fits[1], trial, rows, {"arm": "c"}, {"arm": "a"})[0]
    assert found.params["arm[T.c] | d=1"] == pytest.approx(expected)


def test_a_group_without_treated_rows_is_left_out(fits):
    with pytest.warns(SmdmlWarning, match="no row to average over.*d=0"):
        found = fits[0].treatment_effect("d", "treated", by="d")
    assert list(found.params.index) == ["d | d=1"]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.sampled_from(["treated", "overlap"]), st.floats(0.01, 100))
def test_frequency_weights_are_repeated_rows_in_any_units(trial, among, scale):
    weighted = smf.logit(FORMULA, trial.assign(x=scale * trial.x), freq_weights="k").fit()
    repeated = smf.logit(FORMULA, trial.loc[trial.index.repeat(trial.k)]).fit()
    frames = [own.treatment_effect("d", among).summary_frame() for own in (weighted, repeated)]
    assert_allclose(*frames, rtol=1e-5)


def test_an_attribute_changes_for_one_alternative():
    rng = np.random.default_rng(1)
    long = pd.DataFrame({"case": np.arange(1500) // 3, "alt": np.tile(list("abc"), 500)})
    long["promo"] = rng.binomial(1, 0.3, 1500)
    long["y"] = (u := long.promo + rng.gumbel(size=1500)) == u.groupby(long.case).transform("max")
    res = smf.clogit("y ~ promo", long, case="case", alt="alt").fit()
    on, off = (res.predict(long.assign(promo=long.promo.mask(long.alt == "b", x))) for x in (1, 0))
    promoted = long.promo[long.alt == "b"].to_numpy() == 1
    found = res.treatment_effect("promo", "treated").params
    assert found["promo[b] on a"] == pytest.approx((on - off).a[promoted].mean())
    assert res.margins({"promo[b]": 1}).params["promo[b]=1 on b"] == pytest.approx(on.b.mean())
    alone = res.predict(long.assign(promo=1 * (long.alt == "b"))).mean()
    assert_allclose(res.margins({"promo[b]": 1, "promo": 0}).params, alone)
    wide = long.pivot(index="case", columns="alt", values="promo").add_prefix("promo_")
    res = smf.clogit("y ~ promo", wide.assign(y=long.alt[long.y].to_numpy())).fit()
    found = res.margins({"promo[b]": 1}, population=wide.drop(columns="promo_b"))
    assert_allclose(found.params, on.mean())


def test_a_population_may_lack_what_is_set(trial, fits):
    people, at = trial[:200], {"d": 1, "arm": "b"}
    found = fits[0].margins(at, population=people.drop(columns="d").assign(arm=None))
    assert found.params.item() == pytest.approx(fits[1].predict(people.assign(**at)).mean())


def test_a_function_may_take_theta_alone(fits):
    found = fits[0].estimate(lambda theta: theta["x"])
    assert found.bse.item() == pytest.approx(fits[1].bse["x"])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda r: r.treatment_effect("k"), SpecificationError, "'k' is not a variable"),
        (lambda r: r.treatment_effect("x"), DataError, "0/1 or categorical, but 'x'"),
        (lambda r: r.treatment_effect("d", "some"), SpecificationError, "no 'some' among"),
        (lambda r: r.treatment_effect("arm[T.z]"), SpecificationError, r"arm\[T.b\]"),
        (lambda r: r.margins({"arm": "z"}), DataError, "not among the fitted levels"),
        (lambda r: r.margins({"x": np.nan}), DataError, "'x' is missing"),
        (lambda r: r.margins({"x": np.inf}), DataError, "infinite"),
        (lambda r: r.margins({"x": []}), SpecificationError, "one value for 'x'"),
        (lambda r: r.margins("mean"), SpecificationError, "must be a dict"),
        (lambda r: r.policy_value("d", rule=len), DataError, "rule must be a column's name"),
        (lambda r: r.estimate("x"), SpecificationError, "takes a function"),
        (lambda r: r.nlcom("x / d"), SpecificationError, "takes a function"),
    ],
)
def test_bad_input_is_named(fits, call, error, text):
    with pytest.raises(error, match=text):
        call(fits[0])


def test_a_value_outside_the_data_is_warned_of(fits):
    with pytest.warns(SmdmlWarning, match="'x' is set to 9.0, outside"):
        fits[0].margins({"x": [0, 9]})


@pytest.fixture(scope="module")
def scarce():
    """Every treated row has controls like it, but most controls are like no treated row."""
    rng = np.random.default_rng(2)
    w, v = rng.normal(size=(2, 3000))
    p, effect = 0.5 * expit(4 * w - 4), 1 + np.tanh(w) + 0.5 * (v > 0)
    d = rng.binomial(1, p)
    y = rng.normal(w + 0.3 * w**2 + effect * d)
    data = pd.DataFrame({"w": w, "v": v, "d": d, "y": y, "p": p, "effect": effect})
    with pytest.warns(SmdmlWarning) as caught:
        res = smf.ols("y ~ d | w + v", data).fit(n_rep=2)
    assert any("treatment_effect('d', among='treated')" in str(own.message) for own in caught)
    return data, res


@pytest.mark.parametrize("among", ["treated", "overlap"])
def test_local_effects_need_overlap_only_where_their_weights_are(scarce, among):
    data, res = scarce
    p, noise = data.p, data.y - data.w - 0.3 * data.w**2 - data.effect * data.d
    weights = data.d if among == "treated" else (data.d - p) ** 2
    score = (data.d - p) * noise / (1 - p if among == "treated" else 1)
    truth = np.average(data.effect, weights=weights)
    efficient = (score + weights * (data.effect - truth)) / weights.mean()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = res.treatment_effect("d", among)
    error = efficient.std() / len(data) ** 0.5
    assert found.params["d"] == pytest.approx(truth + efficient.mean(), abs=error / 2)
    assert found.bse["d"] == pytest.approx(error, rel=0.1)
    found.save(file := io.BytesIO(), remove_data=True)
    assert "Warning" not in str(smdml.load(io.BytesIO(file.getvalue())).summary())


def test_the_effect_on_the_treated_of_a_group_rests_on_that_group(scarce):
    data, res = scarce
    found, whole = (res.treatment_effect("d", "treated", by=by) for by in (data.v > 0, None))
    treated = data[data.d == 1]
    assert (abs(found.params.values - treated.effect.groupby(data.v > 0).mean()) < 0.3).all()
    assert_allclose(found.bse, 2**0.5 * whole.bse["d"], rtol=0.2)


def test_the_untreated_are_warned_of_their_own_overlap(scarce):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scarce[1].treatment_effect("d", "untreated")
    assert any("of the untreated have a W" in str(own.message) for own in caught)
