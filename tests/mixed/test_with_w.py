"""The mixed logit with W, against the truth of a simulation."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from smdml.simulate import Market

MARKET = Market(500, 5, heterogeneity=1.5, unbalanced=True)


@pytest.fixture(scope="module")
def rows():
    return MARKET.draw(0)


@pytest.fixture(scope="module")
def res(rows):
    return smf.mixlogit(MARKET.formula, rows, **MARKET.keywords).fit(n_rep=1)


def test_the_averages_are_over_people(res, rows):
    assert (res.cov_type, res.n_groups) == ("cluster", 500)
    for name, truth in MARKET.truth.items():
        assert abs(res.params[name] - truth) < 3 * res.bse[name]
    over_cases = res.estimate(lambda theta, t: theta["x0"]).params.iloc[0]
    gap = rows.taste.mean() - rows.groupby("person").taste.first().mean()
    assert over_cases - res.params["x0"] == pytest.approx(gap, abs=0.1)
    assert res.by(np.ones(len(rows)), "x0").params.iloc[0] == pytest.approx(res.params["x0"], 1e-3)
    assert res.theta["sd[x0]"].nunique() == 1


def test_tastes_split_the_variance(res, rows):
    people, found = rows.groupby("person").first(), res.tastes()
    between = (1.5 * 0.45 * np.tanh(people.w0 - people.w2)).var()
    truth = {"sd[x0]": (between + 0.36) ** 0.5, "explained[x0]": between / (between + 0.36)}
    assert MARKET.explained["explained[x0]"] == pytest.approx(truth["explained[x0]"], abs=0.02)
    for name, value in truth.items():
        assert abs(found.params[name] - value) < 3 * found.bse[name]
    assert found.params["mean[x0]"] == pytest.approx(res.params["x0"])
    known = people.taste.corr(res.individual_tastes()["x0"])
    assert known > people.taste.corr(
        res.theta["x0"].groupby(rows.groupby("case").person.first()).mean()
    )


def test_a_share_keeps_an_error_where_the_networks_find_little(rows):
    model = smf.mixlogit("y ~ x0 + x1 | w3", rows[rows.person < 100], **MARKET.keywords)
    found = model.fit(n_rep=1, n_folds=3).tastes()
    # A slope in w3 is as noisy as the mean, and a squared normal has a spread of √2.
    least = (found.bse["mean[x0]"] / found.params["sd[x0]"]) ** 2
    assert found.bse["explained[x0]"] > 2**0.5 * least
    assert np.isfinite(found.bse).all()


def test_it_is_saved_with_its_working_state(res, rows):
    res.save(file := io.BytesIO())
    back = smdml.load(io.BytesIO(file.getvalue()))
    assert_allclose(back.tastes().summary_frame(), res.tastes().summary_frame(), 1e-5, 1e-9)
    assert_allclose(back.predict(rows), res.predict(rows))


def test_the_expected_information_is_the_mean_of_the_observed():
    market = Market(1500, 4, heterogeneity=0)
    likelihood = smf.mixlogit(market.formula, market.draw(0), **market.keywords).likelihood
    theta, axes = torch.tensor([-1, 0.5, 0.6, 0.6]).double(), torch.eye(4).double()
    expected = likelihood.expected_information(theta).matrices(slice(None), axes).sum(0)
    assert_allclose(expected.diagonal(), -likelihood.hessian(theta).diagonal(), rtol=0.15)


def test_a_spread_that_w_explains_is_held_at_zero():
    # Two kinds of people, and all of one kind choose alike.
    kinds = Market(2, 20, spread=0, heterogeneity=0).draw(0)
    kinds["x0"] *= 1 - 2 * kinds.person
    copies = [
        kinds.assign(person=kinds.person + 2 * k, case=kinds.case + 40 * k) for k in range(30)
    ]
    rows = pd.concat(copies)
    keywords = MARKET.keywords | {"random": {"x0": "normal"}}
    model = smf.mixlogit("y ~ x0 - 1 | I(person % 2)", rows, **keywords)
    with pytest.warns(smdml.SmdmlWarning, match=r"bound on sd\[x0\] binds at 0"):
        res = model.fit(n_rep=1, n_folds=3)
    assert smf.mixlogit("y ~ x0 - 1", rows, **keywords).fit().tvalues["sd[x0]"] > 3
    assert res.params["sd[x0]"] == 0
