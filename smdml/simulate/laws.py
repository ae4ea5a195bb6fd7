"""How each model's outcome arises from its indices η = Dθ, and the likelihood that is fitted.

Rows come last: ``t`` is (K, n), or (J, K, n) for choices, ``eta`` is (m, n), and ``y`` is (n,), or
(2, n) where the outcome has two columns. Log-likelihoods omit terms that are free of η.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import expit, log_ndtr, logit, ndtr
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

Array = np.ndarray
Rng = np.random.Generator

ATTRIBUTES = ("price", "quality")
NESTS = {"first": ["a0", "a1"], "second": ["a2", "a3"]}
BRACKETS = np.array([-np.inf, -2, -1, -0.3, 0.3, 1, 2, 3, np.inf])
END_OF_STUDY = 4.0


def regressor_names(count: int) -> list[str]:
    """Return ``t``, ``t1``, ``t2``, …: the first regressor is the one of interest."""
    return ["t", *(f"t{k}" for k in range(1, count))]


def one_index(t: Array) -> Array:
    """Return D for an intercept and slopes, shape (1, K + 1, n)."""
    return np.vstack([np.ones_like(t[:1]), t])[None]


def index_per_outcome(t: Array) -> Array:
    """Return D for three outcomes, of which the first is the base, shape (3, 2(K + 1), n)."""
    return np.kron(np.eye(3)[:, 1:, None], one_index(t))


def index_per_alternative(t: Array) -> Array:
    """Return D for alternative constants and shared slopes, shape (J, J − 1 + K, n)."""
    constants = np.eye(len(t))[:, 1:, None].repeat(t.shape[-1], axis=-1)
    return np.concatenate([constants, t], axis=1)


@dataclass(frozen=True)
class Law:
    """A model: its name in ``smdml.formula.api``, its likelihood, and how to draw from it.

    ``draw(eta, z, rng)`` turns standard normal noise ``z`` into outcomes, or uses ``rng`` where the
    quantile function is slow. ``layout`` gives the part of D that holds the regressors; each
    further parameter is an index of its own. ``response`` gives the outcome's columns.
    ``averaged``, if given, is the log-likelihood summed over outcomes by their probabilities.
    """

    model: str
    loglike: Callable[[Tensor, Tensor], Tensor]
    draw: Callable[[Array, Array, Rng], Array]
    layout: Callable[[Array], Array] = one_index
    response: Callable[[Array], dict[str, Array]] = lambda y: {"y": y}
    left_side: str = "y"
    keywords: dict[str, Any] = field(default_factory=dict)
    averaged: Callable[[Tensor], Tensor] | None = None

    def matrix(self, t: Array, n_params: int) -> Array:
        """Return D, shape (m, p, n)."""
        block = self.layout(t)
        m, k, n = block.shape
        matrix = np.zeros((m + n_params - k, n_params, n))
        matrix[:m, :k] = block
        matrix[m:, k:] = np.eye(n_params - k)[..., None]
        return matrix

    def score(self, y: Array, eta: Array) -> Array:
        """Return the log-likelihood's gradient in η, shape (m, n)."""
        index = torch.tensor(eta, requires_grad=True)
        return torch.autograd.grad(self._total(y, index), index)[0].numpy()

    def information(self, y: Array, eta: Array) -> Array:
        """Return minus the Hessian in η, (m, m, n): expected if that is known, else observed."""
        index = torch.tensor(eta, requires_grad=True)
        total = self.averaged(index).sum() if self.averaged else self._total(y, index)
        (score,) = torch.autograd.grad(total, index, create_graph=True)
        rows = [torch.autograd.grad(-s.sum(), index, retain_graph=True)[0] for s in score]
        return torch.stack(rows).numpy()

    def _total(self, y: Array, eta: Tensor) -> Tensor:
        return self.loglike(torch.tensor(y, dtype=torch.float64), eta).sum()


def _normal(y: Tensor, eta: Tensor) -> Tensor:
    return -0.5 * (y - eta[0]) ** 2


def _latent(eta: Array, z: Array) -> Array:
    return eta[0] + np.exp(eta[1]) * z


def _tobit(y: Tensor, eta: Tensor) -> Tensor:
    z = (y - eta[0]) * torch.exp(-eta[1])
    return torch.where(y > 0, -0.5 * z**2 - eta[1], torch.special.log_ndtr(z))


def _poisson(y: Tensor, eta: Tensor) -> Tensor:
    return y * eta[0] - eta[0].exp()


def _negative_binomial(y: Tensor, eta: Tensor) -> Tensor:
    size, log_odds = torch.exp(-eta[1]), eta[0] + eta[1]
    return (y + size).lgamma() - size.lgamma() + y * log_odds - (y + size) * softplus(log_odds)


def _gamma_variate(log_mean: Array, log_shape: Array | float, rng: Rng) -> Array:
    return rng.gamma(np.exp(log_shape), np.exp(log_mean - log_shape))


def _zero_inflated(y: Tensor, eta: Tensor) -> Tensor:
    count = _poisson(y, eta)
    return torch.where(y > 0, count, count + softplus(eta[1] - count)) - softplus(eta[1])


def _gamma(y: Tensor, eta: Tensor) -> Tensor:
    shape, ratio = eta[1].exp(), y.log() - eta[0]
    return shape * (eta[1] + ratio - ratio.exp()) - shape.lgamma()


def _beta(y: Tensor, eta: Tensor) -> Tensor:
    a, b = eta[1].exp() * eta[0].sigmoid(), eta[1].exp() * (-eta[0]).sigmoid()
    return a * y.log() + b * torch.log1p(-y) + (a + b).lgamma() - a.lgamma() - b.lgamma()


def _draw_beta(eta: Array, z: Array, rng: Rng) -> Array:
    return rng.beta(np.exp(eta[1]) * expit(eta[0]), np.exp(eta[1]) * expit(-eta[0]))


def _weibull(y: Tensor, eta: Tensor) -> Tensor:
    z = (y[0].log() - eta[0]) * torch.exp(-eta[1])
    return y[1] * (z - eta[1]) - z.exp()


def _draw_weibull(eta: Array, z: Array, rng: Rng) -> Array:
    time = np.exp(_latent(eta, np.log(-log_ndtr(-z))))
    return np.stack([np.minimum(time, END_OF_STUDY), time < END_OF_STUDY])


def _gumbel(y: Tensor, eta: Tensor) -> Tensor:
    z = (y - eta[0]) * torch.exp(-eta[1])
    return -z - torch.exp(-z) - eta[1]


def _interval(y: Tensor, eta: Tensor) -> Tensor:
    # A far finite limit stands for an open end, so that no infinity reaches a gradient.
    low, high = torch.special.ndtr((y.clamp(-1e3, 1e3) - eta[0]) * torch.exp(-eta[1]))
    return torch.log(high - low)


def _draw_interval(eta: Array, z: Array, rng: Rng) -> Array:
    bracket = np.searchsorted(BRACKETS, _latent(eta, z))
    return BRACKETS[np.stack([bracket - 1, bracket])]


def _logistic_regression(y: Tensor, t: Any, theta: Any) -> Tensor:
    """Return the log-density of a regression with logistic errors, which no built-in model has."""
    z = (y - theta["Intercept"] - theta["t"] * t["t"]) * torch.exp(-theta["log_scale"])
    return logsigmoid(z) + logsigmoid(-z) - theta["log_scale"]


def _logistic(y: Tensor, eta: Tensor) -> Tensor:
    return _logistic_regression(y, {"t": 0}, {"Intercept": eta[0], "t": 0, "log_scale": eta[1]})


def _ordered(cdf: Callable[[Tensor], Tensor], eta: Tensor) -> Tensor:
    below = cdf(eta[1:] - eta[0])
    return torch.cat([below[:1], below.diff(dim=0), 1 - below[-1:]]).log()


def _log_softmax(eta: Tensor) -> Tensor:
    return eta - eta.exp().sum(dim=0).log()


def _nested(eta: Tensor) -> Tensor:
    lambdas = eta[4:, None]
    scaled = eta[:4].reshape(2, 2, -1) / lambdas
    inclusive = scaled.exp().sum(dim=1, keepdim=True).log()
    return (scaled - inclusive + _log_softmax(lambdas * inclusive)).reshape(4, -1)


def _discrete(model: str, log_probabilities: Callable[[Tensor], Tensor], **fields: Any) -> Law:
    """Return the law of an outcome 0, 1, … from its log-probabilities, shape (outcomes, n)."""

    def loglike(y: Tensor, eta: Tensor) -> Tensor:
        return log_probabilities(eta).gather(0, y.long()[None])[0]

    def draw(eta: Array, z: Array, rng: Rng) -> Array:
        cumulative = log_probabilities(torch.tensor(eta)).exp().numpy().cumsum(axis=0)
        return (ndtr(z) > cumulative[:-1]).sum(axis=0)

    def averaged(eta: Tensor) -> Tensor:
        logs = log_probabilities(eta)
        return (logs.detach().exp() * logs).sum(dim=0)

    return Law(model, loglike, draw, averaged=averaged, **fields)


def _labelled(y: Array) -> dict[str, Array]:
    return {"y": np.array([f"a{j}" for j in range(y.max() + 1)])[y]}


_choice = partial(_discrete, layout=index_per_alternative, response=_labelled)

LAWS = {
    law.model: law
    for law in [
        Law("ols", _normal, lambda eta, z, rng: eta[0] + z),
        Law("tobit", _tobit, lambda eta, z, rng: np.maximum(0, _latent(eta, z))),
        Law(
            "logit",
            lambda y, eta: y * eta[0] - softplus(eta[0]),
            lambda eta, z, rng: (ndtr(z) < expit(eta[0])).astype(int),
        ),
        Law(
            "probit",
            lambda y, eta: torch.special.log_ndtr((2 * y - 1) * eta[0]),
            lambda eta, z, rng: (z < eta[0]).astype(int),
        ),
        Law("poisson", _poisson, lambda eta, z, rng: rng.poisson(np.exp(eta[0]))),
        Law(
            "negativebinomial",
            _negative_binomial,
            lambda eta, z, rng: rng.poisson(_gamma_variate(eta[0], -eta[1], rng)),
        ),
        Law(
            "zipoisson",
            _zero_inflated,
            lambda eta, z, rng: (ndtr(z) > expit(eta[1])) * rng.poisson(np.exp(eta[0])),
        ),
        _discrete("ologit", partial(_ordered, torch.sigmoid), layout=lambda t: t[None]),
        _discrete("oprobit", partial(_ordered, torch.special.ndtr), layout=lambda t: t[None]),
        Law(
            "intreg",
            _interval,
            _draw_interval,
            response=lambda y: {"lower": y[0], "upper": y[1]},
            left_side="lower + upper",
        ),
        Law("gamma", _gamma, lambda eta, z, rng: _gamma_variate(eta[0], eta[1], rng)),
        Law("betareg", _beta, _draw_beta),
        Law(
            "weibull",
            _weibull,
            _draw_weibull,
            response=lambda y: {"y": y[0], "event": y[1]},
            keywords={"event": "event"},
        ),
        Law("gumbel", _gumbel, lambda eta, z, rng: _latent(eta, -np.log(-log_ndtr(z)))),
        Law(
            "custom",
            _logistic,
            lambda eta, z, rng: _latent(eta, logit(ndtr(z))),
            keywords={
                "loglike": _logistic_regression,
                "param_names": ["Intercept", "t", "log_scale"],
            },
        ),
        _choice("clogit", _log_softmax),
        _choice("nlogit", _nested, keywords={"nests": NESTS}),
        _choice("mnlogit", _log_softmax, layout=index_per_outcome),
    ]
}

# Wrong likelihoods whose mean is right, so that θ(W) is still the pseudo-true value.
HEAVY_TAILED = replace(LAWS["ols"], draw=lambda eta, z, rng: eta[0] + 0.7 * z * np.exp(z**2 / 8))
OVERDISPERSED = replace(
    LAWS["poisson"], draw=lambda eta, z, rng: rng.poisson(_gamma_variate(eta[0], 0.0, rng))
)
