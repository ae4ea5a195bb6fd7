import numpy as np
import pytest
from numpy.testing import assert_array_equal

from smdml.design import from_arrays, from_formula, new_design, new_w
from smdml.exceptions import DataError


def test_frames_give_the_formulas_design(df):
    design = from_arrays(df.y, df[["x", "d"]], df[["z", "g"]])
    expected = from_formula("y ~ 0 + x + d | z + g", df)
    assert (design.regressors.names, design.w_names) == (("x", "d"), expected.w_names)
    assert_array_equal(design.regressors.values, expected.regressors.values)
    assert_array_equal(design.w, expected.w)
    assert design.index.equals(df.index)


def test_arrays_get_statsmodels_names(df):
    exog = np.c_[df.x, np.ones(len(df)), df.z]
    design = from_arrays(df.y.to_numpy(), exog, df.age.to_numpy(), extra={"inflate": "x2"})
    assert (design.response_name, design.w_names) == ("y", ("w1",))
    assert design.regressors.names == ("x1", "const", "x2")
    assert_array_equal(design.extra["inflate"].values[0, 1], df.z)


def test_missing_values_are_an_error_unless_dropped(df):
    df.loc[1003, "z"] = np.nan
    with pytest.raises(DataError, match="'z' in 1 row"):
        from_arrays(df.y, df.x, df.z)
    assert len(from_arrays(df.y, df.x, df.z, missing="drop")) == 119


def test_rows_must_match_and_regressors_be_numbers(df):
    with pytest.raises(DataError, match="w has 119 rows"):
        from_arrays(df.y, df.x, df.z[1:])
    with pytest.raises(DataError, match="index of w"):
        from_arrays(df.y, df.x, df.z[::-1])
    with pytest.raises(DataError, match="'g' holds text"):
        from_arrays(df.y, df[["x", "g"]])
    with pytest.raises(DataError, match="endog must have 1 column"):
        from_arrays(df[["y", "z"]], df.x)


def test_new_rows_are_read_by_name_or_else_by_position(df):
    design = from_arrays(df.y, df[["x", "d"]], df[["z", "age"]])
    for args in (
        [df],
        [df[["d", "x"]], df[["age", "z"]]],
        [np.c_[df.x, df.d], np.c_[df.z, df.age]],
    ):
        new = new_design(design, *args).design
        assert_array_equal(new.regressors.values, design.regressors.values)
        assert_array_equal(new.w, design.w)
    assert new_w(design, [0.5, 30]).design.w.tolist() == [[0.5], [30]]
    with pytest.raises(DataError, match="pass w="):
        new_design(design, df[["x", "d"]])
    with pytest.raises(DataError, match="no column 'd'"):
        new_design(design, df[["x", "y"]], df[["z", "age"]])
