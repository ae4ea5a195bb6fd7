"""Classical results against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults, LikelihoodResultsWrapper

import smdml.formula.api as smf

FORMULA = "y ~ x + z + C(g)"


@pytest.fixture(scope="module")
def df():
    rng = np.random.default_rng(0)
    n = 400
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"], index=np.arange(n) * 3)
    data["g"] = rng.choice(list("abc"), n)
    data["y"] = (0.3 + data.x - 0.5 * data.z + rng.logistic(size=n) > 0).astype(int)
    return data


@pytest.fixture(scope="module")
def ours(df):
    return smf.logit(FORMULA, df).fit()


@pytest.fixture(scope="module")
def theirs(df):
    return sm.logit(FORMULA, df).fit(disp=0)


def test_results_are_statsmodels_results(ours):
    assert isinstance(ours, LikelihoodResultsWrapper)
    assert isinstance(ours, LikelihoodModelResults)


@pytest.mark.parametrize("name", ["params", "bse", "tvalues", "pvalues"])
def test_series(ours, theirs, name):
    pd.testing.assert_series_equal(getattr(ours, name), getattr(theirs, name), check_like=True)


@pytest.mark.parametrize(
    "name",
    [
        "nobs",
        "df_model",
        "df_resid",
        "llf",
        "llnull",
        "llr",
        "llr_pvalue",
        "prsquared",
        "aic",
        "bic",
    ],
)
def test_statistics(ours, theirs, name):
    assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-5)


def test_covariance_and_intervals(ours, theirs):
    pd.testing.assert_frame_equal(ours.conf_int(0.1), theirs.conf_int(0.1), check_like=True)
    pd.testing.assert_frame_equal(ours.cov_params(), theirs.cov_params(), check_like=True)
    assert ours.cov_params(column="x") == pytest.approx(theirs.bse["x"] ** 2)
    assert ours.cov_params(column=[0, 1]).shape == (2, 2)
    assert ours.cov_params(np.ones((1, 5)))[0, 0] == pytest.approx(theirs.cov_params().sum().sum())


@pytest.mark.parametrize("hypothesis", ["x = 1", "x + z = 0, C(g)[T.b] = C(g)[T.c]"])
@pytest.mark.parametrize("test", ["t_test", "wald_test", "f_test"])
def test_tests(ours, theirs, hypothesis, test):
    options = {"scalar": True} if test == "wald_test" else {}
    got, want = getattr(ours, test)(hypothesis), getattr(theirs, test)(hypothesis, **options)
    assert_allclose(np.ravel(got.statistic), np.ravel(want.statistic), rtol=1e-6)
    assert_allclose(got.pvalue, want.pvalue, rtol=1e-5)
    assert str(got)


def test_terms_and_pairs(ours, theirs):
    want = theirs.wald_test_terms(scalar=True).table
    assert_allclose(ours.wald_test_terms().table.loc[want.index], want.astype(float), rtol=1e-5)
    got, want = (res.t_test_pairwise("C(g)").result_frame for res in (ours, theirs))
    pd.testing.assert_frame_equal(got, want, rtol=1e-5)


def test_wald_test_in_any_units(df, ours):
    scaled = smf.logit(FORMULA, df.assign(x=df.x * 1e9)).fit()
    want = ours.wald_test("x = 0, z = 0").statistic
    assert scaled.wald_test("x = 0, z = 0").statistic == pytest.approx(want)


def test_a_fixed_parameter_has_no_test_and_spoils_no_other(df):
    res = smf.logit(FORMULA, df, fixed={"x": 1.0}).fit()
    assert res.bse["x"] == 0 and np.isnan(res.tvalues["x"]) and np.isnan(res.pvalues["x"])
    assert res.t_test("z = 0").pvalue == pytest.approx(res.pvalues["z"])
    assert "x" not in res.wald_test_terms().table.index
    assert "Held fixed: x" in str(res.summary())


def test_predict_keeps_the_index_and_marks_gaps(df, ours, theirs):
    assert_allclose(ours.predict(), theirs.predict())
    new = df.head(5).copy()
    new.iloc[2, 0] = np.nan
    pd.testing.assert_series_equal(ours.predict(new), theirs.predict(new))
    assert ours.predict(new.iloc[[2]]).isna().all()
    with pytest.raises(ValueError, match="odds_of"):
        ours.predict(which="odds_of")


def test_odds_ratios(ours):
    ratios = ours.eform()
    assert_allclose(ratios.params, np.exp(ours.params))
    assert_allclose(ratios.bse, np.exp(ours.params) * ours.bse)
    assert_allclose(ratios.conf_int(), np.exp(ours.conf_int()))
    assert_allclose(ratios.pvalues, ours.pvalues)
    assert "odds ratios" in str(ours.summary(eform=True)).lower()


def test_changing_an_answer_changes_no_result(df):
    res = smf.logit(FORMULA, df).fit()
    before = res.summary().as_csv()
    for answer in (res.params, res.bse, res.theta, res.cov_params()):
        answer.iloc[:] = 0.0
    assert res.summary().as_csv() == before


def test_summary_counts_dropped_rows(df):
    res = smf.logit(FORMULA, df.assign(z=df.z.mask(df.index < 9))).fit()
    assert "dropped for missing values: 3 (z: 3)" in str(res.summary())


def test_joint_intervals_of_independent_estimates_are_sidak(df):
    res = smf.poisson("y ~ C(g) - 1", df).fit()
    reach = (res.conf_int(joint=True)[1] - res.params) / res.bse
    assert_allclose(reach, stats.norm.isf((1 - 0.95 ** (1 / 3)) / 2), rtol=0.01)
    pd.testing.assert_frame_equal(res.conf_int(joint=True), res.conf_int(joint=True))


def test_nlcom_is_the_delta_method(ours):
    got = ours.nlcom({"ratio": lambda b: b["x"] / b["z"]})
    x, z = ours.params[["x", "z"]]
    gradient = np.array([1 / z, -x / z**2])
    assert got.params["ratio"] == pytest.approx(x / z)
    variance = gradient @ ours.cov_params(column=["x", "z"]) @ gradient
    assert got.bse["ratio"] ** 2 == pytest.approx(variance)
    with pytest.raises(ValueError, match="root.*not finite"):
        ours.nlcom({"root": lambda b: b["z"].sqrt()})


def test_combine_keeps_the_joint_covariance_of_one_fit(df, ours):
    both = ours.combine(twice=ours.nlcom({"x": lambda b: 2 * b["x"]}))
    assert both.cov_params().loc["x", "twice: x"] == pytest.approx(2 * ours.bse["x"] ** 2)
    with pytest.raises(ValueError, match="keyword"):
        ours.combine(ours.get_margeff())
    with pytest.raises(ValueError, match="one fit"):
        ours.combine(other=smf.logit(FORMULA, df[1:]).fit())


def test_check_coverage_is_nominal_for_a_right_model(ours):
    table = ours.check_coverage(200).table
    assert table["coverage"].between(0.9, 0.99).all()
    assert table["se / spread"].between(0.8, 1.2).all()
    assert "cannot detect" in str(ours.check_coverage(2))


def test_check_coverage_is_the_same_in_parallel(ours):
    pd.testing.assert_frame_equal(
        ours.check_coverage(4).table, ours.check_coverage(4, n_jobs=2).table
    )


@pytest.mark.parametrize("member", ["folds", "test_heterogeneity"])
def test_what_needs_w_says_so(ours, member):
    with pytest.raises(ValueError, match=r"T \| W"):
        getattr(ours, member)()
