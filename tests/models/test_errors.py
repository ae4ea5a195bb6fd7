"""Bad input, separation, and parameters at the edge of their space."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from smdml.network.training import Trainer

pytestmark = pytest.mark.filterwarnings("error::smdml.SmdmlWarning")


@pytest.mark.parametrize(
    ("model", "column", "value", "message"),
    [
        ("tobit", "hours", -1, r"'hours' is below its left limit \(left=0\) in 3 rows"),
        ("ols", "amount", np.inf, "'amount'.* 3 rows"),
        ("logit", "works", 2, "'works'.* 3 rows"),
        ("probit", "works", -1, "'works'.* 3 rows"),
        ("poisson", "visits", -1, "'visits' is negative in 3 rows"),
        ("negativebinomial", "claims", -2, "'claims' is negative in 3 rows"),
        ("zipoisson", "papers", 0.5, "'papers' is not a whole number in 3 rows"),
        ("gamma", "spending", 0, "'spending' is zero or negative in 3 rows"),
        ("betareg", "share", 1, "'share' is not strictly between 0 and 1 in 3 rows"),
        ("weibull", "time", 0, "'time' is zero or negative in 3 rows"),
    ],
)
def test_an_outcome_outside_the_support(data, model, column, value, message):
    data[column] = data[column].astype(float).mask(data.index < 3, value)
    with pytest.raises(smdml.DataError, match=message):
        getattr(smf, model)(f"{column} ~ x", data)


@pytest.mark.parametrize(
    ("model", "formula", "keywords", "message"),
    [
        ("tobit", "hours ~ x", {"right": 2}, r"'hours' is above its right limit \(right=2\)"),
        ("tobit", "hours ~ x", {"left": "hours"}, "'hours' is censored in every row"),
        ("tobit", "works ~ x", {"right": 1}, "'works' is censored in every row"),
        ("tobit", "hours ~ x", {"left": 1, "right": 0}, "left limit that is not below"),
        ("tobit", "hours ~ x + I(2 * x)", {}, r"I\(2 \* x\)"),
        ("tobit", "hours ~ x + I(0 * z + 3)", {}, "constant"),
        ("tobit", "hours ~ x + age | age", {}, "age"),
        ("mnlogit", "level ~ x + x:age | age", {}, "x:age"),
        ("ologit", "level ~ age | age", {}, "age"),
        ("intreg", "upper + lower ~ x", {}, "lower limit above the upper in 3.. rows"),
        ("intreg", "I(0 * x) + weight ~ x", {}, "share a point"),
        ("logit", "I(works > -1) ~ x", {}, "is constant"),
        ("ols", "I(0 * x) ~ x", {}, "is constant"),
        ("poisson", "I(0 * visits) ~ x", {}, "is zero in all 400 rows"),
        ("weibull", "time ~ x", {"event": np.zeros(400)}, "every time is censored"),
        ("ologit", "amount ~ x", {}, "400 distinct values"),
        ("ologit", "mode ~ x", {}, "no stated order"),
        ("mnlogit", "mode ~ x", {"base": "boat"}, "base='boat' is not among"),
        ("ols", "amount ~ 0", {}, "no parameters"),
        ("ols", "amount ~ x", {"weight": "weight"}, "no keyword 'weight'. Did you mean 'weights'"),
        ("logit", "works ~ x", {"exposure": "weight"}, "no keyword 'exposure'"),
        ("ols", "amount ~ x", {"weights": "z"}, "negative"),
        ("ols", "amount ~ x | age", {"constant": ["age"]}, "constant names 'age'"),
        ("tobit", "hours ~ x", {"fixed": {"sigma": 1}}, "'sigma'.*Did you mean 'log_sigma'"),
        ("ols", "amount ~ x", {"fixed": {"x": np.nan}}, "finite number"),
        ("ols", "amount ~ x", {"fixed": ["x"]}, "must be a dict"),
        ("ols", "amount ~ x", {"bounds": {"w": (0, 1)}}, "bounds names 'w'"),
        ("ols", "amount ~ x", {"bounds": {"x": (1, 0)}}, "low not above high"),
        ("ols", "amount ~ x", {"bounds": {"x": 1}}, r"must be \(low, high\)"),
        ("ols", "amount ~ x", {"bounds": {"x": (0, 1)}, "fixed": {"x": 2}}, "outside its range"),
        ("ologit", "level ~ x", {"fixed": {"cut1": 1, "cut3": 0}}, "cut1 must lie below cut3"),
        ("zipoisson", "papers ~ x", {"inflate": ["z"]}, "right side of a formula"),
    ],
)
def test_a_model_that_has_no_meaning(data, model, formula, keywords, message):
    with pytest.raises(smdml.SmdmlError, match=message):
        getattr(smf, model)(formula, data, **keywords)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "robust"}, "is none of"),
        ({"cov_type": "nonrobust"}, "not valid with W"),
        ({"cov_type": "cluster"}, "go together"),
        ({"cov_kwds": {"groups": "village"}}, "go together"),
        ({"cov_type": "cluster", "cov_kwds": {"group": "village"}}, "takes only"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": np.ones(400)}}, "single cluster"),
        ({"n_fold": 3}, "Did you mean 'n_folds'"),
        ({"n_folds": 1}, "at least 2"),
        ({"n_folds": 401}, "folds"),
        ({"n_rep": 0}, "at least 1"),
        ({"seed": 0.5}, "whole number"),
        ({"network": (32, 32)}, "smdml.Network"),
        ({"device": "cuda:99"}, "device='cuda:99' is not available"),
        ({"device": "gpu"}, "device='gpu' is not available"),
        ({"method": "bfgs"}, "is none of"),
        ({"start_params": [0, 0]}, "3 finite numbers"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(smdml.SmdmlError, match=message):
        smf.tobit("hours ~ x | age", data).fit(**options)


def test_other_refusals(data):
    with pytest.raises(smdml.SpecificationError, match="not valid with sampling weights"):
        smf.ols("amount ~ x", data, weights="weight").fit("nonrobust")
    with pytest.raises(smdml.DataError, match="lengths differ"):
        smdml.Tobit(data["hours"][:-1].to_numpy(), data[["x"]].to_numpy())
    with pytest.raises(smdml.DataError, match="too few"):
        smf.ols("amount ~ x", data[:2]).fit()
    with pytest.raises(smdml.DataError, match="few"):
        smf.ols("amount ~ x | age", data[:4]).fit()
    with pytest.raises(smdml.SpecificationError, match="named 'log_sigma'"):
        smf.tobit("hours ~ log_sigma", data.assign(log_sigma=data["x"]))


def test_terms_are_found_however_they_are_spaced(data):
    model = smf.ols("amount ~ I(x**2) + C(level) | age", data, constant=["I(x**2)", "C(level)"])
    assert model.constraints.varying.tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("model", "outcome", "value"),
    [
        ("logit", "works", 1),
        ("probit", "works", 0),
        ("tobit", "hours", 0),
        ("poisson", "visits", 0),
        ("negativebinomial", "claims", 0),
        ("ologit", "level", 3),
        ("oprobit", "level", 0),
        ("mnlogit", "level", 1),
    ],
)
@pytest.mark.parametrize("bar", ["", "| age"])
def test_separation_names_the_regressor(data, model, outcome, value, bar):
    data["d"] = 1e3 * ((data[outcome] == value) & (data["weight"] > 1.5))
    with pytest.raises(smdml.SeparationError, match=r"Separation: d[ \[]"):
        getattr(smf, model)(f"{outcome} ~ x + d {bar}", data).fit()


@pytest.mark.parametrize("model", ["logit", "probit", "ologit", "mnlogit"])
def test_complete_separation(data, model):
    with pytest.raises(smdml.SeparationError, match="amount"):
        getattr(smf, model)("works ~ amount + z", data).fit()


def test_an_alternative_that_is_never_chosen_is_separated(trips):
    modes = ["air", "bus", "car", "rail"]
    with pytest.raises(smdml.SeparationError, match=r"Intercept\[car\]"):
        smf.clogit("mode ~ x", trips[trips["mode"] != "car"], alternatives=modes).fit()


@pytest.mark.parametrize(
    ("model", "keywords", "held"),
    [
        ("negativebinomial", {}, ["log_alpha"]),
        ("zipoisson", {}, ["inflate_Intercept"]),
        ("zipoisson", {"inflate": "z"}, ["inflate_Intercept", "inflate_z"]),
    ],
)
@pytest.mark.parametrize("bar", ["", "| age"])
def test_a_parameter_at_its_edge_gives_the_poisson(data, model, keywords, held, bar):
    data["steady"] = 1 + data["level"]
    poisson = smf.poisson(f"steady ~ x {bar}", data).fit()
    with pytest.warns(smdml.SmdmlWarning, match=f"{held[0]}.* edge.*Poisson"):
        result = getattr(smf, model)(f"steady ~ x {bar}", data, **keywords).fit()
    assert result.converged and (result.bse[held] == 0).all()
    assert (np.abs(result.params[:2] - poisson.params) < (0.3 if bar else 1e-5) * poisson.bse).all()
    assert_allclose(result.bse[:2], poisson.bse, rtol=0.1 if bar else 1e-5)
    assert "edge" in result.summary().as_text()


def test_inflation_that_vanishes_in_one_group_keeps_its_error_in_the_other(data):
    data["d"] = data["z"] > 0
    data["y"] = (1 + data["level"]) * ~(data["d"] & (data["weight"] > 1.3))
    with pytest.warns(smdml.SmdmlWarning, match=f"edge.* in {(~data['d']).sum()} rows"):
        coded = smf.zipoisson("y ~ x", data, inflate="d").fit()
    direct = smf.zipoisson("y ~ x", data, inflate="d - 1", fixed={"inflate_d[False]": -50}).fit()
    assert coded.llf == pytest.approx(direct.llf)
    assert_allclose(np.sort(coded.bse), np.sort(direct.bse), rtol=1e-4)


def test_doubts_about_the_data_are_warned_of_and_kept(data):
    data["wage"] = data["weight"].where(data["hours"] > 0)
    doubts = {
        "missing 'wage' left nothing censored": lambda: smf.tobit("hours ~ wage", data).fit(),
        "Nothing is censored": lambda: smf.tobit("weight ~ x", data).fit(),
        "not a whole number": lambda: smf.poisson("hours ~ x", data).fit(),
        "only 4 clusters": lambda: smf.ols("x ~ z", data).fit("cluster", {"groups": "level"}),
    }
    for message, fit in doubts.items():
        with pytest.warns(smdml.SmdmlWarning, match=message) as caught:
            result = fit()
        assert caught[0].filename == __file__ and message in result.notes[0]


def test_an_interrupted_fit_leaves_the_model_and_torch_as_they_were(data, monkeypatch, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    model = smf.tobit("hours ~ x | age", data)
    threads, random = torch.get_num_threads(), torch.get_rng_state()
    before = model.fit(disp=False)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train", interrupt)
        model.fit(disp=False)
    assert model.fit(disp=False).params.equals(before.params)
    assert torch.get_num_threads() == threads and torch.get_rng_state().equal(random)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("formula", ["hours ~ x | hours + age", "hours ~ x | np.log1p(hours)"])
def test_the_outcome_is_no_characteristic(data, formula):
    with pytest.raises(smdml.IdentificationError, match="'hours' is also in W"):
        smf.tobit(formula, data)
    with pytest.raises(smdml.IdentificationError, match="is also in W"):
        smdml.OLS(data.amount, data[["x"]], data[["age", "amount"]].to_numpy())
    assert smf.ols("I(amount - z) ~ x | z", data).design.w_names == ("z",)


@pytest.mark.parametrize("constant", [None, ["d"]])
@pytest.mark.parametrize("made", [lambda age: (age > 0.3) * 1, lambda age: np.exp(-age)])
def test_a_column_that_follows_a_characteristic_is_refused(data, made, constant):
    data["age"] = data.age.round(1)
    data["d"] = made(data.age)
    for fit, outcome in [(smf.ols, "amount"), (smf.ologit, "level")]:
        with pytest.raises(smdml.IdentificationError, match="'d' is determined by W"):
            fit(f"{outcome} ~ x + d | z + age", data, constant=constant)


def test_a_regressor_of_one_cluster_draws_a_warning(data):
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "village"}}
    data["pilot"], data["treated"] = (data.village == 3) * 1, (data.village < 20) * 1
    with pytest.warns(smdml.SmdmlWarning, match="Only one cluster .* 'pilot'\\."):
        smf.ols("amount ~ x + treated + pilot", data).fit(**clustered)
    assert not smf.ols("amount ~ x + pilot", data, fixed={"pilot": 0}).fit(**clustered).notes


def test_a_users_function_that_fails_is_told_the_shapes(data, trips):
    def pooled(y, t, theta):
        return -((y - t @ theta) ** 2)

    with pytest.raises(smdml.SpecificationError, match=r"loglike failed.*theta is \(n, 2\)"):
        smf.custom("amount ~ x", data, loglike=pooled, param_names=["a", "b"]).fit()
    res = smf.clogit("mode ~ x + z", trips).fit()
    with pytest.raises(smdml.SpecificationError, match=r"t is \(n, 4, 2\) with columns \['x', 'z"):
        res.estimate(lambda theta, t: theta["x"] * t["x"])
    with pytest.raises(smdml.SpecificationError, match="by keyword"):
        res.predict(trips, trips.to_numpy())


def test_a_root_has_an_elasticity_but_no_derivative_at_zero(data):
    res = smf.ols("amount ~ np.sqrt(visits) + I(claims ** 1.5)", data).fit()
    with pytest.raises(smdml.DataError, match=f"'visits' in {(data.visits == 0).sum()} rows"):
        res.get_margeff()
    _, root, power = res.params
    effect = res.get_margeff(variables="claims").params.item()
    assert effect == pytest.approx(1.5 * power * np.sqrt(data.claims).mean(), rel=0.01)
    elasticity = root * np.sqrt(data.visits).mean() / 2 / data.amount.mean()
    assert res.elasticities("visits").params.item() == pytest.approx(elasticity)


def test_welfare_warns_of_a_price_that_attracts(trips):
    res = smf.clogit("mode ~ x + z", trips).fit()
    with pytest.warns(smdml.SmdmlWarning, match="'x' is positive"):
        res.welfare(trips.assign(z_bus=trips.z_bus / 2), "x")
