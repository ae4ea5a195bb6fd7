import numpy as np
import pandas as pd
import pytest

from smdml.design import (
    check_against_w,
    check_collinearity,
    from_arrays,
    from_choice_formula,
    from_formula,
)
from smdml.exceptions import IdentificationError


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("x + z + total", "'total' is collinear with 'x', 'z'"),
        ("x + rounded + z", "'z' is collinear with 'x', 'rounded'"),
        ("x + I(0 * z)", r"'I\(0 \* z\)' is constant"),
        ("x + tenth", "'tenth' is constant"),
        ("d + I(1 - d)", "collinear with 'd'"),
        ("x + I(x > 0)", "constant"),
    ],
)
def test_collinear_regressors_are_named_in_any_units(df, unit, side, message):
    df = df.assign(total=(df.x + df.z) * unit, rounded=np.float32(df.x + df.z), tenth=0.1 * unit)
    with pytest.raises(IdentificationError, match=message):
        check_collinearity(from_formula(f"y ~ {side}", df))


def test_powers_of_the_year_pass_until_one_is_redundant(df):
    df["year"] = 1990 + df.age % 31
    formula = "y ~ year + I(year ** 2) + I(year ** 3)"
    design = from_formula(f"{formula} | z", df)
    check_collinearity(design)
    check_against_w(design, design.regressors.names)
    with pytest.raises(IdentificationError, match="2000"):
        check_collinearity(from_formula(f"{formula} + I((year - 2000) ** 2)", df))


def test_fixed_parameters_take_no_part_and_cut_points_do(df):
    design = from_formula("y ~ x + I(2 * x)", df)
    check_collinearity(design, fixed=["x"])
    with pytest.raises(IdentificationError, match="own intercept"):
        check_collinearity(from_arrays(df.y, np.c_[np.ones(120), df.x], intercept=False))


def test_a_rare_dummy_is_not_taken_for_a_constant():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30_000, 3)), columns=["y", "x", "w"])
    design = from_formula("y ~ x + rare | w", data.assign(rare=data.index.isin([1, 2]) * 1))
    check_collinearity(design)
    check_against_w(design, design.regressors.names)
    with pytest.raises(IdentificationError, match="'twin'"):
        check_collinearity(from_formula("y ~ x + twin", data.assign(twin=data.x)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age | age", "'age' is determined by W"),
        ("y ~ x + I(age > 40) | np.log(age)", r"I\(age > 40\).* determined by W"),
        ("y ~ g | C(g)", "g.* determined by W"),
        ("y ~ x + x:np.exp(z) | z", r"'x:np.exp\(z\)' is 'x' times"),
        ("y ~ x + I(x * z) | z", r"I\(x \* z\)' is 'x' times"),
        ("y ~ x + months | age", "'months' is determined by W"),
        ("y ~ x + I(months - x) | age", "combined with 'x'"),
    ],
)
def test_what_w_absorbs_is_refused(df, formula, message):
    design = from_formula(formula, df.assign(months=12 * df.age + 6))
    with pytest.raises(IdentificationError, match=message):
        check_against_w(design, design.regressors.names)


@pytest.mark.parametrize(
    ("formula", "varying"),
    [
        ("y ~ age | I(age > 40)", ["Intercept", "age"]),
        ("y ~ x:age | age", ["Intercept", "x:age"]),
        ("y ~ x + age | age", ["x", "log_sigma"]),
        ("y ~ x + x:z | z", ["Intercept"]),
    ],
)
def test_it_is_refused_only_where_the_rival_varies(df, formula, varying):
    design = from_formula(formula, df)
    check_against_w(design, varying)
    with pytest.raises(IdentificationError):
        check_against_w(from_formula(f"{formula} + x + age", df), ["Intercept", *varying])


def test_arrays_ordered_models_and_further_sides_are_checked_too(df):
    with pytest.raises(IdentificationError, match="'x2' is 'x1' times"):
        check_against_w(from_arrays(df.y, np.c_[df.x, df.x * df.z], df.z), ["x1", "x2"])
    with pytest.raises(IdentificationError, match="'age'"):
        check_against_w(from_formula("y ~ age | age", df, intercept=False), ["cut1"])
    design = from_formula("y ~ x | age", df, extra={"inflate": "np.log(age)"})
    with pytest.raises(IdentificationError, match="inflate_np.log"):
        check_against_w(design, ["inflate_Intercept"])


def test_choices_identify_only_differences(wide):
    with pytest.raises(IdentificationError, match=r"'income' never varies.*by_alt\(income\).*bar"):
        check_collinearity(from_choice_formula("mode ~ price + income", wide, avail="av"))
    with pytest.raises(IdentificationError, match="collinear"):
        check_collinearity(from_choice_formula("mode ~ price + I(price + income)", wide))
    for side in ("price + by_alt(income)", "price + price:income", "price + by_alt(twin)"):
        design = from_choice_formula(f"mode ~ {side} | income", wide.assign(twin=wide.income))
        check_collinearity(design)
        with pytest.raises(IdentificationError, match="income|twin"):
            check_against_w(design, design.regressors.names)


def test_fewer_rows_than_coefficients(df):
    with pytest.raises(IdentificationError, match="too few rows: 3 for 4 coefficients"):
        check_collinearity(from_formula("y ~ x + z + pw", df[:3]))
