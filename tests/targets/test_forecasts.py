"""Other populations, new alternatives, and the user's own functions of W."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax

import smdml
import smdml.formula.api as smf
from smdml import DataError, IdentificationError, SpecificationError

pytestmark = pytest.mark.filterwarnings("error::smdml.SmdmlWarning")
MODES = ["bus", "car", "rail"]
PRICES = [f"price_{mode}" for mode in MODES]
TRAM = {"tram": "rail"}


def utilities(data):
    slope = -1 + 0.4 * np.tanh(data[["age"]].to_numpy())
    return np.outer(np.sin(2 * data.age), [0, 1, -0.5]) + slope * data[PRICES].to_numpy()


def travellers(n=3100, seed=0, age=(-2, 2)):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(0, 3, (n, 3)), columns=PRICES)
    data = data.assign(age=rng.uniform(*age, n), size=rng.integers(1, 4, n))
    return data.assign(mode=np.take(MODES, rng.gumbel(utilities(data)).argmax(1)))


@pytest.fixture(scope="module")
def flexible():
    return smf.clogit("mode ~ price | age", travellers()).fit()


@pytest.fixture(scope="module")
def classical():
    return smf.clogit("mode ~ price", travellers(800)).fit()


def assert_same(a, b, tolerance=1e-9):
    assert_allclose(a.params, b.params, atol=tolerance)
    assert_allclose(a.cov_params(), b.cov_params(), atol=tolerance)


def test_shares_and_welfare_among_other_people_hold_the_truth(flexible):
    old = travellers(600, 1, age=(0.5, 1.5)).drop(columns="mode")
    dearer = old.assign(price_car=old.price_car.clip(1.5))
    before, after = utilities(old), utilities(dearer)
    shares = flexible.shares(population=old)
    assert (abs(shares.params - softmax(before, 1).mean(0)) < 3 * shares.bse).all()
    assert shares.params["car"] - flexible.shares().params["car"] > 5 * shares.bse["car"]
    assert shares.params.sum() == pytest.approx(1) and "held fixed" in str(shares)
    welfare = flexible.welfare(dearer, "price", population=old)
    truth = np.mean((logsumexp(after, 1) - logsumexp(before, 1)) / (1 - 0.4 * np.tanh(old.age)))
    assert abs(welfare.params["welfare"] - truth) < 3 * welfare.bse["welfare"] < 0.05


def test_some_of_the_fitted_rows_as_a_population_agree_with_their_group(flexible):
    data = travellers()
    group = flexible.shares(by=data.age > 0).summary_frame()[1::2]
    found = flexible.shares(population=data[data.age > 0])
    assert_allclose(found.params, group["coef"], atol=0.2 * found.bse.min())
    assert (found.bse / group["std err"].to_numpy()).between(0.75, 1.05).all()


def test_a_population_takes_weights_groups_and_saving(flexible, tmp_path):
    people = travellers(150, 2, age=(-1, 1))
    repeated = people.loc[people.index.repeat(people["size"])]
    weighted = flexible.shares(population=people, population_weights="size")
    assert_same(weighted, flexible.shares(population=repeated), 1e-3)
    groups = flexible.shares(population=people, by="size").params
    alone = flexible.shares(population=people[people["size"] == 2]).params
    assert_allclose(groups[1::3], alone, atol=2e-3)
    flexible.save(tmp_path / "fit")
    again = smdml.load(tmp_path / "fit").shares(population=people, population_weights="size")
    assert_same(again, weighted, 1e-6)


def test_a_population_that_the_data_do_not_reach_is_refused(flexible):
    with pytest.raises(IdentificationError, match="people like them"):
        flexible.shares(population=travellers(200, 1, age=(4, 6)))
    with pytest.warns(smdml.SmdmlWarning, match="outside the range.*'age' in"):
        flexible.shares(population=travellers(200, 1, age=(-2, 2.3)))


def test_classical_margins_in_a_population_are_the_delta_method():
    data = travellers(500).assign(y=lambda df: 1 * (df["mode"] == "car"))
    res, people = smf.logit("y ~ price_car + age", data).fit(), travellers(50, 1, age=(0, 1))
    x = np.c_[np.ones(50), np.ones(50), people.age]
    p = expit(x @ res.params)
    gradient = p * (1 - p) @ x / 50
    arrays = smdml.Logit(data.y, data[["price_car", "age"]].assign(one=1)).fit()
    people.loc[50] = np.nan
    for own in (res, arrays):
        with pytest.warns(smdml.SmdmlWarning, match="missing values: 1 row"):
            found = own.margins({"price_car": 1}, population=people.assign(one=1))
        assert_allclose(found.params, p.mean())
        assert_allclose(found.bse**2, gradient @ res.cov_params() @ gradient)
    with pytest.raises(SpecificationError, match="absorb"):
        smf.ols("y ~ age", data, absorb=data.index % 40).fit().margins(population=people)


def test_a_new_alternative_borrows_a_constant_in_every_layout(classical):
    data, b = travellers(800), classical.params.to_numpy()
    new = data.assign(price_tram=1.0)
    cube = new[[*PRICES, "price_tram"]].to_numpy()
    v = np.r_[0, b[:2], b[1]] + b[2] * cube
    wide = classical.shares(new, like=TRAM)
    assert_allclose(wide.params[[*MODES, "tram"]], softmax(v, 1).mean(0))
    change = classical.shares(new, change=True, like=TRAM).params
    assert_allclose(change, wide.params - [*classical.shares().params, 0], atol=1e-12)
    gain = np.mean(logsumexp(v, 1) - logsumexp(v[:, :3], 1)) / -b[2]
    assert_allclose(classical.welfare(new, "price", like=TRAM).params, gain)
    assert_same(classical.shares(population=new, like=TRAM), wide)

    long = pd.wide_to_long(new.reset_index(), "price", "index", "alt", "_", r"\w+").reset_index()
    long["y"] = long["mode"] == long["alt"]
    res = smf.clogit("y ~ price", long[long.alt != "tram"], case="index", alt="alt").fit()
    assert_same(res.shares(long, like=TRAM), wide)
    with pytest.raises(DataError, match="'tram'.*like="):
        res.shares(long)
    packed = smdml.ConditionalLogit(data["mode"], cube[:, :3], alternatives=MODES).fit()
    assert_same(packed.shares(cube, like=TRAM), wide)


@pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")
@pytest.mark.parametrize("lender", ["rail", "car"])
def test_a_new_alternative_joins_its_lenders_nest(lender):
    data = travellers(800)
    nests = {"public": ["bus", "rail"]}
    res = smf.nlogit("mode ~ price", data, nests=nests, fixed={"lambda": 0.5}).fit()
    new, b = data.assign(price_tram=data[f"price_{lender}"]), res.params.to_numpy()
    bus, car, rail = np.exp(np.r_[0, b[:2]] + b[2] * data[PRICES].to_numpy()).T
    public = np.sqrt(bus**2 + rail**2 * (1 + (lender == "rail")))
    shares = res.shares(new, like={"tram": lender}).params
    assert shares["car"] == pytest.approx(np.mean(car / (public + car * (1 + (lender == "car")))))
    assert shares["tram"] == pytest.approx(shares[lender])


def test_a_new_alternative_with_w_holds_the_truth(flexible):
    data = travellers()
    found = flexible.shares(data.assign(price_tram=data.price_rail), like=TRAM)
    truth = softmax(utilities(data)[:, [0, 1, 2, 2]], 1).mean(0)
    assert (abs(found.params - truth) < 3 * found.bse).all()


def test_columns_of_an_unknown_alternative_are_never_ignored_in_silence(classical):
    data = travellers(800)
    new = data.assign(price_tram=1.0)
    for call in (classical.shares, classical.predict, lambda x: classical.shares(population=x)):
        with pytest.raises(DataError, match="'price_tram'.*like="):
            call(new)
    with pytest.raises(DataError, match="'price_ferry'"):
        classical.shares(new.assign(price_ferry=1.0), like=TRAM)
    res = smf.clogit("mode ~ price", new).fit()
    res.without_data().predict(new)
    with pytest.warns(smdml.SmdmlWarning, match="'price_tram'"):
        res.shares(new)
    renamed = new.rename(columns=lambda name: name.replace("price_", "p"))
    varying = {"price": {mode: f"p{mode}" for mode in MODES}}
    res = smf.clogit("mode ~ price", renamed.drop(columns="ptram"), varying=varying).fit()
    assert_same(res.shares(renamed, like=TRAM), classical.shares(new, like=TRAM))
    with pytest.raises(DataError, match="'ptram'"):
        res.shares(renamed)


@pytest.mark.parametrize(
    ("like", "text"),
    [
        ({"rail": "tram"}, "was fitted"),
        ({"tram": "rial"}, "Did you mean 'rail'"),
        ({"ferry": "bus"}, "no column 'price_ferry'"),
        ("tram", "must be a dict"),
    ],
)
def test_like_names_what_is_wrong(classical, like, text):
    with pytest.raises(smdml.SmdmlError, match=text):
        classical.shares(travellers(800), like=like)


def test_a_function_takes_the_data_and_labelled_alternatives(classical):
    data, slope = travellers(800), classical.params["price"]

    def f(theta, t, w):
        ways = t["price"]["car"], t["price", "car"], t["price[car]"], t[:, "car", "price"]
        return theta["price"][:, None] * torch.stack(ways, 1) * w[["size"]]

    assert_allclose(classical.estimate(f).params, slope * (data.price_car * data["size"]).mean())
    assert_allclose(classical.estimate(lambda theta, t, k=2: k * theta["price"]).params, 2 * slope)
    with pytest.raises(DataError, match="no column 'sise'"):
        classical.estimate(lambda theta, t, w: theta["price"] * w["sise"])
    with pytest.raises(SpecificationError, match="no 'tram'"):
        classical.estimate(lambda theta, t: theta["price"] * t["price"]["tram"])


def test_a_jagged_function_of_w_is_followed_as_a_group_is(flexible):
    marked = np.sin(40 * travellers().age) > 0.8
    found = flexible.estimate(lambda theta, t, w: theta["price"] * ((40 * w["age"]).sin() > 0.8))
    truth = ((-1 + 0.4 * np.tanh(travellers().age)) * marked).mean()
    assert abs(found.params["f"] - truth) < 3 * found.bse["f"]
    # Smoothed, the indicator would borrow the precision of all the other rows.
    assert found.bse["f"] > 0.9 * marked.mean() ** 0.5 * flexible.bse["price"]


@pytest.mark.parametrize("bar", ["", "| age"])
def test_a_population_allows_for_a_first_stage(bar):
    age, z, v, e = np.random.default_rng(0).normal(size=(4, 3100))
    data = pd.DataFrame({"age": age, "z": z, "v": v, "d": z + v + 0.3 * age})
    data["y"] = 1 * (0.5 * data.d + 0.6 * v + e > 0)
    res = smf.probit(f"y ~ [d ~ z] {bar}", data).fit()
    found, own = res.margins({"d": 1}, population=data), res.margins({"d": 1})
    assert_allclose(found.params, own.params, atol=0.2 * own.bse.iloc[0])
    assert_allclose(found.bse, own.bse, rtol=0.15)
