"""Classical fits with standard errors. Each takes a sample and gives the seconds and ``llf``.

The characteristics join the regressors, so that a model of one index has six slopes.
"""

import numpy as np
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import smdml.formula.api as smf
from benchmarks.methods import in_r
from benchmarks.study import timed

# For each model: statsmodels' class, with the keywords of the model and of its fit.
NEWTON = {"method": "newton", "disp": False}
BFGS = {"method": "bfgs", "maxiter": 500, "disp": False}
SHARED = {
    "ols": (sm.OLS, {}, {}),
    "logit": (sm.Logit, {}, NEWTON),
    "probit": (sm.Probit, {}, NEWTON),
    "poisson": (sm.Poisson, {}, NEWTON),
    "mnlogit": (sm.MNLogit, {}, NEWTON),
    "negativebinomial": (sm.NegativeBinomial, {}, BFGS),
    "zipoisson": (sm.ZeroInflatedPoisson, {}, BFGS),
    "ologit": (OrderedModel, {"distr": "logit"}, BFGS),
    "oprobit": (OrderedModel, {"distr": "probit"}, BFGS),
    "betareg": (BetaModel, {}, BFGS),
    "gamma": (sm.GLM, {"family": sm.families.Gamma(sm.families.links.Log())}, {}),
}


def formula_of(sample):
    keeps_w = sample.t.ndim == 2 and sample.design.model != "custom"
    return sample.formula.replace("|", "+") if keeps_w else sample.formula.split("|")[0]


def exog_of(sample):
    exog = np.column_stack([sample.t, sample.w])
    return exog if sample.design.model in ("ologit", "oprobit") else sm.add_constant(exog)


def _measure(build, *args, fit=None, **keywords):
    def work():
        result = build(*args, **keywords).fit(**(fit or {}))
        return result, result.bse

    (result, _), seconds = timed(work)
    return {"seconds": seconds, "llf": result.llf}


def smdml_formula(sample):
    model = getattr(smf, sample.design.model)
    return _measure(model, formula_of(sample), sample.data, **sample.design.law.keywords)


def smdml_arrays(sample):
    name, y = sample.design.model, sample.y
    model, keywords = getattr(smf, name).__self__, dict(sample.design.law.keywords)
    if sample.t.ndim == 3:
        labels = [f"a{j}" for j in range(sample.t.shape[1])]
        return _measure(model, y, sample.t, alternatives=labels, **keywords)
    if name == "weibull":
        y, keywords["event"] = y.T
    return _measure(
        model, y, sample.data[["t"]] if name == "custom" else exog_of(sample), **keywords
    )


def statsmodels_formula(sample):
    model, keywords, fit = SHARED[sample.design.model]
    data = sample.data.assign(y=sample.y)  # it refuses labels as a response
    return _measure(model.from_formula, formula_of(sample), data, fit=fit, **keywords)


def statsmodels_arrays(sample):
    model, keywords, fit = SHARED[sample.design.model]
    return _measure(model, sample.y, exog_of(sample), fit=fit, **keywords)


def xlogit(sample):
    """On long arrays, which are built before the clock starts."""
    from xlogit import MultinomialLogit

    n, alternatives = len(sample.y), np.arange(3)
    long = {"ids": np.arange(n).repeat(3), "alts": np.tile(alternatives, n)}
    long["y"] = (sample.y[:, None] == alternatives).ravel().astype(int)
    if sample.design.model == "clogit":
        long |= {"X": sample.t.reshape(3 * n, -1), "varnames": ["price", "quality"]}
    else:
        x = np.column_stack([sample.t, sample.w]).repeat(3, axis=0)
        names = [f"x{k}" for k in range(x.shape[1])]
        long |= {"X": x, "varnames": names, "isvars": names}
    model = MultinomialLogit()
    _, seconds = timed(model.fit, **long, fit_intercept=True, verbose=0)
    return {"seconds": seconds, "llf": model.loglikelihood}


def r_package(sample):
    package = {"tobit": "AER", "nlogit": "mlogit"}[sample.design.model]
    result = in_r(package, sample.data, formula_of(sample))
    return {"seconds": result["seconds"][0], "llf": result["llf"][0]}
