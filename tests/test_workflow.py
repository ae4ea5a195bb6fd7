"""A whole study, from a Stata file to a table and a figure; and the same data from other files."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, stats

import smdml
import smdml.formula.api as smf

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("error::smdml.SmdmlWarning")
KIDS = ["none", "some"]
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "village"}}


def survey(n):
    """Weekly hours, top-coded at 99.9. Other income takes off 0.6 an hour, or 1.4 with children."""
    rng = np.random.default_rng(0)
    age, educ, kids = rng.integers(20, 66, n), rng.integers(8, 19, n), rng.integers(0, 2, n)
    income = 5 + educ + rng.normal(0, 10, n)
    wish = 35 - (0.6 + 0.8 * kids) * income + 2 * educ - 0.02 * (age - 40) ** 2
    return pd.DataFrame(
        {
            "hours": (wish + rng.normal(0, 30, n)).clip(0, 99.9).astype("float32"),
            "nwifeinc": np.where(np.arange(n) % 100 == 3, np.nan, income).astype("float32"),
            "educ": educ.astype("int8"),
            "age": age.astype("int8"),
            "kids": pd.Categorical.from_codes(kids, KIDS),
            "pw": rng.uniform(0.5, 2, n).astype("float32"),
            "village": rng.integers(0, 60, n).astype("int8"),
        }
    )


def textbook_tobit(rows):
    """Return β, σ and the log-likelihood of the two-limit Tobit, from SciPy alone."""
    y, top = rows["hours"].to_numpy(float), rows["hours"] == np.float32(99.9)
    age = rows["age"].to_numpy(float)
    x = np.c_[np.ones(len(y)), rows["kids"] == "some", rows["nwifeinc"], rows["educ"], age, age**2]
    q, r = np.linalg.qr(x)

    def loss(theta):
        z = (y - q @ theta[:-1] * 1000) / np.exp(theta[-1])
        cases = [stats.norm.logcdf(z), stats.norm.logsf(z)]
        return -np.select([y == 0, top], cases, stats.norm.logpdf(z) - theta[-1]).sum()

    found = optimize.minimize(loss, np.r_[q.T @ y / 1000, 3.0], jac="3-point", tol=1e-7)
    return np.linalg.solve(r, 1000 * found.x[:-1]), np.exp(found.x[-1]), -found.fun


def test_from_a_stata_file_to_a_table_and_a_figure(tmp_path):
    # 1. Read the file.
    survey(3000).to_stata(tmp_path / "labour.dta", write_index=False)
    df = pd.read_stata(tmp_path / "labour.dta")
    assert [str(df[c].dtype) for c in ("age", "hours", "kids")] == ["int8", "float32", "category"]
    untouched = df.copy()

    # 2 to 4. Choose the sample, fit the familiar model, and check it.
    sample = {"left": 0, "right": 99.9, "subset": df["age"] <= 60}
    base = smf.tobit("hours ~ nwifeinc + educ + age + I(age**2) + kids", df, **sample).fit()
    rows = df[df["age"] <= 60].dropna()
    dropped = (df["age"] <= 60).sum() - len(rows)
    assert f"missing values: {dropped} (nwifeinc: {dropped})" in str(base.summary())
    beta, sigma, llf = textbook_tobit(rows)
    assert_allclose(base.params.iloc[:-1], beta, rtol=1e-4)
    assert_allclose([np.exp(base.params["log_sigma"]), base.llf], [sigma, llf], rtol=1e-6)
    at_zero, at_top = (rows["hours"] == 0).sum(), (rows["hours"] > 99.8999).sum()
    words = " ".join(str(base.summary()).split())
    assert f"Left-censored: {at_zero} " in words and f"Right-censored: {at_top} " in words
    assert at_top > 10

    # 5. Weights and clusters.
    sample["weights"] = "pw"
    base = smf.tobit("hours ~ nwifeinc + educ + age + kids", df, **sample).fit(**CLUSTERED)
    assert "No. Clusters: 60 " in " ".join(str(base.summary()).split())

    # 6 and 7. Move the characteristics behind the bar, and read the summary.
    formula = "hours ~ nwifeinc | educ + age + kids"
    res = smf.tobit(formula, df, **sample).fit(**CLUSTERED)
    slope, error = res.params["nwifeinc"], res.bse["nwifeinc"]
    assert abs(slope + 1) < 3 * error < 0.4
    assert all(part in str(res.summary()) for part in ("E[theta(W)]", "Folds", "Seed"))

    # 8. Can it be trusted?
    checks = res.diagnostics()
    assert checks.fit.loc["gain", "log-likelihood"] > 2 * checks.fit.loc["gain", "std err"]
    assert checks.overlap.loc["nwifeinc", "least"] > 0.05 and not checks.warnings
    assert checks.influential.iloc[:, 0].max() < 0.5
    reseeded = res.model.fit(**CLUSTERED, seed=1)
    assert abs(reseeded.params["nwifeinc"] - slope) < error / 2

    # 9. Effects on hours, and on being between the limits.
    effects, chance = res.get_margeff(), res.get_margeff(which="prob")
    assert slope < effects.params["nwifeinc"] < 0 and chance.params["nwifeinc"] < 0

    # 10 and 11. Compare groups, and describe the pattern.
    g = res.by("kids")
    none, some = (f"nwifeinc | kids={level}" for level in KIDS)
    assert (abs(g.params[[none, some]] - [-0.6, -1.4]) < 3 * g.bse[[none, some]]).all()
    assert g.wald_test(f"{none} = {some}").pvalue < 0.01
    pattern = res.project("educ + age")
    assert pattern.tvalues[["nwifeinc | educ", "nwifeinc | age"]].abs().max() < 3

    # 12. Variants, on the same rows.
    limits = {"constant": ["log_sigma"], "bounds": {"nwifeinc": (None, 0)}}
    variant = smf.tobit("hours ~ nwifeinc | educ + kids", df, **sample, **limits).fit(**CLUSTERED)
    assert variant.theta.index.equals(res.theta.index) and res.theta.index.equals(rows.index)
    assert variant.theta["log_sigma"].nunique() == 1 and variant.theta["nwifeinc"].max() < 0

    # 13. The policy question: wished hours, if other income rose by a tenth.
    policy = res.estimate(lambda theta, t: 0.1 * theta["nwifeinc"] * t["nwifeinc"])
    assert abs(policy.params.iloc[0] + 1.8) < 3 * policy.bse.iloc[0]

    # 14. One table.
    names = ["Classical", "Debiased", "Effects"]
    table = smdml.summary_col([base, res, effects], model_names=names).as_latex()
    row = next(line for line in table.splitlines() if line.startswith("nwifeinc"))
    row = row.replace("$-$", "-")
    assert all(f"{fit.params['nwifeinc']:.4f}***" in row for fit in (base, res, effects))
    assert table.count(str(len(rows))) == 3 and "Clusters" in table and r"\toprule" in table

    # 15. A figure.
    ax = g.plot("nwifeinc")
    ax.set_title("Other income and hours")
    ax.figure.savefig(tmp_path / "groups.pdf")
    drawn = np.concatenate([line.get_xydata().ravel() for line in ax.lines])
    assert np.isin(g.summary_frame().loc[[none, some], "coef"], drawn).all()
    assert (tmp_path / "groups.pdf").read_bytes().startswith(b"%PDF")
    pyplot.close(ax.figure)

    # 16. Keep the fit for the revision, and hand θ(W) to co-authors.
    res.save(tmp_path / "fit.smdml")
    assert_frame_equal(smdml.load(tmp_path / "fit.smdml").by("kids").conf_int(), g.conf_int())
    df.join(res.theta.add_prefix("b_")).to_stata(tmp_path / "theta.dta", write_index=False)
    shared = pd.read_stata(tmp_path / "theta.dta")["b_nwifeinc"].dropna()
    assert shared.index.equals(rows.index) and (shared == res.theta["nwifeinc"]).all()
    assert_frame_equal(df, untouched)


def small():
    """Return a survey whose numbers every file type holds exactly."""
    data = survey(300).astype({"hours": float, "nwifeinc": float, "pw": float})
    data[["hours", "nwifeinc", "pw"]] = (data[["hours", "nwifeinc", "pw"]] * 8).round() / 8
    data["urban"] = data["village"] % 3 == 0
    return data.astype({"age": "int64", "educ": "int64", "village": "int64", "kids": object})


def through(write, read, **options):
    def convert(data, folder):
        path = folder / f"data.{ {'excel': 'xlsx'}.get(write, write) }"
        getattr(data, f"to_{write}")(
            path, **{"write_index" if write == "stata" else "index": False}
        )
        return read(path, **options)

    return convert


def from_stata(data, folder):
    narrow = data.astype({"age": "int8", "hours": "float32", "kids": "category"})
    return through("stata", pd.read_stata)(narrow, folder).astype({"urban": bool})


def indexed(labels):
    return lambda data, folder: data.set_axis(labels(data))


SOURCES = {
    "stata": from_stata,
    "csv": through("csv", pd.read_csv),
    "csv, nullable": through("csv", pd.read_csv, dtype_backend="numpy_nullable"),
    "csv, categorical": through("csv", pd.read_csv, dtype={"kids": "category"}),
    "excel": through("excel", pd.read_excel),
    "parquet": through("parquet", pd.read_parquet),
    "parquet, arrow": through("parquet", pd.read_parquet, dtype_backend="pyarrow"),
    "objects": lambda data, folder: data.astype(object),
    "repeated labels": indexed(lambda data: data["village"].to_numpy()),
    "falling labels": indexed(lambda data: -np.arange(len(data))),
    "dates": indexed(lambda data: pd.date_range("2001", periods=len(data), tz="UTC")),
    "two levels": indexed(lambda data: pd.MultiIndex.from_frame(data[["kids", "age"]])),
}


def study(data, formula):
    model = smf.tobit(formula, data, right=99.875, weights="pw")
    return model.fit(**CLUSTERED, n_folds=2, n_rep=1)


@pytest.fixture(
    scope="module",
    params=[
        "hours ~ nwifeinc + I(age**2) + kids + urban + C(educ)",
        "hours ~ nwifeinc + urban | I(age**2) + kids + educ",
    ],
)
def clean(request):
    return request.param, study(small(), request.param)


@pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")
@pytest.mark.parametrize("source", SOURCES)
def test_any_file_and_index_give_the_same_fit(clean, source, tmp_path):
    (formula, expected), data = clean, SOURCES[source](small(), tmp_path)
    fitted = study(data, formula)
    fitted.save(tmp_path / "fit")
    for res in (fitted, smdml.load(tmp_path / "fit")):
        assert_frame_equal(res.summary_frame(), expected.summary_frame())
        assert res.theta.index.tolist() == data.index[data["nwifeinc"].notna().to_numpy()].tolist()
        assert_allclose(res.predict(data), expected.predict(small()))
        assert_frame_equal(res.by("kids").summary_frame(), expected.by("kids").summary_frame())
