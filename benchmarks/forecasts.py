"""Coverage of averages in other populations, and of a contrast between two fits.

    python -m benchmarks.forecasts [RUNS [FIRST_SEED]]

Each run fits 3,100 rows with four standard normal characteristics, which confound the regressors.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import smdml
import smdml.formula.api as smf

W = ["w0", "w1", "w2", "w3"]
PRICES = ["price_a", "price_b", "price_c"]
LOADINGS = np.array([0, 1, -0.6])
#: How many people, and the mean and the spread of their first two characteristics.
POPULATIONS = {
    "shifted": (2000, 0.5, 0.8),
    "far": (2000, 1.2, 0.6),
    "beyond": (2000, 2.0, 0.6),
    "of 40": (40, 0.5, 0.8),
}


def draw(rng, n, shift=0.0, spread=1.0):
    """Return people, with their true `level` and `shape`, a latent outcome and a choice."""
    w = rng.normal([shift, shift, 0, 0], [spread, spread, 1, 1], (n, 4))
    push = 0.6 * np.sin(1.5 * w[:, 0]) + 0.4 * np.tanh(w[:, 1] * w[:, 2])
    data = pd.DataFrame(w, columns=W).assign(
        level=0.3 + 0.8 * push + 0.3 * w[:, 0] * w[:, 3],
        shape=np.tanh(w[:, 0] + w[:, 2]) + 0.6 * (np.abs(w[:, 1]) - 0.8),
        t=rng.normal(push),
    )
    data[PRICES] = rng.normal(np.outer(push, LOADINGS))
    data["latent"] = rng.normal(data["level"] + (0.5 + 0.25 * data["shape"]) * data["t"])
    chosen = rng.gumbel(utilities(data)).argmax(1)
    return data.assign(y=data["latent"].clip(0), choice=np.take(list("abc"), chosen))


def price_slope(data):
    return -1.2 + 0.3 * np.tanh(data[["shape"]].to_numpy())


def utilities(data):
    return np.outer(data["level"], LOADINGS) + price_slope(data) * data[PRICES].to_numpy()


def forecasts(tobit, choice, people):
    """Yield the name of each forecast, the call that makes it, its row and its truth."""
    index, cheaper = people["level"] + 0.5 + 0.25 * people["shape"], people.eval("price_b = -1")
    mean = (index * norm.cdf(index) + norm.pdf(index)).mean()
    yield "margins", lambda: tobit.margins({"t": 1}, population=people), "t=1", mean
    share = softmax(utilities(people), 1)[:, 1].mean()
    yield "shares", lambda: choice.shares(population=people), "b", share
    gain = logsumexp(utilities(cheaper), 1) - logsumexp(utilities(people), 1)
    gain = np.mean(gain / -price_slope(people)[:, 0])
    yield "welfare", lambda: choice.welfare(cheaper, "price", population=people), "welfare", gain


def run(seed):
    """Yield each study's name, error, standard error and share of a fit's time."""
    rng, bar, start = np.random.default_rng(seed), " + ".join(W), time.process_time()
    data = draw(rng, 3100)
    tobit = smf.tobit(f"y ~ t | {bar}", data).fit(seed=seed, disp=False)
    choice = smf.clogit(f"choice ~ price | {bar}", data).fit(seed=seed, disp=False)
    seconds = (time.process_time() - start) / 2
    for label, kind in POPULATIONS.items():
        for name, call, row, truth in forecasts(tobit, choice, draw(rng, *kind)):
            start = time.process_time()
            try:
                found = call()
                error, bse = found.params[row] - truth, found.bse[row]
            except (smdml.IdentificationError, KeyError):
                error = bse = np.nan
            yield f"{name}, {label}", error, bse, (time.process_time() - start) / seconds
    # Least squares on the latent outcome has the Tobit's slope, and much of its noise.
    both = tobit.combine(smf.ols(f"latent ~ t | {bar}", data).fit(seed=seed, disp=False))
    gap = both.nlcom({"gap": lambda b: b["Tobit: t"] - b["OLS: t"]})
    yield "Tobit less OLS", gap.params["gap"], gap.bse["gap"], np.nan


def summary(rows):
    runs = pd.DataFrame(rows, columns=["study", "error", "se", "time"])

    def figures(own):
        given = own.dropna(subset="se")
        return {
            "runs": len(own),
            "refused": len(own) - len(given),
            "coverage": (given["error"].abs() < 1.96 * given["se"]).mean(),
            "bias / se": given["error"].mean() / given["se"].median(),
            "se / spread": given["se"].median() / given["error"].std(),
            "time / fit": own["time"].median(),
        }

    return pd.DataFrame({name: figures(own) for name, own in runs.groupby("study")}).T.round(3)


def main(runs=100, first=1000):
    warnings.simplefilter("ignore", smdml.SmdmlWarning)
    print(summary([row for seed in range(first, first + runs) for row in run(seed)]).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
