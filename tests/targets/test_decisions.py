"""Sorted effects, rules and prices, against closed forms and simulated truth."""

import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as sm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, lambertw

import smdml
import smdml.formula.api as smf
from smdml import DataError, IdentificationError, SmdmlWarning, SpecificationError
from smdml.network.folds import OneWayFolds

plt.switch_backend("agg")


def programme(seed, n, spread=1.0):
    rng = np.random.default_rng(seed)
    w, v = rng.normal(size=(2, n))
    d, effect = rng.binomial(1, expit(0.5 * v)), 1 + spread * np.tanh(2 * w)
    data = pd.DataFrame({"w": w, "v": v, "d": d, "y": rng.normal(v + effect * d), "true": effect})
    return data.set_axis(np.arange(n)[::-1])


def reloaded(item, **keywords):
    item.save(file := io.BytesIO(), **keywords)
    return smdml.load(io.BytesIO(file.getvalue()))


def holds(found, row, truth):
    return abs(found.params[row] - truth) < 3 * found.bse[row]


@pytest.fixture(scope="module")
def trial():
    data = programme(0, 2000)
    return data, smf.ols("y ~ d | w + v", data).fit()


@pytest.mark.parametrize("count", [3, 9])
def test_no_two_folds_learn_from_each_other(count):
    folds = OneWayFolds(torch.arange(count), count)
    learns = torch.stack(list(folds.trains_on(slice(None)))).double()
    assert (learns + learns.T).equal(1 - torch.eye(count).double())
    assert folds.training_sums(torch.eye(count).double()).equal(learns)


def test_sorted_groups_find_the_effects_that_they_hold(trial):
    data, res = trial
    found = res.sorted_effects("d", groups=3)
    assert list(found.params.index) == ["group 1", "group 2", "group 3", "top - bottom"]
    assert found.groups.index.equals(data.index)
    assert np.ptp(found.groups.value_counts()) < 20
    truth = data.true.groupby(found.groups).mean()
    assert truth[3] - truth[1] > 1.5
    assert all(holds(found, f"group {k}", truth[k]) for k in truth.index)
    assert (found.assign(data[["w", "v"]]) == found.groups).mean() > 0.85
    assert len(found.plot().get_xticks()) == 3


def test_a_learnt_rule_wins_most_of_what_can_be_won(trial):
    data, res = trial
    found = res.policy_value("d", cost=1)
    value = ((data.true - 1) * found.rule).mean()
    assert value > 0.9 * (data.true - 1).clip(lower=0).mean()
    assert holds(found, "targeted", value)
    assert found.params["everyone"] == pytest.approx(res.params["d"] - 1)
    assert found.params["difference"] == pytest.approx(found.params.iloc[1] - found.params.iloc[0])
    assert res.policy_value("d", cost=-1, worth=-1).rule.equals(1 - found.rule)


def test_a_rule_finds_a_threshold_behind_strong_confounding():
    data = programme(3, 3000, spread=0).assign(true=lambda own: 1 + 0.6 * np.sign(own.w - 0.5))
    data["y"] += 2 * np.sin(2 * data.v) + (data.true - 1) * data.d
    found = smf.ols("y ~ d | w + v", data).fit().policy_value("d", cost=1)
    assert (found.rule == (data.w > 0.5)).mean() > 0.95
    assert (reloaded(found, remove_data=True).assign(data) == (data.w > 0.5)).mean() > 0.97


def test_a_given_rule_has_the_doubly_robust_value(trial):
    data, res = trial
    rule, p = data.w * data.v > 0, expit(0.5 * data.v)
    scores = data.true + (data.d - p) / (p * (1 - p)) * (data.y - data.v - data.true * data.d)
    found, error = res.policy_value("d", rule=rule), (rule * scores).sem()
    assert found.params["targeted"] == pytest.approx((rule * scores).mean(), abs=error / 2)
    assert found.bse["targeted"] == pytest.approx(error, rel=0.1)
    assert holds(res.policy_value("d", rule="d"), "targeted", (data.d * data.true).mean())


def test_a_cost_above_every_effect_treats_no_one(trial):
    found = trial[1].policy_value("d", cost=50, by=trial[0].v > 0)
    assert not found.rule.any()
    assert (found.params.filter(like="targeted") == 0).all()


def test_a_rule_is_saved_and_applied_to_new_people(trial):
    data, res = trial
    found, new = res.policy_value("d", cost=1), pd.DataFrame({"w": [2, -2, np.nan], "v": 0.0})
    assert pickle.loads(pickle.dumps(found)).rule.equals(found.rule)
    assert reloaded(res).policy_value("d", cost=1).rule.equals(found.rule)
    bare = reloaded(found, remove_data=True)
    assert_allclose(bare.assign(new), [1, 0, np.nan])
    assert_allclose(bare.assign(new, cost=9), [0, 0, np.nan])
    assert_allclose(bare.bse, found.bse)
    with pytest.raises(DataError, match="remove_data"):
        _ = bare.rule


@pytest.mark.parametrize(
    ("keywords", "error", "text"),
    [
        (lambda d: {"rule": "w"}, DataError, "'w' must hold 1/0"),
        (lambda d: {"rule": d.y > 1}, DataError, "cut of the outcome 'y'"),
        (lambda d: {"rule": d.y > d.v + d.d}, DataError, "follows the residuals"),
        (lambda d: {"rule": (d.y > 1) & (d.w > 1)}, DataError, "uses the outcome"),
        (lambda d: {"rule": (d.w > 0).where(d.v < 2)}, DataError, "missing"),
        (lambda d: {"cost": np.nan}, DataError, "cost"),
        (lambda d: {"worth": 0}, SpecificationError, "worth=0"),
        (lambda d: {"alt": "bus"}, SpecificationError, "alt='bus' means nothing"),
        (lambda d: {"treatment": "w"}, SpecificationError, "after the bar"),
    ],
)
def test_a_bad_rule_is_named(trial, keywords, error, text):
    with pytest.raises(error, match=text):
        trial[1].policy_value(**{"treatment": "d"} | keywords(trial[0]))


def test_classical_intervals_cover_when_there_is_nothing_to_find():
    """Under a placebo the gap is zero, and so is the value of any rule."""
    z = []
    for seed in range(60):
        data = programme(seed, 400, spread=0)
        res = smf.ols("y ~ d * (w + v + I(w * v) + I(w ** 2))", data).fit()
        gap, rule = res.sorted_effects("d"), res.policy_value("d", cost=1)
        z.append([gap.tvalues["top - bottom"], rule.tvalues["targeted"]])
    assert (np.abs(np.mean(z, 0)) < 0.4).all()
    assert ((np.abs(z) < 1.96).mean(0) >= 0.85).all()


def test_a_model_of_one_effect_says_that_it_has_nothing_to_sort(trial):
    res = smf.ols("y ~ d + v", trial[0]).fit()
    with pytest.warns(SmdmlWarning, match="same effect"):
        found = res.sorted_effects("d")
    assert_allclose(found.params, [res.params["d"]] * 4 + [0])
    with pytest.raises(SpecificationError, match="groups=1 must"):
        res.sorted_effects("d", groups=1)


def test_a_classical_rule_is_compared_with_another_fits(trial):
    data, res = trial
    classical = smf.ols("y ~ d * w + v", data).fit(cov_type="HC0").policy_value("d", cost=1)
    both = classical.combine(networks=res.policy_value("d", cost=1))
    assert_allclose(both.bse[:3], classical.bse, rtol=1e-3)
    assert both.t_test(np.array([0, 1, 0, 0, -1, 0])).sd < classical.bse["targeted"]


def test_one_level_of_a_category_is_decided_on_by_name(trial):
    data = trial[0].assign(arm=np.tile(list("abcd"), 500))
    res = smf.ols("y ~ arm * w + d + v", data).fit()
    with pytest.raises(SpecificationError, match=r"'arm\[T.b\]', 'arm\[T.c\]'"):
        res.policy_value("arm")
    found, b = res.policy_value("arm[T.c]", rule=data.w > 0), res.params
    expected = ((b["arm[T.c]"] + b["arm[T.c]:w"] * data.w) * (data.w > 0)).mean()
    assert found.params["targeted"] == pytest.approx(expected)
    dummies = smdml.OLS(data.y, pd.DataFrame({"const": 1, "arm[T.c]": 1 * (data.arm == "c")})).fit()
    assert dummies.treatment_effect("arm[T.c]").params.iloc[0] == pytest.approx(
        dummies.params.iloc[1]
    )


def test_clusters_stay_whole(trial):
    data = trial[0].assign(firm=np.arange(2000) // 50)
    res = smf.ols("y ~ d + v", data).fit(cov_type="cluster", cov_kwds={"groups": "firm"})
    rule = res.policy_value("d", cost=res.params["d"]).rule
    assert 0 < rule.mean() < 1
    assert (rule.groupby(data.firm).nunique() == 1).all()


@pytest.mark.parametrize("formula", ["y ~ d | C(cell)", "y ~ d * C(cell)"])
def test_collapsed_data_give_what_their_rows_do(formula):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"cell": rng.integers(8, size=3000), "d": rng.binomial(1, 0.5, 3000)})
    rows["y"] = rng.binomial(1, 0.3 + 0.06 * (rows.cell - 3.5) * rows.d)
    cells = rows.value_counts().rename("n").reset_index()
    fits = smf.logit(formula, rows).fit(), smf.logit(formula, cells, freq_weights="n").fit()
    for call in (lambda r: r.sorted_effects("d"), lambda r: r.policy_value("d")):
        whole, collapsed = map(call, fits)
        assert_allclose(collapsed.bse, whole.bse, rtol=0.15)
    assert collapsed.params["everyone"] == pytest.approx(whole.params["everyone"], abs=0.005)
    assert holds(collapsed, "targeted", (0.06 * (rows.cell - 3.5)).clip(lower=0).mean())


def best_price(level, slope, cost):
    return cost - (1 + np.real(lambertw(np.exp(level + slope * cost - 1)))) / slope


@pytest.fixture(scope="module")
def market():
    rng = np.random.default_rng(2)
    w, price = rng.normal(size=3000), rng.uniform(1, 6, 3000)
    slope = -1.4 + 0.6 * np.tanh(w)
    y = rng.binomial(1, expit(4 + slope * price))
    return pd.DataFrame({"w": w, "price": price, "y": y, "slope": slope})


def test_the_classical_price_has_the_closed_form(market):
    found = smf.logit("y ~ price", market).fit().optimal_price("price", cost=1)
    peer = sm.logit("y ~ price", market).fit(disp=False)

    def answers(b):
        price = best_price(*b, 1)
        return np.array([price, (price - 1) * expit(b[0] + b[1] * price)])

    b = peer.params.to_numpy()
    slopes = np.array([answers(b + h) - answers(b - h) for h in 1e-6 * np.eye(2)]).T / 2e-6
    assert_allclose(found.params, [*answers(b), answers(b)[1], 0], atol=1e-6)
    assert_allclose(found.cov_params().iloc[:2, :2], slopes @ peer.cov_params() @ slopes.T, 1e-4)


@pytest.mark.filterwarnings("ignore:Some prices lie outside")
@pytest.mark.parametrize(("cost", "within"), [(1, (0, 100)), (1, (-1e3, 1e6)), (5.5, (5.99, 500))])
def test_a_wide_range_does_not_hide_the_best_price(market, cost, within):
    res = smf.logit("y ~ price", market).fit()
    found, price = res.optimal_price("price", cost, within=within), best_price(*res.params, cost)
    assert found.params["uniform price"] == pytest.approx(price)
    assert_allclose(reloaded(found, remove_data=True).assign(market[:1]), price, atol=2e-3)


def test_negative_demand_does_not_make_a_loss_pay(market):
    found = smf.ols("y ~ price", market).fit().optimal_price("price", 1, within=(1, 12))
    assert found.assign(market[:1], cost=11).item() == 11


def test_personalised_prices_earn_what_is_said(market):
    found = smf.logit("y ~ price | w", market).fit().optimal_price("price", 1, within=(2, 4.5))

    def profit(prices):
        return ((prices - 1) * expit(4 + market.slope * prices)).mean()

    uniform = max(np.linspace(2, 4.5, 251), key=profit)
    possible = profit(best_price(4, market.slope, 1).clip(2, 4.5)) - profit(uniform)
    assert found.prices.between(2, 4.5).all()
    assert profit(found.prices) - profit(uniform) > 0.85 * possible
    assert holds(found, "uniform price", uniform)
    assert holds(found, "personalised profit", profit(found.prices))
    assert holds(found, "gain", profit(found.prices) - profit(found.params["uniform price"]))
    bare = reloaded(found, remove_data=True)
    assert (bare.assign(market[["w"]]) - found.prices).abs().mean() < 0.15
    assert bare.plot().get_xlabel() == "price"


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.floats(0.01, 1000))
def test_prices_follow_their_currency(market, rate):
    def found(rate):
        res = smf.probit("y ~ np.log(price) * w", market[:600].assign(price=rate * market.price))
        return res.fit().optimal_price("price", cost=rate).summary_frame().iloc[:, :2] / rate

    assert_allclose(found(rate), found(1), rtol=1e-4)


def test_a_seller_prices_one_alternative_against_its_rivals():
    rng = np.random.default_rng(3)
    long = pd.DataFrame({"case": np.arange(3000) // 3, "alt": np.tile(list("abc"), 1000)})
    long["price"] = rng.uniform(1, 5, 3000)
    long = long.drop(index=[1, 4])
    utility = rng.gumbel(-long.price)
    long["y"] = utility == pd.Series(utility, long.index).groupby(long.case).transform("max")
    res = smf.clogit("y ~ price", long, case="case", alt="alt").fit()
    found, slope = res.optimal_price("price", cost=1, alt="b"), res.params["price"]
    utilities = res.predict(which="linear")
    level = res.params["Intercept[b]"] - np.logaddexp(utilities.a, utilities.c)
    assert_allclose(found.assign(long)[2:], best_price(level, slope, 1)[2:], atol=1e-3)
    assert found.prices.isna().tolist() == [True] * 2 + [False] * 998
    with pytest.raises(SpecificationError, match="alt= must name one of 'a', 'b', 'c'"):
        res.optimal_price("price")


def test_a_price_at_its_limit_is_warned_of(market):
    res = smf.logit("y ~ price", market).fit()
    with pytest.warns(SmdmlWarning, match="at a limit of the range"):
        found = res.optimal_price("price", cost=1, within=(1.5, 2))
    assert (found.params["uniform price"], found.bse["uniform price"]) == (2, 0)


@pytest.mark.parametrize(
    ("formula", "keywords", "error", "text"),
    [
        ("y ~ price", {"cost": 7}, DataError, "above every price"),
        ("y ~ price", {"within": (3, 2)}, SpecificationError, "the lower first"),
        ("y ~ price", {"within": 3}, SpecificationError, "two finite prices"),
        ("I(1 - y) ~ price", {}, IdentificationError, "does not fall with 'price'"),
        ("y ~ I(price > 3)", {}, SpecificationError, "in steps"),
        ("y ~ w", {}, SpecificationError, "'price' is not a variable"),
    ],
)
def test_what_cannot_be_priced_is_named(market, formula, keywords, error, text):
    with pytest.raises(error, match=text):
        smf.logit(formula, market).fit().optimal_price("price", **keywords)


def test_arrays_decide_as_the_formula_does(market):
    exog = np.column_stack([np.ones(3000), market.price, market.w])
    fits = smdml.Logit(market.y.to_numpy(), exog).fit(), smf.logit("y ~ price + w", market).fit()
    one, other = fits[0].optimal_price("x1", cost=1), fits[1].optimal_price("price", cost=1)
    assert_allclose(one.summary_frame(), other.summary_frame(), rtol=1e-6)
    assert_allclose(one.assign(exog[:5]), other.assign(market[:5]))


def test_a_seller_has_its_own_cost_and_needs_no_present_price():
    rng = np.random.default_rng(4)
    prices, cost = rng.uniform(1, 6, (2, 900)), rng.uniform(0.5, 1.5, 900)
    wide = pd.DataFrame({"price_a": prices[0], "price_b": prices[1], "mc_a": cost, "mc_b": 9.0})
    wide["y"] = np.array(["a", "b"])[rng.gumbel(-prices).argmax(0)]
    long = pd.wide_to_long(wide.reset_index(), ["price", "mc"], "index", "alt", "_", ".")
    long = long.reset_index().assign(y=lambda own: own.y == own.alt)
    one = smf.clogit("y ~ price", wide).fit().optimal_price("price", "mc_a", alt="a")
    res = smf.clogit("y ~ price", long, case="index", alt="alt").fit()
    other = res.optimal_price("price", "mc", alt="a")
    assert_allclose(other.params, one.params, rtol=1e-6)
    assert_allclose(other.assign(long), one.assign(wide[["price_b", "mc_a"]]))
    with pytest.raises(DataError, match="is the outcome"):
        res.optimal_price("price", "y", alt="a")
