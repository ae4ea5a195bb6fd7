"""WTP space in the conditional and nested logits, against the same model in preference space."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from smdml.simulate import Market

LONG = {"case": "case", "alt": "alt"}
NESTED = {"nests": {"pair": [0, 1]}}


@pytest.mark.parametrize(
    ("function", "keywords", "fit"),
    [
        (smf.clogit, {}, {}),
        (smf.clogit, {"weights": "weight"}, {}),
        (smf.nlogit, NESTED, {}),
        (smf.nlogit, NESTED, {"method": "sequential"}),
    ],
)
def test_it_is_the_delta_method(data, function, keywords, fit, quiet):
    plain, res = (
        function("y ~ x0 + x1", data, wtp_space=space, **LONG, **keywords).fit(**fit)
        for space in (None, "x0")
    )
    ratios = plain.wtp(["Intercept[1]", "x1"], "x0")
    names = ["wtp[Intercept[1]]", "wtp[x1]"]
    assert_allclose([res.params[names], res.bse[names]], [ratios.params, ratios.bse], rtol=1e-4)
    assert_allclose([res.llf, res.llnull], [plain.llf, plain.llnull], rtol=1e-7)
    targets = (
        lambda r: r.get_margeff(),
        lambda r: r.wtp("x1", "x0"),
        lambda r: r.welfare(data.assign(x1=data.x1 / 2), "x0"),
    )
    res.save(file := io.BytesIO())
    for target in targets:
        found, wanted = target(smdml.load(io.BytesIO(file.getvalue()))), target(plain)
        assert_allclose([found.params, found.bse], [wanted.params, wanted.bse], 1e-4, 1e-7)


def test_the_information_is_that_of_its_parameters(data):
    res = smf.clogit("y ~ x0 + x1", data, wtp_space="x0", **LONG).fit()
    each = res.fit.likelihood.expected_information(res.fit.theta)
    total = each.matrices(slice(None), torch.eye(4).double()).sum(0)
    assert_allclose(total, np.linalg.inv(res.cov_params()), rtol=1e-5)


def test_a_fixed_willingness_to_pay_is_a_generalised_cost(data):
    res = smf.clogit("y ~ x0 + x1 - 1", data, wtp_space="x0", fixed={"wtp[x1]": 2}, **LONG).fit()
    plain = smf.clogit("y ~ I(x0 - 2 * x1) - 1", data, **LONG).fit()
    assert_allclose([res.params["x0"], res.llf], [plain.params.iloc[0], plain.llf])


def test_theta_holds_each_willingness_to_pay():
    market = Market(2500, 1, spread=0)
    rows = market.draw(0)
    res = smf.clogit(market.formula, rows, wtp_space="x0", **LONG).fit()
    people = rows.groupby("case").first()
    truth = (0.5 - 0.3 * np.tanh(people.w0 - people.w2)) / -people.taste
    assert abs(res.params["wtp[x1]"] - truth.mean()) < 3 * res.bse["wtp[x1]"]
    assert res.wtp("x1", "x0", "mean").params["x1"] == pytest.approx(res.params["wtp[x1]"])


def test_a_doubtful_price_is_reported(data):
    with pytest.warns(smdml.SmdmlWarning, match="'x1' is positive"):
        smf.clogit("y ~ x0 + x1", data, wtp_space="x1", **LONG).fit()
    with pytest.raises(smdml.SeparationError):
        rows = data.assign(sure=data.y * (data.case % 7 == 0))
        smf.clogit("y ~ x0 + sure", rows, wtp_space="x0", **LONG).fit()
