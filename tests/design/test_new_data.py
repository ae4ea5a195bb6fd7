"""New rows, and columns that are named after the design is built."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smdml.design import from_formula, lookup, new_design, new_w, projection
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from tests.design.conftest import clusters, declared


def test_incomplete_rows_come_back_as_nan_under_their_index(df):
    design = from_formula("y ~ np.log(x) + g | z", df, inputs=declared({"weights": "pw"}))
    rows = df[["x", "g", "z"]].head(5).copy()
    rows.loc[1001, "z"], rows.loc[1003, "x"] = np.nan, -1
    new = new_design(design, rows)
    assert new.index.equals(rows.index)
    assert_array_equal(new.expand(new.design.w[0]), rows.z.mask(rows.x < 0))
    empty = new_design(design, rows.assign(g=None))
    assert np.isnan(empty.expand(empty.design.regressors.values)).all()


@pytest.mark.parametrize("side", ["g | z", "z | g", "C(g)", "I(g == 'a')"])
def test_an_unseen_level_is_an_error(df, side):
    with pytest.raises(DataError, match="'g' holds 'north'"):
        new_design(from_formula(f"y ~ {side}", df), df.assign(g="north"))


def test_new_data_are_recoded_to_the_fitted_levels(df):
    design = from_formula("y ~ g + C(d) + flag", df)
    for g in ("c", pd.Categorical(["c"])):
        new = new_design(design, {"g": g, "d": 1.0, "flag": 1}).design
        assert new.regressors.values.ravel().tolist() == [1, 0, 1, 1, 1]
    with pytest.raises(DataError, match=r"C\(d\)' holds 2"):
        new_design(design, df.assign(d=2))


def test_summaries_of_the_fitted_rows_are_remembered_or_refused(df):
    design = from_formula("y ~ I((x - x.mean()) / np.std(x)) + I(z > z.median())", df)
    assert_allclose(
        new_design(design, df[:3]).design.regressors.values, design.regressors.values[..., :3]
    )
    for side in ("x.rank()", "pd.qcut(x, 3, labels=False)"):
        design = from_formula(f"y ~ {side}", df, patsy.EvalEnvironment.capture())
        with pytest.raises(SpecificationError, match="depends on the other rows"):
            new_design(design, df[:3])


def test_new_data_must_supply_the_keywords_that_a_prediction_needs(df):
    design = from_formula(
        "y ~ 1", df, inputs=declared({"exposure": "pw", "left": 0, "offset": df.z})
    )
    new = new_design(design, {"pw": 10}, inputs=declared({"offset": [1]})).design
    assert {k: v.tolist() for k, v in new.columns.items()} == {
        "exposure": [10],
        "left": [0],
        "offset": [1],
    }
    with pytest.raises(DataError, match="'pw'"):
        new_design(design, df[["x"]], inputs=declared({"offset": 0}))
    with pytest.raises(DataError, match="offset="):
        new_design(design, df)


def test_w_alone(df):
    design = from_formula("y ~ x | center(z) + g", df)
    assert_allclose(new_w(design, df[["z", "g"]][:4]).design.w, design.w[:, :4])


def test_groups_line_up_however_they_are_given(df):
    df.loc[1003, "y"] = np.nan
    design, kept = from_formula("y ~ x", df), df.village.drop(1003)
    for groups in ("village", df.village.to_numpy(), kept.tolist(), kept, df.village[::-1]):
        assert_array_equal(clusters(design, groups).codes, kept)
    assert len(clusters(from_formula("y ~ x", df.set_index("village")), "village").ids) == 12
    with pytest.raises(DataError, match="single cluster"):
        clusters(design, np.ones(120))


def test_a_missing_group_rebuilds_the_design(df):
    groups = df.village.mask(df.g == "c")
    rebuilt = clusters(from_formula("y ~ center(x) + g", df), groups).design
    expected = from_formula("y ~ center(x) + g", df[df.g != "c"])
    assert_array_equal(rebuilt.regressors.values, expected.regressors.values)
    assert rebuilt.dropped.by_variable == {"village": (df.g == "c").sum()}
    with pytest.raises(DataError, match="'village'"):
        clusters(from_formula("y ~ x", df, missing="raise"), groups)


def test_lookups_know_what_w_determines(df):
    design = from_formula("y ~ x | np.log(age) + z + g", df)
    for what in ("age", "g", df.z > 0, pd.qcut(df.z, 4), df.g == "b"):
        assert lookup(design, what).of_w
    for what in ("x", "d", "village", df.y > 0):
        assert not lookup(design, what).of_w


def test_projection(df):
    design = from_formula("y ~ x | age + g", df, subset=df.d == 1)
    regressors, of_w = projection(design, "g + center(age)")
    assert_allclose(regressors.values[0].T, patsy.dmatrix("g + center(age)", df[df.d == 1]))
    assert of_w
    assert not projection(design, "age + z")[1]
    with pytest.raises(IdentificationError, match="'d'"):
        projection(design, "d")
