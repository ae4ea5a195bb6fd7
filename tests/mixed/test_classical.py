"""The mixed logit without W, against a product rule in NumPy."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import norm
from statsmodels.tools.numdiff import approx_fprime, approx_hess1

import smdml
import smdml.formula.api as smf
from smdml.simulate import Market

LONG = {"case": "case", "alt": "alt"}
WIDE = {"index": "case", "columns": "alt"}
ONE_LOGNORMAL = {"random": {"x0": "-lognormal"}}
AXIS = np.linspace(-6, 6, 33)
NODES = np.stack(np.meshgrid(AXIS, AXIS)).reshape(2, -1)
MASS = softmax(-0.5 * (NODES**2).sum(0))


def tastes(params, logged):
    """The two tastes at each node, from two constants, two means, two spreads and a correlation."""
    (m0, m1, s0, s1), rho = params[2:6], (*params, 0)[6]
    first = m0 + s0 * NODES[0]
    second = m1 + s1 * (rho * NODES[0] + np.sqrt(1 - rho**2) * NODES[1])
    return -np.exp(first) if logged else first, second


def utilities(data, params, logged=False, valued=False):
    params = np.asarray(params)
    price, other = tastes(params, logged)
    x0, x1 = (data.pivot(**WIDE, values=name).to_numpy()[..., None] for name in ("x0", "x1"))
    rest = np.r_[0, params[:2]][:, None] + other * x1
    return np.nan_to_num(price * (x0 - rest) if valued else price * x0 + rest, nan=-np.inf)


def sequences(data, params, **kind):
    """Each person's log-likelihood at each node."""
    v, chosen = utilities(data, params, **kind), data[data.y == 1]
    logs = v[np.arange(len(v)), chosen.alt] - np.logaddexp.reduce(v, 1)
    return np.add.reduceat(logs, np.flatnonzero(chosen.person.diff() != 0))


def exact(data, params, **kind):
    return logsumexp(sequences(data, params, **kind), 1, MASS)


def check_optimum(res, data, **kind):
    scores = approx_fprime(res.params.to_numpy(), lambda b: exact(data, b, **kind))
    assert res.converged
    assert res.llf == pytest.approx(exact(data, res.params, **kind).sum(), abs=0.05)
    assert (res.cov_params() @ scores.sum(0) / res.bse).abs().max() < 0.05
    return scores


def test_normal_tastes_reach_the_exact_optimum_with_its_errors(normal, model, data):
    scores = check_optimum(normal, data)
    hessian = approx_hess1(normal.params.to_numpy(), lambda b: exact(data, b).sum())
    bread = np.linalg.inv(-hessian)
    assert_allclose(normal.bse, np.sqrt(bread.diagonal()), rtol=0.02)
    sandwich = bread @ scores.T @ scores @ bread * 120 / 119
    assert_allclose(model().fit("HC0").bse, np.sqrt(sandwich.diagonal()), rtol=0.03)
    assert (normal.nobs, normal.cov_type, normal.df_model) == (data.case.nunique(), "nonrobust", 4)
    assert normal.diagnostics().simulation["error / std err"].max() < 0.05


def test_a_correlated_lognormal_reaches_the_exact_optimum(lognormal, data):
    assert list(lognormal.params.index[2:]) == [
        "mu[x0]",
        "x1",
        "sigma[x0]",
        "sd[x1]",
        "corr[x0,x1]",
    ]
    check_optimum(lognormal, data, logged=True)


def test_wtp_space_reaches_the_exact_optimum(model, data):
    res = model(random={"x0": "-lognormal", "x1": "normal"}, wtp_space="x0").fit()
    assert list(res.params.index[1:4]) == ["wtp[Intercept[2]]", "mu[x0]", "wtp[x1]"]
    check_optimum(res, data, logged=True, valued=True)
    assert res.wtp("x1", "x0", kind="mean").params["x1"] == pytest.approx(res.params["wtp[x1]"])
    assert res.tastes().params["sd[wtp[x1]]"] == pytest.approx(res.params["sd[wtp[x1]]"])


def test_targets_integrate_over_the_tastes(lognormal, data):
    def shares(rows, params=lognormal.params):
        return softmax(utilities(rows, params, logged=True), 1) @ MASS

    assert_allclose(lognormal.predict(), shares(data), atol=2e-3)
    slopes = approx_fprime(lognormal.params.to_numpy(), lambda b: shares(data, b).mean(0))
    errors = np.sqrt((slopes @ lognormal.cov_params().to_numpy() @ slopes.T).diagonal())
    assert_allclose(lognormal.shares().bse, errors, rtol=0.03)
    dearer = data.assign(x0=data.x0 * (1 + 1e-5 * (data.alt == 1)))
    rise = 1e5 * np.log(shares(dearer).mean(0) / shares(data).mean(0))
    assert_allclose(lognormal.elasticities("x0").params.iloc[3:6], rise, atol=1e-3)


def test_money_is_divided_draw_by_draw(lognormal, data, quiet):
    price, other = tastes(lognormal.params.to_numpy(), True)
    assert lognormal.wtp("x1", "x0", "mean").params["x1"] == pytest.approx(-other / price @ MASS)
    ratio = -(other @ MASS) / (price @ MASS)
    assert lognormal.wtp("x1", "x0").params["x1"] == pytest.approx(ratio)
    spread = np.sqrt((price - price @ MASS) ** 2 @ MASS)
    assert_allclose(lognormal.tastes().params[["mean[x0]", "sd[x0]"]], [price @ MASS, spread], 1e-4)
    better = data.assign(x1=data.x1 + (data.alt == 1))
    new, old = (logsumexp(utilities(x, lognormal.params, True), 1) for x in (better, data))
    gain = ((new - old) / -price @ MASS).mean()
    assert lognormal.welfare(better, "x0").params["welfare"] == pytest.approx(gain, rel=5e-3)
    tax = lognormal.welfare(data.assign(x0=data.x0 + 0.1), "x0")
    assert tax.params["welfare"] == pytest.approx(-0.1)


def test_welfare_reaches_those_who_hardly_mind_the_price(model, data, quiet):
    held = {"mu[x0]": 0, "sigma[x0]": 4}
    res = model(random={"x0": "-lognormal"}, fixed=held, n_draws=32).fit()
    gift = res.welfare(data.assign(x1=data.x1 + 1), "x0").params["welfare"]
    assert gift == pytest.approx(res.params["x1"] * np.exp(4**2 / 2), rel=0.01)
    assert res.welfare(data.assign(x0=data.x0 + 1), "x0").params["welfare"] == pytest.approx(-1)


def test_a_mean_that_rests_on_a_tail_is_reported():
    market = Market(40, 6, spread=2.5, heterogeneity=0, lognormal=True)
    with pytest.warns(smdml.SmdmlWarning, match=r"sigma\[x0\] is .* rest on a tail"):
        smf.mixlogit("y ~ x0 - 1", market.draw(0), **market.keywords | ONE_LOGNORMAL).fit()


def test_cliffs_do_not_shrink_the_errors(quiet):
    # Many of these people always take the cheaper offer, in money and time together.
    rng, people, turns = np.random.default_rng(0), 250, 4
    x = np.stack([np.zeros((people, turns, 2)), rng.normal(size=(people, turns, 2))], 2)

    def utility(theta, first, second):
        price, worth = -np.exp(theta[0] + theta[2] * first), theta[1] + theta[3] * second
        return price * (x[:, :, 1, :1] - worth * x[:, :, 1, 1:])

    y = utility([1, 1, 2, 1], *rng.normal(size=(2, people, 1, 1))) > rng.logistic(size=(250, 4, 1))
    keywords = {"names": ["p", "t"], "constants": False, "wtp_space": "p", "n_draws": 512}
    keywords |= {"random": {"p": "-lognormal", "t": "normal"}, "panel": np.arange(1000) // turns}
    res = smdml.MixedLogit(1 * y.ravel(), x.reshape(-1, 2, 2), **keywords).fit()
    nodes = np.stack(np.meshgrid(np.linspace(-4, 4, 17), np.linspace(-4, 4, 161))).reshape(2, -1)

    def each(theta):
        logs = -np.logaddexp(0, (1 - 2 * y) * utility(theta, *nodes)).sum(1)
        return logsumexp(logs - 0.5 * (nodes**2).sum(0), 1)

    theta, steps = res.params.to_numpy(), np.diag(res.bse)
    scores = np.array([each(theta + step) - each(theta - step) for step in steps]) / 2
    assert res.fit.likelihood.family.rough
    assert_allclose(np.linalg.inv(scores @ scores.T).diagonal() ** 0.5, 1, atol=0.2)


def test_the_interval_of_a_doubtful_spread_reaches_zero():
    market = Market(300, 5, spread=0.3, heterogeneity=0)
    res = smf.mixlogit(market.formula, market.draw(0), **market.keywords).fit()
    z = res.tvalues["sd[x0]"]
    levels = 2 * norm.sf([0.49 * z, 0.51 * z])
    lows = [res.conf_int(alpha).loc["sd[x0]", 0] for alpha in levels]
    assert lows == pytest.approx([0.51 * res.params["sd[x0]"], 0])
    assert ("sd[x0]" in str(res.summary()).split("Random:")[1]) == (1.96 < z < 3.92)


def test_a_mean_over_a_normal_price_is_refused(normal, data):
    for target in (lambda: normal.wtp("x1", "x0", "mean"), lambda: normal.welfare(data, "x0")):
        with pytest.raises(smdml.IdentificationError, match="does not exist.*lognormal.*WTP space"):
            target()


def test_posteriors_follow_each_person(normal, data):
    posterior = softmax(sequences(data, normal.params) + np.log(MASS), 1)
    means = posterior @ np.transpose(tastes(normal.params.to_numpy(), False))
    assert_allclose(normal.individual_tastes(), means, atol=5e-3)
    new = data[data.person > 50].assign(x0=lambda rows: -rows.x0).sample(frac=1, random_state=0)
    owners = new.groupby("case").person.first()
    chances = (softmax(utilities(new, normal.params), 1) * posterior[owners, None]).sum(2)
    assert_allclose(normal.predict(new, conditional=True), chances, atol=3e-3)
    partly = new.assign(person=new.person + 1000 * (new.person > 100))
    with pytest.warns(smdml.SmdmlWarning, match="never saw the 'person'"):
        found = normal.predict(partly, conditional=True)
    assert_allclose(found[owners > 100], normal.predict(new)[owners > 100])
    assert normal.plot_tastes("x0").get_xlabel() == "x0"


def test_weights_repeat_people(model, data):
    copies = pd.concat(
        data[data.weight > k].eval(f"person = 3 * person + {k}\ncase = 3 * case + {k}")
        for k in range(3)
    )
    repeated, counted = model(rows=copies).fit(), model(freq_weights="weight").fit()
    assert ((counted.params - repeated.params) / repeated.bse).abs().max() < 0.05
    assert_allclose(counted.bse, repeated.bse, rtol=0.02)
    sampled = model(rows=data.assign(weight=1e6 * data.weight), weights="weight").fit()
    assert_allclose(sampled.params, counted.params, atol=1e-3)
    assert sampled.n_groups == 120


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(-7, 7), st.integers(0, 99))
def test_units_and_the_order_of_rows_do_not_matter(normal, model, data, power, seed):
    rows = data.assign(x0=(data.x0 + 50) * 10.0**power).sample(frac=1, random_state=seed)
    res = model(rows=rows).fit()
    scale = np.where(res.params.index.str.contains("x0"), 10.0**power, 1)
    assert ((res.params * scale - normal.params) / normal.bse).abs().max() < 0.01


def test_arrays_give_what_the_formula_does(normal, data):
    x = np.stack([data.pivot(**WIDE, values=name) for name in ("x0", "x1")], 2)
    chosen, offered = data[data.y == 1], ~np.isnan(x[..., 0])
    keywords = {"names": ["x0", "x1"], "avail": offered, "panel": chosen.person.to_numpy()}
    random = {"x0": "normal", "x1": "normal"}
    x = np.nan_to_num(x)
    res = smdml.MixedLogit(chosen.alt.to_numpy(), x, random=random, **keywords).fit()
    assert_allclose(res.params, normal.params, atol=1e-6)
    found = res.predict(x, avail=offered, panel=keywords["panel"], conditional=True)
    assert_allclose(found, normal.predict(conditional=True), atol=1e-6)


def test_a_long_panel_does_not_underflow():
    market = Market(12, 1200, heterogeneity=0)
    data = market.draw(0)
    res = smf.mixlogit(market.formula, data, **market.keywords).fit()
    own = data.groupby("person").taste.first()
    assert res.llf / 12 < np.log(np.finfo(float).tiny)
    assert_allclose(res.params[["x0", "sd[x0]"]], [own.mean(), own.std(ddof=0)], atol=0.05)


def test_a_spread_at_zero_is_a_bound_and_gives_the_logit(model):
    # Everyone makes the same choices, so people differ less than chance would have it.
    one = Market(1, 40, spread=0, heterogeneity=0).draw(0)
    rows = pd.concat(one.assign(person=k, case=one.case + 40 * k) for k in range(20))
    with pytest.warns(smdml.SmdmlWarning, match=r"bound on sd\[x.\] binds at 0"):
        res = model(rows=rows, correlated=True).fit()
    logit = smf.clogit("y ~ x0 + x1", rows, **LONG).fit()
    assert (res.params.iloc[4:] == 0).all()
    assert_allclose([res.params.iloc[:4], res.bse.iloc[:4]], [logit.params, logit.bse], atol=1e-3)


def test_a_start_at_zero_is_no_trap(normal, model):
    res = model().fit(start_params=normal.params * ~normal.params.index.str.startswith("sd"))
    assert ((res.params - normal.params) / normal.bse).abs().max() < 0.05


def test_too_few_draws_are_reported(model):
    with pytest.warns(smdml.SmdmlWarning, match="With 2 draws the simulation error"):
        model(n_draws=2).fit()


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_fit_is_saved(lognormal, data, remove_data):
    lognormal.save(file := io.BytesIO(), remove_data)
    back = smdml.load(io.BytesIO(file.getvalue()))
    assert str(back.summary()) == str(lognormal.summary())
    assert back.predict(data).equals(lognormal.predict(data))
    assert remove_data or back.individual_tastes().equals(lognormal.individual_tastes())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"random": {"x2": "normal"}}, "random names 'x2', which is no coefficient"),
        ({"random": {"x0": "uniform"}}, "'uniform', which is none of the distributions"),
        ({"random": {}}, "With none, use clogit"),
        ({"random": {"x0": "lognormal"}}, "'x0' positive for everyone, but the data contradict"),
        ({"formula": "y ~ x0 + x1 | case"}, "'case' varies within .* of 'person'"),
        ({"weights": "case"}, "'case' varies within .* so a weight needs"),
        ({"panel": "alt"}, "'alt' varies within .* cases"),
        ({"panel": 1.0}, "1 person, too few"),
        ({"wtp_space": "cost"}, "wtp_space names 'cost'"),
        ({"formula": "y ~ x1 + [x0 ~ w0:x1]"}, "takes no instruments"),
    ],
)
def test_bad_input_is_named(model, keywords, message):
    with pytest.raises(smdml.SmdmlError, match=message):
        model(**keywords).fit()


def test_clusters_must_hold_whole_people(model):
    assert model().fit("cluster", {"groups": "village"}).n_groups == 40
    with pytest.raises(smdml.DataError, match="'case' varies within 'person'"):
        model().fit("cluster", {"groups": "case"})


def test_spreads_that_nothing_identifies_are_refused(model, data):
    single = Market(300, 1).draw(0)
    with pytest.raises(smdml.IdentificationError, match=r"sd\[Intercept\[1\]\]: .* undone"):
        model("y ~ 1", single, panel=None, random={"Intercept[1]": "normal"}).fit()
    rows = data.assign(y=1 * (data.alt == data.person % 2))[data.alt < 2]
    with pytest.raises(smdml.IdentificationError, match="cannot identify this spread"):
        model(rows=rows, random={"Intercept": "normal"}).fit()
