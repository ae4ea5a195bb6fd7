"""The fit without W: one θ, and the delta method."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from smdml.inference.fit import Fit
from smdml.inference.sampling import Sampling
from smdml.inference.statistic import Statistic
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.factors import Segments
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Optimum, covariance_root
from smdml.likelihood.quantity import Target
from smdml.numerics import even_slices, map_chunks, own_threads


@dataclass(frozen=True)
class ClassicalFit(Fit):
    """The maximum-likelihood estimate. Averages hold the regressors fixed.

    `maximised` is what was maximised, where that is not the likelihood itself.
    """

    maximised: Likelihood | None = None

    @classmethod
    @own_threads()
    def at(
        cls,
        optimum: Optimum,
        likelihood: Likelihood,
        constraints: Constraints,
        sampling: Sampling,
        robust: bool,
    ) -> ClassicalFit:
        """Attach the covariance H⁻¹, or if `robust` the sandwich H⁻¹ (Σ gg′) H⁻¹.

        A parameter that is fixed, or that a bound holds back, has no variance.
        """
        theta = torch.from_numpy(optimum.theta)
        if robust and not sampling.jackknife:
            estimate = _short_sandwich(optimum, likelihood, constraints, sampling)
        elif robust:
            estimate = _sandwich(optimum, likelihood, constraints, sampling).compressed()
        else:
            root = likelihood.model_root(theta, _bread(optimum, likelihood, constraints))
            estimate = Statistic(theta, theta, root * math.sqrt(sampling.inflation))
        return cls(likelihood, constraints, sampling, optimum, estimate, optimum.llf)

    @property
    def theta(self) -> Tensor:
        return self.coefficients.value[:, None].expand(-1, len(self.likelihood))

    @property
    @own_threads()
    def influence(self) -> Tensor:
        return _influence(self.optimum, self.maximised or self.likelihood, self.constraints)

    @property
    @own_threads()
    def sandwich(self) -> Statistic:
        """The coefficients with the sandwich's root, which has a column a row or cluster."""
        likelihood = self.maximised or self.likelihood
        return _sandwich(self.optimum, likelihood, self.constraints, self.sampling)

    @property
    def point(self) -> Tensor:
        return self.coefficients.value

    def theta_at(self, w: Tensor) -> Tensor:
        return self.coefficients.value[:, None].expand(-1, w.shape[1])

    def without_rows(self, *targets: Statistic) -> tuple[Fit, list[Statistic]]:
        return Fit.without_rows(replace(self, maximised=None), *targets)

    @own_threads()
    def average(
        self,
        f: Target,
        basis: Tensor | None = None,
        of_w: bool = False,
        emphasis: Tensor | None = None,
    ) -> Statistic:
        value, gradient = self.plugged_in(f, basis, emphasis)
        lost = (gradient[:, ~self.coefficients.sound] != 0).any(1)
        root, subtracted = gradient @ self.coefficients.root, self.coefficients.subtracted
        return Statistic(value, value, root, lost, subtracted)


def _bread(optimum: Optimum, likelihood: Likelihood, constraints: Constraints) -> Tensor:
    return covariance_root(likelihood, optimum, ~constraints.fixed & ~optimum.at_bound)


def _influence(optimum: Optimum, likelihood: Likelihood, constraints: Constraints) -> Tensor:
    theta, bread = torch.from_numpy(optimum.theta), _bread(optimum, likelihood, constraints)
    steps = likelihood.carried(theta, bread, likelihood.weights.sum() * bread)
    return steps @ (bread.T @ likelihood.compact.score_obs(theta))


def _sandwich(
    optimum: Optimum, likelihood: Likelihood, constraints: Constraints, sampling: Sampling
) -> Statistic:
    theta = torch.from_numpy(optimum.theta)
    if sampling.jackknife:
        return Statistic(theta, theta, _jackknife(optimum, likelihood, constraints, sampling))
    return sampling.statistic(theta, _influence(optimum, likelihood, constraints))


def _short_sandwich(
    optimum: Optimum, likelihood: Likelihood, constraints: Constraints, sampling: Sampling
) -> Statistic:
    """Return `_sandwich` with few columns. Independent rows are compressed a chunk at a time."""
    theta, bread = torch.from_numpy(optimum.theta), _bread(optimum, likelihood, constraints)
    total, rows = likelihood.weights.sum(), likelihood.compact
    if sampling.clusters is None and rows.groups is None:
        scale = (
            sampling.weights * (sampling.inflation / sampling.counts.clamp_min(1)).sqrt() / total
        )

        def triangle(some: slice) -> Tensor:
            return torch.linalg.qr((rows[some].score_obs(theta) * scale[some]).T, mode="r").R.T

        root = torch.cat([*map_chunks(triangle, len(rows), 4 * len(theta))], 1)
        scores = Statistic(theta, theta, root).compressed()
    else:
        scores = sampling.statistic(theta, rows.score_obs(theta)).compressed()
    root = likelihood.carried(theta, bread, total * bread) @ (bread.T @ scores.root)
    return replace(scores, root=root)


def _jackknife(
    optimum: Optimum, likelihood: Likelihood, constraints: Constraints, sampling: Sampling
) -> Tensor:
    """Return a root of CR3: how far one Newton step moves θ once each cluster is left out."""
    assert sampling.clusters is not None
    theta, bread = torch.from_numpy(optimum.theta), _bread(optimum, likelihood, constraints)
    clusters, near = Segments.of(sampling.clusters), likelihood.around(theta)
    scores = clusters.sums(bread.T @ near.score_obs(theta) * near.weights).T
    each, size = near.observed_information(theta), bread.shape[1]
    own = theta.new_zeros(clusters.count, size, size)
    for rows in even_slices(len(near), max(2**20 // bread.numel(), 16)):
        matrices = each.jacobian(rows, bread) * near.weights[rows, None, None]
        own.index_add_(0, sampling.clusters[rows], matrices)
    steps = torch.linalg.pinv(own.sum(0) - own, atol=1e-8) @ scores[..., None]
    return bread @ steps[..., 0].T * math.sqrt(1 - 1 / clusters.count)
