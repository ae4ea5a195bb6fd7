"""Panels: coverage on simulated designs, or the time of a million rows beside pyfixest."""

import resource
import time

import numpy as np
import pandas as pd

import smdml.formula.api as smf
from benchmarks import study
from smdml.simulate import PANELS


def estimates(design, seed):
    panel = PANELS[design]
    model = getattr(smf, panel.model)(panel.formula, panel.draw(seed), **panel.keywords)
    result = model.fit(seed=seed, **panel.fit_keywords)
    low, high = result.conf_int().loc["t"]
    yield {"estimate": result.params["t"], "se": result.bse["t"], "low": low, "high": high}


def summarise(rows):
    truth = PANELS[rows.design.iloc[0]].truth()
    return {
        "runs": len(rows),
        "coverage": ((rows.low <= truth) & (truth <= rows.high)).mean(),
        "bias / se": (rows.estimate.mean() - truth) / rows.se.median(),
        "se / spread": rows.se.median() / rows.estimate.std(),
        "warned": rows.warned.mean(),
    }


def large(seed, n=1_000_000):
    """100,000 units of ten rows, each in one of 1,000 periods."""
    rng = np.random.default_rng(seed)
    unit, period = np.arange(n) // 10, rng.integers(1000, size=n)
    effects = 0.5 * rng.normal(size=n // 10)[unit] + 0.3 * rng.normal(size=1000)[period]
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "w0", "w1", "w2"])
    data["t"] = rng.normal(effects + np.sin(data.w0))
    index = effects + 0.3 * np.sin(data.w0) + (0.2 + 0.05 * data.w1) * data.t - 0.1 * data.x
    outcomes = {"ols": rng.normal(index), "poisson": rng.poisson(np.exp(index))}
    return data.assign(unit=unit, period=period, **outcomes)


def times(model, tool, seed):
    data, clustered = large(seed), {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
    formula = f"{model} ~ t + x" + " | w0 + w1 + w2" * tool.startswith("W")

    def fit(data):
        if tool == "pyfixest":
            import pyfixest

            function = pyfixest.feols if model == "ols" else pyfixest.fepois
            found = function(f"{formula} | unit + period", data, vcov={"CRV1": "unit"})
            return found.coef()["t"], found.se()["t"]
        absorb = None if tool == "W alone" else ["unit", "period"]
        found = getattr(smf, model)(formula, data, absorb=absorb).fit(disp=False, **clustered)
        return found.params["t"], found.bse["t"]

    fit(data[:20_000])  # Imports and compilation are not timed.
    start = time.process_time()
    (estimate, error), seconds = study.timed(fit, data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    cpu = time.process_time() - start
    yield {"seconds": seconds, "CPU": cpu, "peak GiB": peak, "t": estimate, "1000 se": 1000 * error}


def main():
    parser = study.parser(__doc__, runs=200)
    parser.add_argument("designs", nargs="*", default=list(PANELS))
    tools = ["smdml", "pyfixest", "W alone", "W absorbed"]
    parser.add_argument("--time", nargs="+", choices=tools, help="time these instead")
    parser.add_argument("--models", nargs="+", default=["ols", "poisson"])
    args = parser.parse_args()
    if args.time:
        cases = [{"model": model, "tool": tool} for model in args.models for tool in args.time]
        columns = ["seconds", "CPU", "peak GiB", "t", "1000 se"]
        rows = study.collect(times, cases, args)
        study.report(rows, ["model", "tool"], lambda runs: dict(runs[columns].median()))
    else:
        cases = [{"design": name} for name in args.designs]
        study.report(study.collect(estimates, cases, args), ["design"], summarise)


if __name__ == "__main__":
    main()
