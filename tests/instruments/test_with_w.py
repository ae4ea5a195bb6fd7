"""Instruments with W, against influence functions in closed form and a known truth."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import smdml
import smdml.formula.api as smf

ONCE = {"n_rep": 1}


@pytest.fixture(scope="module")
def linear():
    """The instrument is valid only given W. `psi` is the influence of conditional 2SLS."""
    rng, n = np.random.default_rng(0), 2500
    a, b, noise, v, u = rng.normal(size=(5, n))
    strength, slope, z = 0.9 + 0.3 * np.tanh(a), 1 + 0.5 * np.tanh(a), np.tanh(b) + noise
    d = strength * z + v
    y, psi = 2 * np.tanh(b) + slope * d + 0.6 * v + u, slope + noise * (0.6 * v + u) / strength
    data = pd.DataFrame({"a": a, "b": b, "z": z, "d": d, "y": y, "psi": psi, "strength": strength})
    return data, smf.ols("y ~ [d ~ z] | a + b", data).fit()


def test_the_estimate_is_near_the_one_that_knows_every_function_of_w(linear):
    data, res = linear
    assert list(res.theta) == ["Intercept", "d"]
    assert abs(res.params["d"] - data.psi.mean()) < 0.5 * res.bse["d"]
    assert_allclose(res.bse["d"], data.psi.sem(), rtol=0.1)
    first = res.first_stage["d"]
    assert abs(first.params["z"] - data.strength.mean()) < 3 * first.bse["z"]
    assert_allclose(first.f_excluded, first.tvalues["z"] ** 2)


def test_in_cells_of_w_it_is_two_stage_least_squares_in_each(linear):
    data = linear[0].assign(cell=lambda own: own.a > 0)
    res = smf.ols("y ~ [d ~ z] | cell", data).fit()
    within = data[["y", "d", "z"]] - data.groupby("cell")[["y", "d", "z"]].transform("mean")
    moments = within.mul(within.z, axis=0).groupby(data.cell).transform("mean")
    slope = moments.y / moments.d
    psi = slope + within.z * (within.y - slope * within.d) / moments.d
    assert np.corrcoef(res.influence["d"], psi)[0, 1] > 0.99
    assert abs(res.params["d"] - psi.mean()) < 0.15 * psi.sem()
    assert_allclose(res.bse["d"], psi.sem(), rtol=0.03)


def test_a_saved_fit_gives_the_same_targets(linear):
    data, res = linear
    res.save(file := io.BytesIO())
    loaded = smdml.load(io.BytesIO(file.getvalue()))
    assert_allclose(loaded.by(data.a > 0).summary_frame(), res.by(data.a > 0).summary_frame())
    bare = loaded.without_data()
    assert_allclose(bare.anderson_rubin(), res.anderson_rubin())
    assert_allclose(bare.predict(data[["a", "b", "d"]]), res.predict(data))
    assert bare.summary().as_text() == res.summary().as_text()
    assert "First-stage F" in smdml.summary_col([bare, res.get_margeff()]).as_text()


def test_a_small_group_has_a_weak_instrument_of_its_own(linear):
    data, res = linear
    with pytest.warns(smdml.SmdmlWarning):
        found = res.by(pd.Series(data.index < 4, name="few"), "d")
    assert list(found.params.index) == ["d | few=False"]


def test_a_moderate_f_adds_the_noise_of_second_order_to_every_target(linear):
    data, strong = linear
    assert_allclose(strong.bse["d"], strong.influence["d"].sem(), rtol=0.03)
    data = data.assign(d=data.d - (data.strength - 0.13) * data.z)
    data["y"] += data.d - linear[0].d
    res = smf.ols("y ~ [d ~ z] | a + b", data, constant=["d"]).fit(**ONCE)
    assert 23.1 < res.first_stage["d"].f_excluded < 100
    assert res.bse["d"] > 1.05 * res.influence["d"].sem()
    assert_allclose(res.get_margeff().bse["d"], res.bse["d"], rtol=1e-3)


@pytest.fixture(scope="module")
def offer():
    """No one with a under −0.5 complies. `psi` is the influence of the compliers' effect."""
    rng, n = np.random.default_rng(1), 2500
    a, b, reluctance, u = rng.normal(size=(4, n))
    p = 0.2 + 0.6 * expit(2 * b)
    z, always = rng.binomial(1, p), reluctance < -1
    complies, effect = ~always & (reluctance < 0.8) & (a > -0.5), 1 + 0.5 * a - 0.4 * reluctance
    d = 1 * (always | (complies & (z == 1)))
    y = np.sin(b) + effect * d - 0.5 * reluctance + 0.8 * u
    data = pd.DataFrame({"a": a, "b": b, "z": z, "d": d, "y": y})
    with pytest.warns(smdml.SmdmlWarning, match="weak in part of W.*constant=.*compliers.*'a' is"):
        res = smf.ols("y ~ [d ~ z] | a + b", data).fit()
    return data.assign(true=np.where(complies, effect, np.nan)), res


def test_an_instrument_that_is_weak_in_part_of_w_gives_no_average(offer):
    data, res = offer
    assert np.isinf(res.bse).all()
    assert np.isinf(res.conf_int()).all(axis=None)
    assert len(res.diagnostics().overlap) == 2
    for target in (res.get_margeff, lambda: res.treatment_effect("d"), lambda: res.project("a")):
        with pytest.raises(smdml.IdentificationError, match="constant=.*compliers"):
            target()
    with pytest.warns(smdml.SmdmlWarning, match="No valid interval"):
        strong = res.by(pd.Series(data.a > 0, name="high"), "d")
    assert list(strong.params.index) == ["d | high=True"]


def test_the_compliers_effect_needs_it_only_on_average(offer):
    data, res = offer
    found = res.treatment_effect("d", among="compliers")
    assert abs(found.params["d"] - data.true.mean()) < 3 * found.bse["d"] < 0.4
    assert_allclose(res.anderson_rubin()[0], found.conf_int().loc["d"], atol=0.2 * found.bse["d"])
    with pytest.warns(smdml.SmdmlWarning, match="No valid interval"):
        groups = res.treatment_effect("d", "compliers", by=pd.Series(data.a > -0.5, name="high"))
    assert list(groups.params.index) == ["d | high=True"]
    assert abs(groups.params.iloc[0] - found.params["d"]) < 2 * found.bse["d"]


@pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")
def test_the_compliers_effect_is_in_the_units_of_the_outcome(offer):
    data = offer[0][:600]
    fits = (smf.ols(f"I(y / {unit}) ~ [d ~ z] | a + b", data).fit(**ONCE) for unit in (1, 1024))
    large, small = (res.treatment_effect("d", among="compliers") for res in fits)
    assert_allclose(1024 * small.conf_int(), large.conf_int(), rtol=0.01)


def test_without_w_it_is_wald_s_ratio(offer):
    data = offer[0].assign(took=lambda own: own.d.map({0: "no", 1: "yes"}))
    found = smf.ols("y ~ [took ~ z]", data).fit().treatment_effect("took", among="compliers")
    gaps = data.groupby("z")[["y", "d"]].mean().diff().iloc[1]
    assert_allclose(found.params["took[T.yes]"], gaps.y / gaps.d)


def near(res, other, name):
    """W is noise in these data, so it should change little."""
    assert abs(res.params[name] - other.params[name]) < 0.6 * other.bse[name]
    assert_allclose(res.bse[name], other.bse[name], rtol=0.2)


@pytest.mark.filterwarnings("ignore:A few")
@pytest.mark.parametrize(
    ("name", "formula", "keywords"),
    [
        ("tobit", "hours ~ x + [d + e ~ z1 + z2 + z3]", {"weights": "weight", "constant": ["d"]}),
        ("ols", "y ~ x + [d ~ z1 + z2]", {"absorb": ["unit", "time"]}),
        ("poisson", "visits ~ x + [d ~ z1 + z2]", {"absorb": "unit"}),
        ("logit", "yes ~ x + [d ~ z1 + z2]", {"absorb": "unit"}),
        ("logit", "yes ~ x + [d ~ z1 + z2]", {"freq_weights": "repeats"}),
    ],
)
def test_a_w_that_is_noise_leaves_the_classical_fit(rows, name, formula, keywords):
    model = getattr(smf, name)
    res, other = (
        model(f"{formula} | w", rows, **keywords).fit(**ONCE),
        model(formula, rows, **keywords).fit(),
    )
    near(res, other, "d")
    near(res.first_stage["d"], other.first_stage["d"], "z1")
    roots = [np.sqrt(own.test_overidentification().statistic) for own in (res, other)]
    assert_allclose(*roots, atol=0.5)
    which = "latent" if name == "tobit" else "linear"
    again = res.predict(rows.loc[res.theta.index], which)
    assert np.corrcoef(again, res.predict(which=which))[0, 1] > 0.99


@pytest.mark.filterwarnings("ignore:A few|Nest")
def test_so_it_does_in_a_nested_logit(choices):
    keywords = {"case": "case", "alt": "alt", "nests": {"n": ["b", "c"]}}
    formula = "y ~ size + [price ~ cost + tax]"
    res = smf.nlogit(f"{formula} | income", choices, **keywords).fit(**ONCE)
    other = smf.nlogit(formula, choices, **keywords).fit()
    near(res, other, "price")
    near(res.wtp("size", "price"), other.wtp("size", "price"), "size")
    # With W their errors also include the sampling of the regressors.
    ours, theirs = res.elasticities("price"), other.elasticities("price")
    assert ((ours.params - theirs.params).abs() < 0.6 * ours.bse).all()
