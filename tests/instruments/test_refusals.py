"""Bad input gets an error that names the cause."""

import re

import pytest

import smdml
import smdml.formula.api as smf


@pytest.mark.parametrize(
    ("name", "formula", "message"),
    [
        ("ols", "y ~ [d + e ~ z1]", "fewer instruments than endogenous"),
        ("ols", "y ~ [d ~ 1]", "fewer instruments than endogenous"),
        ("ols", "y ~ z1 + [d ~ z1]", "'z1' is both an instrument and a regressor"),
        ("ols", "y ~ [d ~ d]", "'d' is both an instrument and a regressor"),
        ("ols", "y ~ d + [d ~ z1]", "'d' is endogenous, but is also in the exogenous"),
        ("ols", "y ~ I(d ** 2) + [d ~ z1]", "also in the exogenous regressor 'I(d ** 2)'"),
        ("ols", "y ~ [d ~ d:z1]", "also in the instrument 'd:z1'"),
        ("ols", "y ~ [d ~ y]", "outcome 'y' cannot be an instrument"),
        ("ols", "y ~ x + [d ~ twice]", "'twice' is collinear with 'x'"),
        ("ols", "y ~ [d ~ z1 + one]", "'one' is constant"),
        ("ols", "y ~ [x ~ twice]", "determine 'x' exactly"),
        ("ols", "y ~ [d ~ z1] | z1 + w", "'z1' is determined by W"),
        ("ols", "y ~ [d ~ I(z1 ** 2)] | z1", "'I(z1 ** 2)' is determined by W"),
        ("ols", "y ~ [d ~ offer] | z1", "'offer' is determined by W"),
        ("ols", "y ~ [d ~ z1] | d", "'d' is determined by W"),
        ("probit", "yes ~ [offer ~ z1]", "'offer' is binary or categorical"),
        ("tobit", "hours ~ [C(time) ~ C(unit // 20)]", "is binary or categorical"),
        ("poisson", "visits ~ x + [offer:x ~ z1:x]", "'offer' is binary or categorical"),
        ("ols", "y ~ x + [d ~ z1", "bracket is not closed"),
        ("ols", "y ~ x + [d ~ z1 | w", "bracket is not closed"),
        ("ols", "y ~ x + d ~ z1]", "bracket is not closed"),
        ("ols", "y ~ x + [d ~ ]", "lacks its endogenous regressors or its instruments"),
        ("ols", "y ~ x + (d ~ z1)", "square brackets"),
        ("ols", "y ~ x * [d ~ z1]", "a term of their own"),
        ("ols", "y ~ x | w + [d ~ z1]", "before any bar"),
        ("ols", "y ~ x | d ~ z1 + z2", "'y ~ x + [d ~ z1 + z2]'"),
        ("ols", "y ~ 1 | unit + time | d ~ z1", "'y ~ [d ~ z1]', with absorb=['unit', 'time']"),
        ("ols", "y ~ x | 0 | (d ~ z1)", "'y ~ x + [d ~ z1]'."),
        ("ols", "y ~ x + (d = z1)", "'y ~ x + [d ~ z1]'"),
        ("negativebinomial", "visits ~ [d ~ z1]", "takes no instruments"),
        ("ologit", "time ~ [d ~ z1]", "takes no instruments"),
        ("twopart", "hours ~ [d ~ z1]", "takes no instruments"),
    ],
)
def test_a_wrong_formula(rows, name, formula, message):
    data = rows.assign(twice=2 * rows.x, one=1.0, offer=1 * (rows.z1 > 0))
    with pytest.raises(smdml.SmdmlError, match=re.escape(message)):
        getattr(smf, name)(formula, data)


def test_python_s_own_tilde_and_brackets_are_left_alone(rows):
    formula = "y ~ I(~low) + C(time, levels=[5, 4, 3, 2, 1, 0]) + [d ~ z1]"
    assert len(smf.ols(formula, rows.assign(low=rows.x < 0)).fit().params) == 8


def test_an_instrument_that_the_effects_absorb(rows):
    with pytest.raises(smdml.IdentificationError, match="nothing left of 'lasting'"):
        smf.ols("y ~ [d ~ lasting]", rows.assign(lasting=rows.unit % 7), absorb="unit")


def test_a_choice_s_instrument_must_vary_within_a_case(choices):
    with pytest.raises(smdml.IdentificationError, match="'income' never varies within a case"):
        smf.clogit("y ~ [price ~ income]", choices, case="case", alt="alt")
    with pytest.raises(smdml.IdentificationError, match="must be an attribute"):
        smf.clogit("y ~ [by_alt(income) ~ cost]", choices, case="case", alt="alt")


def test_an_instrument_with_no_effect_at_all(rows):
    with pytest.raises(smdml.IdentificationError, match="do not move 'd' at all"):
        smf.ols("y ~ [d ~ z]", rows.assign(d=rows.index % 2, z=rows.index // 2 % 2)).fit()


def test_wrong_keywords_and_requests(rows):
    with pytest.raises(smdml.SpecificationError, match="go together"):
        smdml.OLS(rows.y, rows.x, endogenous=rows.d)
    with pytest.raises(smdml.SpecificationError, match="in brackets"):
        smf.ols("y ~ d", rows, endogenous="d", instruments="z1")
    with pytest.raises(smdml.DataError, match="instruments|z1"):
        smdml.OLS(rows.y, rows.x, endogenous=rows.d, instruments=rows.z1.to_numpy()[:9])
    res = smf.probit("yes ~ [d ~ z1]", rows).fit()
    with pytest.raises(smdml.DataError, match="need their instruments"):
        res.predict(rows[["d"]])
    with pytest.raises(smdml.SpecificationError, match="no more instruments"):
        res.test_overidentification()
    data = rows.assign(took=1 * (rows.d > 0))
    for formula, message in [
        ("y ~ took", "needs an instrument"),
        ("y ~ [took ~ z1]", "binary instrument"),
    ]:
        with pytest.raises(smdml.SpecificationError, match=message):
            smf.ols(formula, data).fit().treatment_effect("took", among="compliers")
