"""The parts of which designs are made: characteristics, regressors and parameters.

Everything starts from standard normal noise ``z``, rows last. W acts through three *drivers*
``x``, shape (3, n): a confounder that moves both T and the level of Y, a modifier of the slopes,
and a modifier of the spreads. So any kind of W combines with any model and any kind of T.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import expit, ndtr, ndtri, softmax
from scipy.stats import qmc

from smdml.simulate.laws import Array, index_per_alternative, regressor_names

Parameters = dict[str, Array | float]


@cache
def normal_nodes(dimension: int, count: int) -> Array:
    """Return evenly spread normal points with exact mean and covariance, (dimension, count)."""
    half = ndtri(qmc.Sobol(dimension, seed=0).random(count // 2)).T
    values, vectors = np.linalg.eigh(half @ half.T / half.shape[1])
    return (vectors / np.sqrt(values)) @ vectors.T @ np.hstack([half, -half])


def _frame(z: Array) -> pd.DataFrame:
    return pd.DataFrame(z.T).add_prefix("w")


def _smooth(z: Array) -> Array:
    confounder = np.tanh(1.2 * z[0]) + 0.7 * np.cos(1.4 * z[1]) - 0.25 + 0.4 * z[2] * np.tanh(z[3])
    modifier = np.sin(z[0] - 0.7 * z[3]) + np.exp(-(z[1] ** 2)) - 0.6
    return np.stack([confounder, modifier, np.tanh(z[2])])


@dataclass(frozen=True)
class Characteristics:
    """W: from noise of shape (``columns``, n), the drivers and the frame that the analyst sees."""

    columns: int = 5
    drivers: Callable[[Array], Array] = _smooth
    observe: Callable[[Array], pd.DataFrame] = _frame


def _many_weak(z: Array) -> Array:
    k = np.arange(len(z))
    loadings = np.stack([np.ones(len(z)), 0.7 + np.cos(k), np.sin(2 * k)])
    return 1.5 * np.tanh(0.6 * loadings @ z / np.sqrt(len(z)))


def _correlated(z: Array) -> Array:
    """Correlate each column by 0.7 with its neighbours, and let those that matter lie apart."""
    k = np.arange(len(z))
    return (np.linalg.cholesky(0.7 ** np.abs(k - k[:, None])) @ z)[k * 3 % len(z)]


def _steps(z: Array) -> Array:
    a, b, c = z[0] > 0.3, z[1] > -0.5, np.abs(z[2]) < 0.7
    return np.stack([1.2 * a + 1.0 * b * c - 0.8, 1.0 * a * b + 0.8 * (z[3] > 1) - 0.4, c - 0.5])


def _interactions(z: Array) -> Array:
    a, b, c, d = np.tanh(z[:4])
    return np.stack([1.6 * a * b + 0.7 * c, 1.2 * a * b + 1.2 * c * d, a * d])


def _three_way(z: Array) -> Array:
    """Let the confounder be a product that no one or two of its factors give away."""
    a, b, c, d = np.tanh(1.5 * z[:4])
    return np.stack([2.2 * a * b * c + 0.5 * d, 1.5 * a * b * c, d])


def _rounded(z: Array) -> Array:
    return np.vstack([np.clip(np.round(z[:2]), -2, 2), z[2:] > 0.3])


def _region(z: Array) -> Array:
    """Return one of 50 regions, of which the largest is 14 times the smallest."""
    return (50 * ndtr(z[-1]) ** 2).astype(int)


def _regional(z: Array) -> Array:
    region = _region(z)
    effects = [np.sin(7.0 * region**2), np.cos(5.0 * region**2), np.sin(3.0 * region)]
    return 0.7 * (_smooth(z) + np.stack(effects))


def _observe_regions(z: Array) -> pd.DataFrame:
    return _frame(z[:-1]).assign(region=[f"r{region:02}" for region in _region(z)])


def _observe_outliers(z: Array) -> pd.DataFrame:
    """Stretch each column's last 0.5% of values thirtyfold; no information is lost."""
    return _frame(np.where(np.abs(z) > 2.8, 30 * z, z))


def first_only(columns: int) -> Characteristics:
    """Return normal characteristics of which the first is every driver."""
    return Characteristics(columns, lambda z: z[[0, 0, 0]])


MANY_WEAK = Characteristics(30, _many_weak)
CORRELATED = Characteristics(
    20, lambda z: _smooth(_correlated(z)), lambda z: _frame(_correlated(z))
)
STEPS = Characteristics(6, _steps)
INTERACTIONS = Characteristics(6, _interactions)
THREE_WAY = Characteristics(6, _three_way)
SKEWED = Characteristics(6, observe=lambda z: _frame(np.exp(1.2 * z)))
OUTLIERS = Characteristics(6, observe=_observe_outliers)
DISCRETE = Characteristics(8, lambda z: _smooth(_rounded(z)), lambda z: _frame(_rounded(z)))
REGIONS = Characteristics(5, _regional, _observe_regions)


@dataclass(frozen=True)
class Regressors:
    """T: ``draw(x, z)`` turns drivers and noise (``noises``, n) into (K, n) or (J, K, n)."""

    draw: Callable[[Array, Array], Array]
    noises: int = 1


def correlated(count: int) -> Regressors:
    """Return regressors that each move with the confounder and with their neighbours."""
    loadings = 0.8 * np.cos(np.arange(count))[:, None]
    return Regressors(lambda x, z: loadings * x[0] + 0.9 * z + 0.3 * np.roll(z, 1, axis=0), count)


def attributes(n_alternatives: int, targeting: float = 1.0) -> Regressors:
    """Return a price and a quality for each alternative; prices follow the demand for them."""

    def draw(x: Array, z: Array) -> Array:
        t = z.reshape(n_alternatives, 2, -1).copy()
        t[1, 0] += targeting * x[0]
        t[2, 0] -= targeting * np.tanh(x[0])
        return t

    return Regressors(draw, 2 * n_alternatives)


RANDOM = Regressors(lambda x, z: z)
CONFOUNDED = Regressors(lambda x, z: x[0] + np.exp(0.2 * x[2]) * z)
BINARY = Regressors(lambda x, z: 1.0 * (ndtr(z) < 0.1 + 0.8 * expit(2 * x[0])))
LOGNORMAL = Regressors(lambda x, z: np.exp(0.4 * x[0] + 0.6 * z) - 1)


def regression(
    slope: float,
    level: float = 0.2,
    confounding: float = 0.8,
    regressors: int = 1,
    drift: float = 0.2,
    **others: float,
) -> Callable[[Array], Parameters]:
    """Return θ(x) for one index; ``others`` are further parameters, which vary by ``drift``."""

    def theta(x: Array) -> Parameters:
        slopes = {
            name: slope * (1 + 0.5 * x[(1 + k) % 3]) / (1 + k) * (-1) ** k
            for k, name in enumerate(regressor_names(regressors))
        }
        further = {name: centre + drift * x[2] for name, centre in others.items()}
        return {"Intercept": level + confounding * x[0], **slopes, **further}

    return theta


def ordered(slope: float, gap: float) -> Callable[[Array], Parameters]:
    """Return θ(x) for four ordered outcomes."""
    return lambda x: {
        "t": slope * (1 + 0.5 * x[1]),
        **{f"cut{k + 2}": k * gap * (1 + 0.15 * x[2]) - 0.5 * gap * x[0] for k in (-1, 0, 1)},
    }


def tastes(x: Array, n_alternatives: int = 3) -> Parameters:
    """Return θ(x) for a choice among three or more alternatives."""
    return {
        "Intercept[a1]": 0.2 + 0.8 * x[0],
        "Intercept[a2]": -0.3 - 0.6 * x[0] + 0.3 * x[2],
        **{f"Intercept[a{j}]": 0.3 * np.cos(j) * x[1] for j in range(3, n_alternatives)},
        "price": -0.9 + 0.4 * x[1],
        "quality": 0.6 + 0.2 * x[2],
    }


def nested_tastes(x: Array) -> Parameters:
    """Return θ(x) for four alternatives in two nests."""
    return tastes(x, 4) | {"lambda[first]": 0.7, "lambda[second]": 0.55}


def multinomial(x: Array) -> Parameters:
    """Return θ(x) for three outcomes and one regressor."""
    return {
        "Intercept[a1]": 0.2 + 0.7 * x[0],
        "t[a1]": -0.6 + 0.3 * x[1],
        "Intercept[a2]": -0.1 - 0.5 * x[0],
        "t[a2]": 0.4 + 0.2 * x[2],
    }


def personal_tastes(x: Array, v: Array) -> Parameters:
    """Return a person's own tastes, which also depend on a normal ``v`` that nobody observes."""
    theta = tastes(np.stack([x[0], np.tanh(x[0]), np.cos(2 * x[0])]))
    return theta | {"price": theta["price"] + 0.6 * v, "quality": theta["quality"] + 0.3 * v}


@cache
def _pseudo_true_curve() -> CubicSpline:
    """Fit a plain logit to the mixed logit's probabilities, on a grid of the confounder."""
    z = normal_nodes(7, 2**14)
    grid, solutions = np.linspace(-3.5, 3.5, 29), []
    for confounder in grid:
        x = np.full((3, z.shape[1]), confounder)
        matrix = index_per_alternative(attributes(3).draw(x, z[1:]))
        own = np.stack(np.broadcast_arrays(*personal_tastes(x, z[0]).values()))
        chosen, theta = softmax((matrix * own).sum(axis=1), axis=0), own.mean(axis=1)
        for _ in range(5):
            fitted = softmax(theta @ matrix, axis=0)[:, None]
            centred = matrix - (fitted * matrix).sum(axis=0)
            hessian = (fitted * centred @ centred.transpose(0, 2, 1)).sum(axis=0)
            theta += np.linalg.solve(hessian, np.einsum("jn,jpn->p", chosen, centred))
        solutions.append(theta)
    return CubicSpline(grid, np.transpose(solutions), axis=1)


def pseudo_true_tastes(x: Array) -> Parameters:
    """Return the θ(x) of the plain logit that is closest to choices from `personal_tastes`."""
    return dict(zip(tastes(x), _pseudo_true_curve()(x[0]), strict=True))
