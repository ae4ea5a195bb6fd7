"""The designs: two tutorials, one confounded design for each model, and hard cases."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import expit

from smdml.simulate import parts
from smdml.simulate.design import Clusters, Design
from smdml.simulate.laws import HEAVY_TAILED, LAWS, OVERDISPERSED, Array
from smdml.simulate.parts import Characteristics, attributes, first_only, ordered, regression


def _unequal(n: int) -> Array:
    """Return 60 clusters, of which the largest holds a tenth of the rows."""
    return (60 * (np.arange(n) / n) ** 1.8).astype(int)


TUTORIALS = {
    "tobit_tutorial": Design(
        LAWS["tobit"],
        lambda x: {"Intercept": 0.5 + 0.3 * x[0], "t": 0.3 + 0.2 * x[0], "log_sigma": 0.0},
        first_only(10),
        parts.RANDOM,
        n=2000,
    ),
    "choice_tutorial": Design(
        LAWS["clogit"],
        lambda x: {
            "Intercept[a1]": 0.5 + 0.2 * x[0],
            "Intercept[a2]": -0.3 - 0.1 * x[0],
            "price": -0.8 - 0.2 * x[0],
            "quality": 0.5 + 0.1 * x[0],
        },
        first_only(3),
        attributes(3, targeting=0),
        n=8000,
        nodes=128,
        target="price",
    ),
}

_ONE_REGRESSOR = {
    "ols": regression(1.0),
    "tobit": regression(-0.4, level=0.6, confounding=0.7, log_sigma=0.0),
    "logit": regression(-0.7),
    "probit": regression(-0.4, confounding=0.5),
    "poisson": regression(-0.3, level=0.5, confounding=0.5),
    "negativebinomial": regression(-0.3, level=1.2, confounding=0.5, log_alpha=-0.5),
    "zipoisson": regression(-0.3, level=1.2, confounding=0.5, inflate_Intercept=-0.8),
    "ologit": ordered(-0.7, gap=1.3),
    "oprobit": ordered(-0.4, gap=0.8),
    "intreg": regression(0.5, log_sigma=0.0),
    "gamma": regression(0.4, log_shape=1.0),
    "betareg": regression(-0.4, confounding=0.6, log_precision=2.3),
    "weibull": regression(-0.4, level=0.7, confounding=0.6, log_sigma=-0.4),
    "gumbel": regression(0.5, log_sigma=0.0),
    "custom": regression(0.5, log_scale=-0.5),
}
_BY_MODEL = {model: Design(LAWS[model], theta) for model, theta in _ONE_REGRESSOR.items()} | {
    "mnlogit": Design(LAWS["mnlogit"], parts.multinomial, target="t[a1]"),
    "clogit": Design(LAWS["clogit"], parts.tastes, regressors=attributes(3), target="price"),
    "nlogit": Design(
        LAWS["nlogit"],
        parts.nested_tastes,
        regressors=attributes(4),
        target="price",
        constant=("lambda[first]", "lambda[second]"),
        nodes=128,
    ),
}
CONFOUNDED = {f"{model}_confounded": design for model, design in _BY_MODEL.items()}

_ols, _tobit, _logit, _poisson, _clogit = (
    _BY_MODEL[model] for model in ("ols", "tobit", "logit", "poisson", "clogit")
)
_flat_tobit = replace(_tobit, theta=lambda x: {"Intercept": 0.5, "t": 0.5, "log_sigma": 0.0})
_flat_choice = replace(_clogit, theta=lambda x: parts.tastes(np.zeros_like(x)))

HOMOGENEOUS = {
    "tobit_homogeneous": _flat_tobit,
    "tobit_homogeneous_clustered": replace(
        _flat_tobit, clusters=Clusters(lambda n: np.arange(n) // 20, w=0.5, t=0.3, y=0.3)
    ),
    "choice_homogeneous": _flat_choice,
    "choice_homogeneous_clustered": replace(
        _flat_choice, clusters=Clusters(lambda n: np.arange(n) // 6, w=1, t=0.3, y=0.3)
    ),
}

STRESS = {
    "many_weak_w": replace(_ols, characteristics=parts.MANY_WEAK),
    "correlated_w": replace(_logit, characteristics=parts.CORRELATED),
    "skewed_w": replace(_tobit, characteristics=parts.SKEWED),
    "high_cardinality_w": replace(_ols, characteristics=parts.REGIONS, n=5000),
    "outliers_in_w": replace(_logit, characteristics=parts.OUTLIERS),
    "steps": replace(_ols, characteristics=parts.STEPS),
    "three_way": replace(_ols, characteristics=parts.THREE_WAY),
    "irrelevant_w": replace(_ols, characteristics=Characteristics(104)),
    "ten_regressors": replace(
        _ols, theta=regression(1.0, regressors=10), regressors=parts.correlated(10), n=5000
    ),
    "binary_t": replace(_ols, regressors=parts.BINARY),
    "rare_outcome": replace(_logit, theta=regression(-0.5, level=-3.0, confounding=0.6), n=8000),
    "heavy_tails": replace(_ols, law=HEAVY_TAILED),
    "unobserved_tastes": replace(
        _clogit,
        theta=parts.pseudo_true_tastes,
        own_theta=parts.personal_tastes,
        clusters=Clusters(lambda n: np.arange(n) // 8, w=1),
        n=6000,
    ),
    "informative_weights": replace(_tobit, selection=lambda y, t: 0.2 + 0.8 * expit(2 * y - 3)),
    "few_clusters": replace(
        _ols, clusters=Clusters(lambda n: np.arange(n) * 20 // n, w=0.1, t=0.2, y=0.2)
    ),
    "constant_slope": replace(
        _logit, theta=lambda x: {"Intercept": 0.2 + 0.8 * x[0], "t": -0.7}, constant=("t",)
    ),
    "n_500": replace(_tobit, n=500),
    "n_100000": replace(_logit, n=100_000, nodes=64),
}

HELD_OUT = {
    "discrete_w": replace(_clogit, characteristics=parts.DISCRETE),
    "interactions": replace(_tobit, characteristics=parts.INTERACTIONS),
    "skewed_t": replace(_poisson, regressors=parts.LOGNORMAL),
    "binary_t_logit": replace(_logit, regressors=parts.BINARY, characteristics=parts.SKEWED),
    "heavy_censoring": replace(
        _tobit,
        theta=regression(-0.4, level=-0.9, confounding=0.4, drift=0.1, log_sigma=0.0),
        n=5000,
    ),
    "overdispersed": replace(_poisson, law=OVERDISPERSED),
    "unequal_clusters": replace(_tobit, clusters=Clusters(_unequal, w=0.2, t=0.2, y=0.2)),
    "constant_scale": replace(
        _tobit, theta=regression(0.5, level=0.6, drift=0, log_sigma=0.0), constant=("log_sigma",)
    ),
}

DESIGNS: dict[str, Design] = {
    **TUTORIALS,
    **CONFOUNDED,
    **HOMOGENEOUS,
    **STRESS,
    **{name: replace(design, held_out=True) for name, design in HELD_OUT.items()},
}
