"""smdml and its peers as estimators of E[θ(W)]: each takes a sample and gives an `Estimate`."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm

import smdml.formula.api as smf
from benchmarks.study import timed

DEEP_INFERENCE_FAMILIES = {
    **{name: name for name in ["tobit", "logit", "probit", "poisson", "gamma", "gumbel"]},
    "ols": "linear",
    "negativebinomial": "negbin",
    "zipoisson": "zip",
    "clogit": "multinomial_logit",
}


@dataclass(frozen=True)
class Estimate:
    """``table`` has a row a parameter: estimate, se, low, high. ``theta`` has a column for each."""

    table: pd.DataFrame
    theta: pd.DataFrame
    seconds: float


def intervals(result):
    """Return the estimates, errors and 95% intervals of a fit or a target."""
    low, high = np.asarray(result.conf_int()).T
    return pd.DataFrame({"estimate": result.params, "se": result.bse, "low": low, "high": high})


def _normal_interval(sample, estimate, se):
    half = norm.ppf(0.975) * se
    row = {"estimate": estimate, "se": se, "low": estimate - half, "high": estimate + half}
    return pd.DataFrame(row, index=[sample.design.target], dtype=float)


def fit(sample, **keywords):
    """Return smdml's fit at its defaults, and the seconds from the formula to standard errors."""

    def work(formula, data):
        model = getattr(smf, sample.design.model)(formula, data, **sample.keywords, **keywords)
        result = model.fit(**sample.fit_keywords, disp=False)
        return result, result.bse

    (result, _), seconds = timed(work, sample.formula, sample.data)
    return result, seconds


def smdml(sample):
    result, seconds = fit(sample)
    return Estimate(intervals(result), result.theta, seconds)


def deep_inference(sample):
    """At the settings of its tutorials; where it takes a dispersion as known, the true average."""
    from deep_inference import structural_dml

    design, truth = sample.design, sample.design.truth
    settings = {"hidden_dims": [64, 32], "n_folds": 50, "lr": 0.01, "epochs": 100}
    if design.model == "clogit":
        _, n_alternatives, n_attributes = sample.t.shape
        settings |= {"n_alternatives": n_alternatives, "n_attributes": n_attributes}
        settings |= {"epochs": 300, "patience": 50}
    known = {"log_alpha": "overdispersion", "log_shape": "shape"}
    settings |= {known[name]: np.exp(truth[name]) for name in known.keys() & truth.keys()}
    family = DEEP_INFERENCE_FAMILIES[design.model]
    t = sample.t.reshape(len(sample.t), -1).squeeze()
    torch.manual_seed(sample.seed)
    np.random.seed(sample.seed)  # noqa: NPY002 - it draws its folds from the global generator
    result, seconds = timed(structural_dml, 1.0 * sample.y, t, sample.w, family, **settings)
    names = truth.index[: None if design.model == "clogit" else 2]
    theta = pd.DataFrame(result.theta_hat[:, : len(names)], columns=names)
    return Estimate(_normal_interval(sample, result.mu_hat, result.se), theta, seconds)


def doubleml(sample):
    """IRM for a binary T, else PLR; θ(W) is its ``cate`` on W and W², which is not timed."""
    import doubleml as dml
    from lightgbm import LGBMClassifier, LGBMRegressor

    trees = {"n_estimators": 200, "learning_rate": 0.05, "num_leaves": 15, "verbose": -1}
    trees["n_jobs"] = torch.get_num_threads()
    t, w = sample.t[:, 0], sample.w
    kind, of_t = (
        (dml.DoubleMLIRM, LGBMClassifier)
        if np.isin(t, [0, 1]).all()
        else (dml.DoubleMLPLR, LGBMRegressor)
    )
    np.random.seed(sample.seed)  # noqa: NPY002 - as above
    data = dml.DoubleMLData.from_arrays(w, sample.y, t)
    model, seconds = timed(kind(data, LGBMRegressor(**trees), of_t(**trees)).fit)
    basis = pd.DataFrame(np.column_stack([np.ones(len(w)), w, w**2]))
    theta = pd.DataFrame({"t": basis.to_numpy() @ np.ravel(model.cate(basis).coef)})
    return Estimate(_normal_interval(sample, model.coef[0], model.se[0]), theta, seconds)


def grf(sample):
    """``causal_forest`` and ``average_treatment_effect`` at their defaults."""
    data = pd.DataFrame(np.column_stack([sample.y, sample.t, sample.w]))
    result = in_r("grf", data, sample.seed)
    table = _normal_interval(sample, result["estimate"][0], result["se"][0])
    return Estimate(table, pd.DataFrame({"t": result["theta"]}), result["seconds"][0])


def in_r(function, data, argument):
    """Call a function of peers.R, which times itself, so that starting R does not count."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "data.csv", index=False)
        script = Path(__file__).with_name("peers.R")
        command = ["Rscript", script, function, path, str(argument), str(torch.get_num_threads())]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def peers(design):
    """Return the peers that are made for this design: unweighted, unclustered, nothing constant."""
    sample = design.draw(seed=0, n=100)
    one_regressor = sample.t.ndim == 3 or sample.t.shape[1] == 1
    if sample.keywords or sample.groups is not None or not one_regressor:
        return []
    linear = ["doubleml", "grf"] if design.model == "ols" else []
    return linear + (["deep-inference"] if design.model in DEEP_INFERENCE_FAMILIES else [])


METHODS = {"smdml": smdml, "deep-inference": deep_inference, "doubleml": doubleml, "grf": grf}
