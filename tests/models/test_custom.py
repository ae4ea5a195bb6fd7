"""The user's own log-likelihood."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import Normal

import smdml
import smdml.formula.api as smf


def tobit(y, t, theta):
    law = Normal((t * theta[..., :-1]).sum(-1), theta[:, -1].exp())
    return torch.where(y > 0, law.log_prob(y), torch.special.log_ndtr(-law.loc / law.scale))


def logit(y, t, theta):
    index = theta["Intercept"] + theta["x"] * t["x"] * torch.ones(1, dtype=torch.float64)
    return torch.nn.functional.logsigmoid((2 * y - 1) * index)


TWINS = [(tobit, "hours"), (logit, "works")]


@pytest.mark.parametrize("units", [1, 1e4])
def test_a_tobit_in_any_units_is_the_built_in_one(data, units):
    data["hours"] *= units
    built_in = smf.tobit("hours ~ x", data).fit()
    own = smf.custom("hours ~ x", data, loglike=tobit, param_names=built_in.params.index).fit()
    assert_allclose(own.params, built_in.params, rtol=1e-6)
    assert_allclose(own.bse, built_in.bse, rtol=1e-5)
    assert own.llf == pytest.approx(built_in.llf)


@pytest.mark.parametrize("bar", ["", "| age + z"])
@pytest.mark.parametrize(("loglike", "outcome"), TWINS)
def test_averages_are_those_of_the_built_in_model(data, loglike, outcome, bar):
    formula = f"{outcome} ~ x {bar}"
    built_in = getattr(smf, loglike.__name__)(formula, data).fit()
    own = smf.custom(formula, data, loglike=loglike, param_names=built_in.params.index).fit()
    assert (np.abs(own.params - built_in.params) < (1 / 3 if bar else 1e-6) * built_in.bse).all()
    assert_allclose(own.bse, built_in.bse, rtol=0.15 if bar else 1e-5)


def test_a_start_is_found_where_zero_is_outside_the_parameter_space(data):
    def normal(y, t, theta):
        return Normal(theta["mean"], theta["sd"]).log_prob(y)

    result = smf.custom("amount ~ 1", data, loglike=normal, param_names=["mean", "sd"]).fit()
    assert_allclose(result.params, [data["amount"].mean(), data["amount"].std(ddof=0)])


def test_a_mixture_leaves_its_symmetric_start(data):
    def mixture(y, t, theta):
        return Normal(theta, 1.0).log_prob(y[:, None]).logsumexp(1)

    data["y"] = data["z"] + np.where(data.index % 2, 4, -4)
    result = smf.custom("y ~ 1", data, loglike=mixture, param_names=["a", "b"]).fit()
    assert_allclose(np.sort(result.params), [-4, 4], atol=0.25)


def test_several_outcomes_arrive_as_named_columns(data):
    def means(y, t, theta):
        assert y["z"].equal(y[:, 1])
        return -0.5 * ((y - theta) ** 2).sum(1)

    data.loc[0, "z"] = np.nan
    result = smf.custom("x + z + age ~ 1", data, loglike=means, param_names=list("abc")).fit()
    assert_allclose(result.params, data.loc[1:, ["x", "z", "age"]].mean())


@pytest.mark.parametrize(
    ("loglike", "message"),
    [
        (None, "needs loglike="),
        (lambda y, t, theta: -((y - theta["a"]) ** 2).sum(), r"one value a row.*returned \(\)"),
        (lambda y, t, theta: -((y[:, None] - theta) ** 2), r"returned \(400, 2\)"),
        (lambda y, t, theta: y.numpy(), "returned ndarray"),
        (lambda y, t, theta: y.log() + theta["a"], r"not finite in \d+ rows"),
        (lambda y, t, theta: -((y - theta.detach()[:, 0]) ** 2), "computed from theta"),
        (lambda y, t, theta: -((y - t @ theta[0]) ** 2), "one row's theta in another"),
        (lambda y, t, theta: theta["c"], "no 'c' among"),
        (lambda y, t, theta: -((y - theta["a"]) ** 2), "^b: not identified"),
        (lambda y, t, theta: -((y - theta.sum(1)) ** 2), "^a, b: not identified"),
    ],
)
def test_a_faulty_function(data, loglike, message):
    with pytest.raises(smdml.SmdmlError, match=message):
        smf.custom("amount ~ x", data, loglike=loglike, param_names=["a", "b"]).fit()
