import copy
import pickle

import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smdml.design import from_choice_formula, from_formula, new_design
from smdml.exceptions import DataError
from smdml.storage.plain import decode, encode
from tests.design.conftest import clusters

FORMULA = (
    "y ~ center(x) + bs(z, df=4) + te(cr(x, df=3), cr(pw, df=3)) + C(g, Sum) + np.sqrt(age)"
    " + pd.cut(age, cuts) + I(z - z.mean()) | standardize(age) + g"
)


@pytest.fixture(params=["ordinary", "long", "wide"])
def case(request, df, long, wide):
    env = patsy.EvalEnvironment([{"pd": pd, "cuts": [0, 40, 99]}])
    if request.param == "ordinary":
        df = df.assign(junk=[{}] * len(df), day=pd.Timestamp("2020-01-01"))
        return from_formula(FORMULA, df, env, subset=df.village > 0), df[df.village > 0]
    side = "center(price) + by_alt(income) | income"
    if request.param == "long":
        return from_choice_formula(f"chosen ~ {side}", long, case="id", alt="alt", avail="av"), long
    return from_choice_formula(f"mode ~ {side}", wide, avail="av"), wide


@pytest.mark.parametrize(
    "trip",
    [
        copy.deepcopy,
        lambda design: pickle.loads(pickle.dumps(design)),
        lambda design: decode(encode(design)),
        lambda design: decode(encode(design.without_data())),
    ],
)
def test_a_copy_puts_new_rows_on_the_same_terms(case, trip):
    design, data = case
    new = new_design(trip(design), data[:9]).design
    assert new.regressors.names == design.regressors.names
    assert_allclose(new.regressors.values, design.regressors.values[..., : len(new)], atol=1e-14)
    assert_allclose(new.w, design.w[:, : len(new)], atol=1e-14)


def test_without_data_no_row_is_left(case):
    design, data = case
    stored = pickle.dumps(design.without_data())
    column = data["y" if "y" in data else "income"]
    assert column.to_numpy()[0].tobytes() in pickle.dumps(design)
    assert not any(value.tobytes() in stored for value in column.to_numpy())
    with pytest.raises(DataError, match="remove_data"):
        clusters(design.without_data(), "g")


@pytest.mark.parametrize(
    "index",
    [
        lambda df: df.index.map("r{}".format),
        lambda df: pd.MultiIndex.from_frame(df[["g", "z"]]),
        lambda df: pd.date_range("2020", periods=len(df), tz="Europe/Paris"),
        lambda df: pd.period_range("2020", periods=len(df), freq="M"),
    ],
)
def test_other_columns_and_the_index_survive(df, index):
    df = df.set_axis(index(df))
    loaded = decode(encode(from_formula("y ~ x", df, subset=df.d == 1)))
    assert loaded.index.equals(df.index[df.d == 1])
    for groups in ("village", df.village, df.village.to_numpy()):
        assert_array_equal(clusters(loaded, groups).codes, df.village[df.d == 1])
