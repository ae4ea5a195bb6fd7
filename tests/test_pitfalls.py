"""Traps that users of similar software fall into, met through the public interface.

Those of one model, or of the export, are with its own tests.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import smdml
import smdml.formula.api as smf
from tests.models.conftest import MODES, draw

pytestmark = pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")
either = pytest.mark.parametrize("bar", ["", "| age"])


def fit(model, **options):
    return model.fit(n_folds=2, n_rep=1, **options)


def assert_same(one, other, rtol=1e-6):
    assert_frame_equal(
        one.summary_frame().iloc[:, :2], other.summary_frame().iloc[:, :2], rtol=rtol
    )


@pytest.fixture
def df():
    data = draw(300)
    return data.assign(region=np.take(["east", "south", "west"], data["village"] % 3))


@pytest.fixture
def long(df):
    wide = df.drop(columns=["x", "z"]).rename_axis("id").reset_index()
    long = pd.wide_to_long(wide, ["x", "z"], "id", "alt", "_", "|".join(MODES).join("()"))
    return long.reset_index().assign(chosen=lambda d: d["mode"] == d["alt"])


@either
def test_booleans_and_objects_are_read_as_numbers(df, bar):
    messy = df.assign(works=df["works"] == 1, x=df["x"].astype(object))
    messy.loc[3, "x"] = None
    assert_same(*(fit(smf.logit(f"works ~ x {bar}", data)) for data in (messy, df.drop(3))))


@pytest.mark.parametrize("text", ["1,5", ".", "$12"])
@pytest.mark.parametrize("formula", ["amount ~ x", "amount ~ z | x", "x ~ z"])
def test_numbers_left_as_text_name_their_column(df, formula, text):
    df["x"] = [text, *df["x"].round(2).astype(str)[1:]]
    with pytest.raises(ValueError, match="'x'"):
        smf.ols(formula, df)


def test_gaps_in_y_and_w_with_groups_and_weights_of_full_length(df):
    def study(data):
        model = smf.ols("amount ~ x | age", data, weights=data["weight"].to_numpy())
        return fit(model, cov_type="cluster", cov_kwds={"groups": data["village"].to_numpy()})

    holed, clean = df[:100].copy(), df[:100].drop([3, 7])
    holed.loc[3, "amount"] = holed.loc[7, "age"] = np.nan
    res = study(holed)
    assert res.nobs == 98 and res.theta.index.equals(clean.index)
    assert_same(res, study(clean))


def test_a_gap_in_new_data_spoils_only_its_row(df):
    res, new = fit(smf.tobit("hours ~ x | age", df)), df[10:15].copy()
    new.loc[12, "age"] = np.nan
    for found in (res.predict(new), res.predict_theta(new)["x"]):
        assert found.isna().to_dict() == {k: k == 12 for k in range(10, 15)}


@pytest.mark.parametrize("formula", ["hours ~ x + region", "hours ~ x | region"])
def test_an_unseen_level_is_never_the_base(df, formula):
    res = fit(smf.tobit(formula, df))
    for results in (res, res.without_data()):
        with pytest.raises(ValueError, match=r"(?s)(?=.*region)(?=.*north)"):
            results.predict(df[:2].assign(region=["east", "north"]))


@either
def test_new_data_must_have_the_exposure(df, bar):
    res = fit(smf.poisson(f"visits ~ x {bar}", df, exposure="weight"))
    assert_allclose(res.predict(df.assign(weight=10)), 10 * res.predict(df.assign(weight=1)))
    with pytest.raises(ValueError, match="'weight'"):
        res.predict(df.drop(columns="weight"))


@pytest.mark.parametrize("label", [lambda k: k * 5003 % 307, "case {}".format])
def test_case_identifiers_and_row_order_do_not_matter(long, label):
    other = long.assign(id=long["id"].map(label)).sample(frac=1, random_state=0)
    assert_same(*(smf.clogit("chosen ~ x", d, case="id", alt="alt").fit() for d in (long, other)))


@pytest.mark.parametrize("chosen", [True, False])
def test_cases_without_one_choice_are_named_and_counted(long, chosen):
    long.loc[long["id"].isin([17, 40, 99]), "chosen"] = chosen
    with pytest.raises(ValueError, match=r"(?s)(?=.*\b17\b)(?=.*\b3 cases)"):
        smf.clogit("chosen ~ x", long, case="id", alt="alt")


def test_a_characteristic_among_the_attributes_gets_both_remedies(long):
    with pytest.raises(ValueError, match=r"(?s)(?=.*by_alt\(age\))(?=.*\bbar\b)"):
        smf.clogit("chosen ~ x + age", long, case="id", alt="alt")


@pytest.mark.parametrize("model", [smf.poisson, smf.negativebinomial])
def test_units_of_t_w_and_weights_do_not_matter_with_w(df, model):
    other = df.assign(x=df["x"] * 1e6, age=df["age"] * 1e6, weight=df["weight"] * 1000)
    a, b = (fit(model("claims ~ x | age", data, weights="weight")) for data in (df, other))
    # The networks are trained in float32.
    assert_allclose(b.tvalues, a.tvalues, rtol=1e-3)
    assert_allclose([b.params["x"] * 1e6, b.llf / 1000], [a.params["x"], a.llf], rtol=1e-3)


def test_a_step_in_w_gets_no_quiet_interval(df):
    df["d"] = (df["age"] > 0.2) * 1
    try:
        res = smf.ols("amount ~ d | age", df).fit()
    except smdml.IdentificationError as error:
        assert "'d'" in str(error)
    else:
        assert any("'d'" in note for note in res.notes)
