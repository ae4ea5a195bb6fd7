"""Long, wide and packed data are three ways to write one design."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from smdml.design import (
    counterfactual,
    from_choice_formula,
    from_packed,
    new_design,
    new_w,
)
from smdml.exceptions import DataError, SpecificationError
from tests.design.conftest import clusters, declared

MODES = ["air", "bus", "car"]
LONG = {"case": "id", "alt": "alt", "avail": "av"}


def table(wide, stub):
    return wide[[f"{stub}_{mode}" for mode in MODES]].to_numpy()


def assert_same(design, other):
    assert design.regressors.names == other.regressors.names
    for name in ("available", "chosen", "w"):
        assert_array_equal(getattr(design, name), getattr(other, name))
    assert_array_equal(design.regressors.values, other.regressors.values)


def test_indices_are_the_utilities(wide):
    formula = "mode ~ np.log(price) + price:income + by_alt(income) + by_alt(time)"
    design = from_choice_formula(formula, wide, avail="av", base="bus")
    regressors = design.regressors
    assert regressors.names[:3] == ("Intercept[air]", "Intercept[car]", "np.log(price)")
    assert regressors.terms["by_alt(income)"] == ("income[air]", "income[car]")
    theta = np.random.default_rng(0).normal(size=len(regressors.names))
    b = dict(zip(regressors.names, theta, strict=True))
    for j, mode in enumerate(MODES):
        price = wide[f"price_{mode}"]
        utility = b.get(f"Intercept[{mode}]", 0) + b["np.log(price)"] * np.log(price)
        utility += (b["price:income"] * price + b.get(f"income[{mode}]", 0)) * wide.income
        utility += b[f"time[{mode}]"] * wide[f"time_{mode}"]
        index = theta[regressors.positions[j]] @ regressors.values[j]
        assert_allclose(index, utility * wide[f"av_{mode}"])


@settings(derandomize=True, max_examples=10, deadline=None, suppress_health_check=list(HealthCheck))
@given(seed=st.integers(0, 2**31), padded=st.booleans(), text=st.booleans())
def test_layout_row_order_and_identifiers_do_not_matter(wide, long, seed, padded, text):
    side = "np.log(price) + by_alt(income) | income"
    data = long.assign(price=long.price * long.av) if padded else long.query("av == 1")
    data = data.assign(id=data.id.map("c{:03}".format) if text else data.id * 7 + 5000)
    keywords = LONG if padded else {"case": "id", "alt": "alt"}
    design = from_choice_formula(
        f"chosen ~ {side}", data.sample(frac=1, random_state=seed), **keywords
    )
    assert_same(design, from_choice_formula(f"mode ~ {side}", wide, avail="av"))


def test_packed_arrays(wide):
    cube = np.stack([table(wide, "price"), table(wide, "time")], axis=-1)
    y = wide["mode"].map(MODES.index).to_numpy()
    expected = from_choice_formula("mode ~ price + time | income", wide, avail="av")
    keywords = {"avail": table(wide, "av"), "alternatives": MODES, "names": ["price", "time"]}
    for exog in (cube, cube.reshape(60, 6)):
        assert_same(from_packed(y, exog, wide.income, **keywords), expected)
    design = from_packed(y, cube)
    assert design.regressors.names == ("Intercept[1]", "Intercept[2]", "x1", "x2")
    assert_array_equal(
        counterfactual(design, 2 * cube).design.regressors.values[:, 1:].T,
        2 * cube.transpose(0, 2, 1),
    )
    assert_array_equal(
        new_design(design, cube[:2]).design.regressors.values, design.regressors.values[..., :2]
    )
    with pytest.raises(DataError, match="6 columns, which 4 alternatives do not divide"):
        from_packed(y, cube.reshape(60, 6), n_alternatives=4)
    with pytest.raises(DataError, match=r"holds 3 in .* 0 \.\.\. 2"):
        from_packed(y + 1, cube)


@pytest.mark.parametrize("spelling", ["price.{}", "price{}", "{}_price"])
def test_wide_spellings(wide, spelling):
    renamed = wide.rename(columns={f"price_{mode}": spelling.format(mode) for mode in MODES})
    assert_same(*(from_choice_formula("mode ~ price", data) for data in (renamed, wide)))


def test_varying_may_hold_an_outside_option_that_nobody_chose(wide):
    varying = {"cost": {mode: f"price_{mode}" for mode in MODES} | {"none": 0}}
    design = from_choice_formula("mode ~ cost - 1", wide, varying=varying)
    assert (design.alternatives, design.regressors.names) == ((*MODES, "none"), ("cost",))
    assert_array_equal(design.regressors.values[:, 0].T, np.c_[table(wide, "price"), np.zeros(60)])


def test_the_base_is_the_first_stated_else_the_first_level(wide):
    assert from_choice_formula("mode ~ price", wide, alternatives=MODES[::-1]).base == "car"
    wide["mode"] = pd.Categorical(wide["mode"], ["bus", "car", "air"])
    assert from_choice_formula("mode ~ price", wide).base == "bus"
    with pytest.raises(SpecificationError, match="'ship'"):
        from_choice_formula("mode ~ price", wide, base="ship")


def test_a_gap_drops_the_case_only_in_an_available_alternative(long):
    long.loc[long.av == 0, ["price", "income"]] = np.nan
    long.loc[long.chosen & (long.id == 4), "price"] = np.nan
    design = from_choice_formula("chosen ~ price | income", long, **LONG)
    assert (design.dropped.total, design.dropped.by_variable) == (1, {"price": 1})
    assert_same(
        design, from_choice_formula("chosen ~ price | income", long.query("id != 4"), **LONG)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(chosen=d.chosen | (d.id >= 17)), "more than one .* 17; .* 43 cases"),
        (lambda d: d.assign(chosen=d.chosen & (d.id != 17)), "no chosen row in case 17; .* 1 case"),
        (lambda d: d.assign(av=d.av * ~(d.chosen & (d.id == 17))), r"unavailable in 1 case \(17"),
        (lambda d: d.assign(id=d.id // 2), "several rows"),
        (lambda d: d.assign(id=d.id.mask(d.index == 0)), "'id' is missing in 1 row"),
        (lambda d: d.assign(income=d.price), "'income' varies within"),
        (lambda d: d.assign(pw=d.price), "'pw' varies within"),
    ],
)
def test_bad_long_data(long, change, message):
    data = change(long.assign(pw=1.0))
    with pytest.raises(DataError, match=message):
        from_choice_formula(
            "chosen ~ price | income", data, inputs=declared({"weights": "pw"}), **LONG
        )


def test_bad_wide_data(wide):
    with pytest.raises(DataError, match="no column 'price_bus'"):
        from_choice_formula("mode ~ price", wide.drop(columns="price_bus"))
    with pytest.raises(DataError, match="both 'price_bus', 'bus_price'"):
        from_choice_formula("mode ~ price", wide.assign(bus_price=1))
    with pytest.raises(DataError, match="'car' in .* not among the alternatives"):
        from_choice_formula("mode ~ price", wide, alternatives=["air", "bus"])
    with pytest.raises(SpecificationError, match="one whole factor"):
        from_choice_formula("mode ~ by_alt(price + time)", wide)


def test_clusters_and_w_belong_to_cases(long):
    design = from_choice_formula(
        "chosen ~ price | income", long.assign(person=long.id // 5), **LONG
    )
    person = np.arange(60) // 5
    for groups in ("person", (long.id // 5).to_numpy(), person, pd.Series(person)[::-1]):
        assert_array_equal(clusters(design, groups).codes, person)
    with pytest.raises(DataError, match="'alt' varies within"):
        clusters(design, "alt")
    assert_array_equal(new_w(design, long[["id", "income"]]).design.w, design.w)
    rebuilt = clusters(design, (long.id // 5).mask(long.id < 5)).design
    assert_same(rebuilt, from_choice_formula("chosen ~ price | income", long[15:], **LONG))


@pytest.mark.parametrize("layout", ["long", "wide"])
def test_counterfactuals_are_matched_to_the_fitted_cases(wide, long, layout):
    if layout == "long":
        data, case = long, long.id
        design = from_choice_formula("chosen ~ price | income", data, subset=case > 2, **LONG)
        new = data.assign(price=data.price + 10 * (data.alt == "air"), av=data.alt != "bus")
    else:
        data, case = wide, wide.index
        design = from_choice_formula("mode ~ price | income", data, subset=case > 2, avail="av")
        new = data.assign(price_air=data.price_air + 10, av_air=1, av_bus=0, av_car=1)
    changed, outside = counterfactual(design, new.sample(frac=1, random_state=0))
    assert_allclose(changed.regressors.values[0, 1], wide.price_air[3:] + 10)
    assert_array_equal(changed.available.mean(axis=1), [1, 0, 1])
    assert_array_equal(changed.w, design.w)
    assert outside == {"price": 1.0}
    assert counterfactual(design, data).outside == {}
    with pytest.raises(DataError, match="lack.*17"):
        counterfactual(design, new[case != 17])
    with pytest.raises(DataError, match="'income' differs"):
        counterfactual(design, new.assign(income=new.income * 2))
    stranger = new[case == 0].rename(index={0: 999}).assign(id=999)
    with pytest.raises(DataError, match="999"):
        counterfactual(design, pd.concat([new, stranger]))
