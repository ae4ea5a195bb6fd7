"""Each kind of target against simulated truth, and size and power of the heterogeneity test."""

from functools import cache

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from benchmarks import study
from benchmarks.methods import fit, intervals
from smdml.simulate import DESIGNS

TOBIT, CHOICE = "tobit_confounded", "clogit_confounded"
HETEROGENEITY = [*(name for name in DESIGNS if "homogeneous" in name), TOBIT, CHOICE]
# Ratios need a price coefficient that stays away from zero; the true one is always below −0.3.
KEYWORDS = {TOBIT: {}, CHOICE: {"bounds": {"price": (None, -0.1)}}}


def dearer(data):
    return data.assign(price_a1=data.price_a1 + 0.5)


# A target's call, from the fit and the data, and the label or position of the row to check.
TARGETS = {
    TOBIT: {
        "effect, observed": (lambda r, d: r.get_margeff(), "t"),
        "effect, latent": (lambda r, d: r.get_margeff(which="latent"), "t"),
        "effect, truncated": (lambda r, d: r.get_margeff(which="truncated"), "t"),
        "effect, prob": (lambda r, d: r.get_margeff(which="prob"), "t"),
        "effect by w0 > 0": (lambda r, d: r.get_margeff(by=d.w0 > 0), "t | w0=True"),
        "estimate(β/σ)": (lambda r, d: r.estimate(lambda b, t: b["t"] / b["log_sigma"].exp()), 0),
        "by(w0 > 0)": (lambda r, d: r.by(d.w0 > 0), "t | w0=True"),
        "by(t > 0)": (lambda r, d: r.by(d.t > 0), "t | t=True"),
        "project(w0)": (lambda r, d: r.project("w0"), "t | w0"),
    },
    CHOICE: {
        "own effect": (lambda r, d: r.get_margeff(), "price[a1] on a1"),
        "cross effect": (lambda r, d: r.get_margeff(), "price[a1] on a2"),
        "share": (lambda r, d: r.shares(), "a1"),
        "counterfactual share": (lambda r, d: r.shares(dearer(d)), "a1"),
        "change in share": (lambda r, d: r.shares(dearer(d), change=True), "a1"),
        "elasticity": (lambda r, d: r.elasticities("price"), "price[a1] on a1"),
        "wtp, ratio": (lambda r, d: r.wtp("quality", "price"), 0),
        "wtp, mean": (lambda r, d: r.wtp("quality", "price", kind="mean"), 0),
        "welfare": (lambda r, d: r.welfare(dearer(d), "price"), 0),
    },
}


def tobit_truth(theta, data):
    sigma = np.exp(theta.log_sigma)
    z = (theta.Intercept + theta.t * data.t) / sigma
    observed, mills = theta.t * norm.cdf(z), norm.pdf(z) / norm.cdf(z)
    return {
        "effect, observed": observed,
        "effect, latent": theta.t,
        "effect, truncated": theta.t * (1 - mills * (z + mills)),
        "effect, prob": theta.t * norm.pdf(z) / sigma,
        "effect by w0 > 0": observed[data.w0 > 0],
        "estimate(β/σ)": theta.t / sigma,
        "by(w0 > 0)": theta.t[data.w0 > 0],
        "by(t > 0)": theta.t[data.t > 0],
        "project(w0)": np.polyfit(data.w0, theta.t, 1)[0],
    }


def choice_truth(theta, data):
    def utilities(data):
        return [
            theta.get(f"Intercept[{a}]", 0)
            + theta.price * data[f"price_{a}"]
            + theta.quality * data[f"quality_{a}"]
            for a in ["a0", "a1", "a2"]
        ]

    before, after = np.array(utilities(data)), np.array(utilities(dearer(data)))
    p, new_p = softmax(before, axis=0), softmax(after, axis=0)
    own = theta.price * p[1] * (1 - p[1])
    return {
        "own effect": own,
        "cross effect": -theta.price * p[1] * p[2],
        "share": p[1],
        "counterfactual share": new_p[1],
        "change in share": new_p[1] - p[1],
        "elasticity": own * data.price_a1 / p[1].mean(),
        "wtp, ratio": -theta.quality / theta.price.mean(),
        "wtp, mean": -theta.quality / theta.price,
        "welfare": (logsumexp(after, axis=0) - logsumexp(before, axis=0)) / -theta.price,
    }


@cache
def truth(design):
    """Average each target's closed form over a population of two million."""
    population = DESIGNS[design].draw(seed=2**32, n=2_000_000)
    closed_forms = tobit_truth if design == TOBIT else choice_truth
    values = closed_forms(population.theta, population.data)
    return {name: np.mean(value) for name, value in values.items()}


def targets(design, seed):
    sample = DESIGNS[design].draw(seed)
    result, fitting = fit(sample, **KEYWORDS[design])
    for name, (call, row) in TARGETS[design].items():
        target, seconds = study.timed(call, result, sample.data)
        table = intervals(target).assign(plugin=np.asarray(target.plugin))
        figures = table.loc[row] if isinstance(row, str) else table.iloc[row]
        yield {**figures, "target": name, "time": seconds / fitting}


def summarise_target(rows):
    """Biases are in median standard errors; the plug-in's interval has the same width."""
    true, se = truth(rows.design.iloc[0])[rows.target.iloc[0]], rows.se.median(skipna=False)
    return {
        "runs": len(rows),
        "truth": true,
        "coverage": ((rows.low <= true) & (true <= rows.high)).mean(),
        "bias": (rows.estimate.mean(skipna=False) - true) / se,
        "se / spread": se / rows.estimate.std(),
        "plug-in coverage": ((rows.plugin - true).abs() <= (rows.high - rows.low) / 2).mean(),
        "plug-in bias": (rows.plugin.mean(skipna=False) - true) / se,
        "time / fit's": rows.time.median(),
    }


def heterogeneity(design, seed):
    result, _ = fit(DESIGNS[design].draw(seed))
    return [{"test": name, "pvalue": p} for name, p in result.test_heterogeneity().pvalue.items()]


def summarise_test(rows):
    return {"runs": rows.pvalue.count(), "rejected at 5%": (rows.pvalue.dropna() < 0.05).mean()}


def main():
    parser = study.parser(__doc__, runs=100)
    about = "study the test instead, on these designs or on the usual ones"
    parser.add_argument("--heterogeneity", nargs="*", metavar="DESIGN", help=about)
    args = parser.parse_args()
    if args.heterogeneity is not None:
        cases = [{"design": name} for name in args.heterogeneity or HETEROGENEITY]
        rows = study.collect(heterogeneity, cases, args)
        study.report(rows, ["design", "test"], summarise_test)
    else:
        rows = study.collect(targets, [{"design": name} for name in TARGETS], args)
        study.report(rows, ["design", "target"], summarise_target)


if __name__ == "__main__":
    main()
