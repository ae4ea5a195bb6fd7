"""A design, a sample from it, and what an estimator that knew θ(W) and Λ(W) would give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from smdml.simulate.laws import ATTRIBUTES, Array, Law, Rng, regressor_names
from smdml.simulate.parts import CONFOUNDED, Characteristics, Parameters, Regressors, normal_nodes

BOUND_ROWS, BOUND_REDRAWS = 16_000, 16


@dataclass(frozen=True)
class Clusters:
    """``assign(n)`` gives each row's cluster; ``w``, ``t`` and ``y`` are correlations within it.

    They are correlations of the underlying normal noise, so each row's own law is unchanged.
    """

    assign: Callable[[int], Array]
    w: float = 0.0
    t: float = 0.0
    y: float = 0.0


INDEPENDENT = Clusters(np.arange)


@dataclass(frozen=True, eq=False)
class Design:
    """How W, T and Y arise, and the call that should recover E[θ(W)].

    Attributes
    ----------
    law, theta, characteristics, regressors, clusters
        The model, θ as a function of W's drivers, and the laws of W and T.
    n : int
        The usual number of rows.
    target : str
        The parameter of most interest.
    constant : tuple of str
        Parameters that the fit holds constant.
    own_theta : callable, optional
        Where the likelihood is wrong: the parameters that produce Y, from the drivers and one
        unobserved normal for each cluster. ``theta`` is then the pseudo-true value.
    selection : callable, optional
        The probability, given y and t, that a row is sampled. Its inverse is the sampling weight.
    nodes : int
        The number of points, a power of two, at which Λ(W) averages over T and Y.
    held_out : bool
        Whether the design is kept out of the tuning of smdml's defaults.
    """

    law: Law
    theta: Callable[[Array], Parameters]
    characteristics: Characteristics = Characteristics()
    regressors: Regressors = CONFOUNDED
    clusters: Clusters = INDEPENDENT
    n: int = 3000
    target: str = "t"
    constant: tuple[str, ...] = ()
    own_theta: Callable[[Array, Array], Parameters] | None = None
    selection: Callable[[Array, Array], Array] | None = None
    nodes: int = 256
    held_out: bool = False

    @property
    def model(self) -> str:
        """The model's name in ``smdml.formula.api``."""
        return self.law.model

    @cached_property
    def truth(self) -> pd.Series:
        """E[θ(W)], by quasi-Monte Carlo, to about four decimals."""
        x = self.characteristics.drivers(normal_nodes(self.characteristics.columns, 2**17))
        return pd.Series({name: np.mean(value) for name, value in self.theta(x).items()})

    @cached_property
    def bound(self) -> pd.Series:
        """The standard error of the infeasible estimate at `n` rows, to about 3%.

        With independent rows and a right likelihood it is the semiparametric efficiency bound.
        """
        rng, n = np.random.default_rng(0), min(self.n, BOUND_ROWS)
        groups, variances = self.clusters.assign(n), []
        for _ in range(BOUND_ROWS // n):
            x = self.characteristics.drivers(self._noise_of_w(groups, rng))
            correction = self._correction(x, np.ones(n))
            for _ in range(BOUND_REDRAWS):
                y, t = self._draw_given(x, self._noise_given_w(groups, rng), rng)
                errors = self._influence(y, t, x, correction) - self.truth.to_numpy()[:, None]
                if self.selection:
                    sampled = self.selection(y, t)
                    errors *= np.sqrt(sampled.mean() / sampled)
                variances.append([np.sum(np.bincount(groups, error) ** 2) for error in errors])
        return pd.Series(np.sqrt(np.mean(variances, axis=0) / n / self.n), self.truth.index)

    def draw(self, seed: int, n: int | None = None) -> Sample:
        """Return the sample with this seed, of `n` rows unless another number is given."""
        rng, n = np.random.default_rng([seed, 2010_14694]), n or self.n
        groups = self.clusters.assign(10 * n if self.selection else n)
        z = self._noise_of_w(groups, rng)
        x = self.characteristics.drivers(z)
        y, t = self._draw_given(x, self._noise_given_w(groups, rng), rng)
        weights = None
        if self.selection:
            sampled = self.selection(y, t)
            rows = np.flatnonzero(rng.random(len(groups)) < sampled)[:n]
            z, x, y, t, groups, weights = (a[..., rows] for a in (z, x, y, t, groups, 1 / sampled))
        clustered = None if self.clusters == INDEPENDENT else groups
        frame = self.characteristics.observe(z)
        return Sample(self, seed, y.T, np.moveaxis(t, -1, 0), weights, clustered, frame, x)

    def _noise_of_w(self, groups: Array, rng: Rng) -> Array:
        return _noise([self.clusters.w] * self.characteristics.columns, groups, rng)

    def _noise_given_w(self, groups: Array, rng: Rng) -> Array:
        """Return the noise of Y, of T and, last, of the unobserved tastes."""
        return _noise(
            [self.clusters.y, *[self.clusters.t] * self.regressors.noises, 1], groups, rng
        )

    def _draw_given(self, x: Array, z: Array, rng: Rng) -> tuple[Array, Array]:
        theta = _stack(self.own_theta(x, z[-1]) if self.own_theta else self.theta(x), x)
        t = self.regressors.draw(x, z[1:-1])
        return self.law.draw(self._indices(t, theta)[1], z[0], rng), t

    def _indices(self, t: Array, theta: Array) -> tuple[Array, Array]:
        """Return D and η = Dθ."""
        matrix = self.law.matrix(t, len(theta))
        return matrix, np.einsum("mpn,pn->mn", matrix, theta)

    def _information(self, x: Array) -> Array:
        """Return Λ(W), shape (n, p, p).

        Each row shifts the Sobol' nodes at random. The error is then independent across rows and of
        the row's own score: it adds no bias to an average, and variance only at second order.
        """
        rng, theta = np.random.default_rng(0), _stack(self.theta(x), x)
        total = np.zeros((len(theta), *theta.shape))
        shift = rng.random((self.regressors.noises + 2, x.shape[1]))
        for node in qmc.Sobol(len(shift), seed=0).random(self.nodes):
            y, t = self._draw_given(x, ndtri(np.modf(node[:, None] + shift)[0]), rng)
            matrix, eta = self._indices(t, theta)
            hessian = self.law.information(y, eta)
            total += np.einsum("apn,aqn->pqn", matrix, np.einsum("abn,bqn->aqn", hessian, matrix))
        return total.T / self.nodes

    def _correction(self, x: Array, weights: Array) -> Array:
        """Return A(W), shape (n, p, p), such that ψ = θ(W) + A(W)·score.

        Without constant parameters A = Λ⁻¹. With them (block 2), B = Λ₁₁⁻¹Λ₁₂ and
        S = E[Λ₂₂ − Λ₂₁B], it is diag(Λ₁₁⁻¹, 0) + E[C] S⁻¹ C′, where C stacks −B on I.
        """
        information, held = self._information(x), self.truth.index.isin(self.constant)
        free = np.ix_(range(len(information)), ~held, ~held)
        inverse = np.zeros_like(information)
        inverse[free] = np.linalg.inv(information[free])
        c = (np.eye(len(held)) - inverse @ information)[:, :, held]
        shares = weights / weights.sum()
        s, mean_c = (np.tensordot(shares, a, axes=1) for a in (information[:, held] @ c, c))
        return inverse + mean_c @ np.linalg.inv(s) @ c.transpose(0, 2, 1)

    def _influence(self, y: Array, t: Array, x: Array, correction: Array) -> Array:
        """Return ψ, shape (p, n)."""
        theta = _stack(self.theta(x), x)
        matrix, eta = self._indices(t, theta)
        score = np.einsum("mqn,mn->qn", matrix, self.law.score(y, eta))
        return theta + np.einsum("npq,qn->pn", correction, score)


@dataclass(frozen=True, eq=False)
class Sample:
    """One data set from a design, as arrays (rows first) and as a call to the formula interface.

    Attributes
    ----------
    y : ndarray
        (n,), with choices numbered from 0; (n, 2) for interval limits, or a time and its event.
    t : ndarray
        (n, K), without the intercept; (n, J, K) for choices among alternatives.
    weights, groups : ndarray or None
        Sampling weights and clusters, where the design has them.
    """

    design: Design = field(repr=False)
    seed: int
    y: Array
    t: Array
    weights: Array | None
    groups: Array | None
    _characteristics: pd.DataFrame = field(repr=False)
    _drivers: Array = field(repr=False)

    @property
    def w(self) -> Array:
        """The characteristics, with a dummy for each level of a category, shape (n, columns)."""
        return pd.get_dummies(self._characteristics).to_numpy(dtype=float)

    @property
    def theta(self) -> pd.DataFrame:
        """The true θ(Wᵢ), a column a parameter."""
        return pd.DataFrame(self.design.theta(self._drivers), index=range(len(self.y)))

    @property
    def formula(self) -> str:
        """``Y ~ T | W``."""
        regressors = ATTRIBUTES if self.t.ndim == 3 else regressor_names(self.t.shape[1])
        right = " | ".join(" + ".join(part) for part in (regressors, self._characteristics))
        return f"{self.design.law.left_side} ~ {right}"

    @cached_property
    def data(self) -> pd.DataFrame:
        """The columns that `formula` and the keywords name; choice data are wide."""
        names = regressor_names(self.t.shape[1])
        if self.t.ndim == 3:
            names = [f"{name}_a{j}" for j in range(self.t.shape[1]) for name in ATTRIBUTES]
        regressors = dict(zip(names, self.t.reshape(len(self.t), -1).T, strict=True))
        extras = {"weight": self.weights, "cluster": self.groups}
        present = {name: column for name, column in extras.items() if column is not None}
        columns = pd.DataFrame(self.design.law.response(self.y.T) | regressors | present)
        return columns.join(self._characteristics)

    @property
    def keywords(self) -> dict[str, Any]:
        """The model's keywords."""
        constant = {"constant": list(self.design.constant)} if self.design.constant else {}
        weights = {} if self.weights is None else {"weights": "weight"}
        return self.design.law.keywords | constant | weights

    @property
    def fit_keywords(self) -> dict[str, Any]:
        """The keywords of ``fit``."""
        clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}}
        return {"seed": self.seed} | ({} if self.groups is None else clustered)

    def infeasible(self) -> pd.Series:
        """Return the debiased averages that the true θ(W) and Λ(W) give on these data.

        They are unbiased and share most of a real estimator's noise, so the difference between
        the two measures its bias in few runs.
        """
        design, x = self.design, self._drivers
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        correction = design._correction(x, weights)
        influence = design._influence(self.y.T, np.moveaxis(self.t, 0, -1), x, correction)
        return pd.Series(np.average(influence, axis=1, weights=weights), design.truth.index)


def _noise(correlations: list[float], groups: Array, rng: Rng) -> Array:
    """Return a row of standard normal noise for each correlation within clusters."""
    shared, own = rng.standard_normal((2, len(correlations), len(groups)))
    rho = np.array(correlations)[:, None]
    return np.sqrt(rho) * shared[:, groups] + np.sqrt(1 - rho) * own


def _stack(parameters: Parameters, x: Array) -> Array:
    return np.stack([np.broadcast_to(value, x.shape[1]) for value in parameters.values()])
