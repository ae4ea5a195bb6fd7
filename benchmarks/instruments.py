"""Instruments: coverage on simulated designs, or time beside linearmodels and DoubleML."""

import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import smdml.formula.api as smf
from benchmarks import study

WITH_W = "y ~ [d ~ z] | a + b + c"


def weak(rng, count=1, clusters=None, n=500):
    """The first-stage F averages about 3, and the errors correlate by 0.9. The slope is 1."""
    group = np.arange(n) % (clusters or n)
    shared = 0.5 * bool(clusters)
    draws = rng.normal(size=(count + 3, n)) + shared * rng.normal(size=(count + 3, n))[:, group]
    (x, v, u), z = draws[:3], draws[3:]
    d = np.sqrt(2 * (1 + 0.04 * (n / (clusters or n) - 1)) / n) * z.sum(0) + x + v
    y = d + x + (0.9 * v + 0.44 * u) * np.sqrt(0.5 + 0.5 * z[0] ** 2)
    columns = {f"z{k}": own for k, own in enumerate(z)}
    formula = f"y ~ x + [d ~ {' + '.join(columns)}]"
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": group}} if clusters else {}
    return smf.ols(formula, pd.DataFrame(columns | {"x": x, "d": d, "y": y})).fit(**errors), 1.0


def frame(w, **columns):
    return pd.DataFrame(dict(zip("abc", w, strict=True)) | columns)


def weak_with_w(rng, n=2000):
    """The same, with an instrument that is valid only given W."""
    w, (noise, v, u) = rng.normal(size=(2, 3, n))
    z = w[1] + noise
    d = np.sqrt(2 / n) * z + np.sin(w[1]) + v
    data = frame(w, z=z, d=d, y=w[1] + d + 0.9 * v + 0.44 * u)
    return smf.ols(WITH_W, data, constant=["d"]).fit(), 1.0


def moderate(rng, f, strength=np.ones_like, constant=False, n=3000):
    """The first stage's F is about `f`, and its slope follows `strength` of `a`, as β(W) does."""
    w, (noise, v, u) = rng.normal(size=(2, 3, n))
    z, shape = 0.5 * w[1] + noise, strength(w[0])
    d = np.sqrt(f / n) * shape / shape.mean() * z + 0.5 * np.sin(w[1]) + v
    y = np.tanh(w[1]) + (1 + (0 if constant else 0.5) * w[0]) * d + 0.6 * v + 0.8 * u
    return smf.ols(WITH_W, frame(w, z=z, d=d, y=y), constant=["d"] * constant).fit(), 1.0


def offers(rng, n=3000):
    """No one with `a` under −0.5 complies, and the reluctant gain less."""
    w, reluctance = rng.normal(size=(3, n)), rng.normal(size=n)
    z, always = rng.binomial(1, 0.2 + 0.6 * expit(2 * w[1])), reluctance < -1
    complies = ~always & (reluctance < 0.8) & (w[0] > -0.5)
    d, effect = 1 * (always | (complies & (z == 1))), 1 + 0.5 * w[0] - 0.4 * reluctance
    y = rng.normal(np.sin(1.5 * w[1]) + effect * d - 0.5 * reluctance, 0.8)
    return frame(w, z=z, d=d, y=y), effect[complies].mean()


def compliers(rng):
    res = smf.ols(WITH_W, offers(rng)[0]).fit()
    return res.treatment_effect("d", among="compliers"), offers(rng, 2_000_000)[1]


def panel(rng, units=400, years=5):
    """Both stages have unit and year effects, and every coefficient varies within units."""
    unit, year = np.divmod(np.arange(units * years), years)
    w = 0.6 * rng.normal(size=(3, units))[:, unit] + 0.8 * rng.normal(size=(3, len(unit)))
    effects, shape = rng.normal(size=units)[unit] + 0.5 * np.sin(year), np.tanh(w[0])
    z, v = rng.normal(np.tanh(w[1]) + 0.5 * effects), rng.normal(size=len(unit))
    d = (0.8 + 0.2 * shape) * z + effects + v
    y = rng.normal(effects + 2 * np.tanh(w[1]) + (1 + 0.5 * shape) * d + (0.6 + 0.3 * shape) * v)
    data = frame(w, z=z, d=d, y=y, unit=unit, year=year)
    return smf.ols(WITH_W, data, absorb=["unit", "year"]).fit(), 1.0


DESIGNS = {
    "weak": weak,
    "weak_3_instruments": partial(weak, count=3),
    "weak_10_instruments": partial(weak, count=10),
    "weak_40_clusters": partial(weak, count=2, clusters=40),
    "weak_with_w": weak_with_w,
    "moderate": partial(moderate, f=35),
    "moderate_constant": partial(moderate, f=35, constant=True),
    "moderate_in_part": partial(moderate, f=50, strength=lambda a: a > -0.5),
    "moderate_both_ways": partial(moderate, f=35, strength=lambda a: 1 + a),
    "compliers": compliers,
    "panel": panel,
}


def estimates(design, seed):
    res, truth = DESIGNS[design](np.random.default_rng(seed))
    (low, high), error = res.conf_int().loc["d"], res.params["d"] - truth
    yield {
        "covered": low <= truth <= high,
        "error": error,
        "se": res.bse["d"],
        "F": res.source.first_stage["d"].f_excluded,
        "refused": np.isinf(res.source.conf_int().loc["d"]).any(),
    }


def summarise(rows):
    return {
        "runs": len(rows),
        "mean F": rows.F.mean(),
        "coverage": rows.covered.mean(),
        "Wald's coverage": (rows.error.abs() <= 1.96 * rows.se).mean(),
        "median bias / se": rows.error.median() / rows.se.median(),
        "unbounded coefficient": rows.refused.mean(),
    }


def two_stage(tool, seed, n=300_000):
    """Ten exogenous regressors and two instruments, from the formula to the errors and F."""
    from linearmodels import IV2SLS

    rng, names = np.random.default_rng(seed), [f"x{k}" for k in range(10)]
    data = pd.DataFrame(rng.normal(size=(n, 13)), columns=[*names, "z1", "z2", "v"])
    data["d"] = data.z1 + data.z2 + data.x0 + data.v
    data["y"] = rng.normal(data.d + data.x1 + data.v)
    formula = f"y ~ 1 + {' + '.join(names)} + [d ~ z1 + z2]"

    def fit(data):
        if tool == "smdml":
            res = smf.ols(formula, data).fit()
            return res.params["d"], res.bse["d"]
        res = IV2SLS.from_formula(formula, data).fit()
        return res.params["d"], res.std_errors["d"]

    return fit, data


def interactive(tool, seed):
    """The compliers' effect, beside DoubleML's IIVM with forests of 100 trees."""
    import doubleml
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    def fit(data):
        if tool == "smdml":
            found = smf.ols(WITH_W, data).fit(seed=seed).treatment_effect("d", among="compliers")
            return found.params["d"], found.bse["d"]
        trees = {"max_depth": 7, "min_samples_leaf": 10, "random_state": seed}
        learners = RandomForestRegressor(**trees), *[RandomForestClassifier(**trees)] * 2
        found = doubleml.DoubleMLIIVM(
            doubleml.DoubleMLData(data, "y", "d", [*"abc"], "z"), *learners
        )
        return found.fit().coef[0], found.se[0]

    return fit, offers(np.random.default_rng(seed), 6000)[0]


def times(task, tool, seed):
    fit, data = {"2SLS": two_stage, "compliers": interactive}[task](tool, seed)
    if task == "2SLS":
        fit(data[:2000])  # What is imported on first use is not timed.
    start = time.process_time()
    estimate, error = fit(data)
    yield {"CPU seconds": time.process_time() - start, "d": estimate, "1000 se": 1000 * error}


def main():
    parser = study.parser(__doc__, runs=200)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--time", nargs="+", choices=["2SLS", "compliers"], help="time these")
    args = parser.parse_args()
    if args.time:
        peers = {"2SLS": "linearmodels", "compliers": "DoubleML"}
        cases = [{"task": own, "tool": tool} for own in args.time for tool in ("smdml", peers[own])]
        columns, rows = ["CPU seconds", "d", "1000 se"], study.collect(times, cases, args)
        study.report(rows, ["task", "tool"], lambda runs: dict(runs[columns].median()))
    else:
        cases = [{"design": name} for name in args.designs]
        study.report(study.collect(estimates, cases, args), ["design"], summarise)


if __name__ == "__main__":
    main()
