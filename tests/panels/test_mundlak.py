"""Mundlak's means, against means made by hand."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import smdml
import smdml.formula.api as smf
from tests.models.conftest import CASES, MODES

pytestmark = pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")


@pytest.mark.parametrize("case", CASES[:-1], ids=lambda case: case.function)
def test_every_model_equals_its_fit_on_means_made_by_hand(case):
    data = case.data()
    found = case.model(data, mundlak="village").fit()
    for stub in "xz":
        for tail in [f"_{mode}" for mode in MODES] if case.is_choice else [""]:
            data[f"m{stub}{tail}"] = data.groupby("village")[stub + tail].transform("mean")
    data["mluck"], keywords = data.groupby("village").luck.transform("mean"), dict(case.keywords)
    if "select" in keywords:  # Each equation gains the means of its own regressors.
        keywords["select"] += " + mx + mluck"
    by_hand = getattr(smf, case.function)(f"{case.outcome} ~ x + z + mx + mz", data, **keywords)
    expected = by_hand.fit("cluster", {"groups": "village"})
    assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=1e-4, atol=1e-7)
    effects = expected.get_margeff(variables=["x", "z", *["luck"] * ("select" in keywords)])
    assert_allclose(found.get_margeff().summary_frame(), effects.summary_frame(), 1e-4, 1e-7)
    moved = data[:7].assign(**dict.fromkeys(case.x_columns, 1.0))
    assert_allclose(pickle.loads(pickle.dumps(found)).predict(moved), expected.predict(moved), 1e-5)


def test_least_squares_gives_the_within_estimate(data):
    found, within = (smf.ols("ols ~ x + z", data, **{k: "unit"}) for k in ("mundlak", "absorb"))
    assert_allclose(found.fit().params[["x", "z"]], within.fit().params)


def test_means_that_say_nothing_new_are_left_out(data):
    balanced = data[data.groupby("unit").x.transform("size") == 6]
    model = smf.probit("logit ~ x + region + C(year) | age + weight", balanced, mundlak="unit")
    assert [name for name in model.exog_names if "mean" in name] == ["mean[x]"]
    assert model.design.w_names == ("age", "weight", "mean[age]")
    with pytest.raises(smdml.DataError, match="Nothing varies within.*'unit'"):
        smf.probit("logit ~ region", data, mundlak="unit")


def test_a_population_with_fitted_labels_is_warned_of(data, recwarn):
    result = smf.probit("logit ~ x", data, mundlak="unit").fit()
    result.margins(population=data.assign(unit=data.unit + 1000))
    assert not recwarn
    with pytest.warns(smdml.SmdmlWarning, match="100.0% of the population have a value of 'unit'"):
        result.margins(population=data)


def test_new_units_bring_their_own_means(data):
    result = smf.tobit("poisson ~ x | age", data, mundlak="unit").fit(n_rep=1)
    strangers = data.assign(unit=data.unit + 1000)
    assert_allclose(result.predict(strangers), result.predict(data))
    assert_allclose(result.predict_theta(strangers), result.predict_theta(data))
    assert_allclose(result.predict_theta(data[:2]), result.predict_theta(data)[:2], rtol=1e-5)
    assert_allclose(result.without_data().predict(data), result.predict(data))
    assert np.isfinite(result.model.predict(result.params)).all()
