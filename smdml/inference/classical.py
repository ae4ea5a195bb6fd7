"""The fit without W: one θ, and the delta method."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from smdml.inference.estimate import Estimate
from smdml.inference.fit import Fit, dual_basis
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Optimum
from smdml.likelihood.quantity import Table, Target, target_gradient
from smdml.numerics import inverse_root, own_threads, sum_chunks


@dataclass(frozen=True)
class ClassicalFit(Fit):
    """The maximum-likelihood estimate. Averages hold the regressors fixed."""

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
        if robust:
            root = sampling.root(_influence(optimum, likelihood, constraints))
            root = torch.linalg.qr(root.T, mode="r").R.T
        else:
            root = _bread(optimum, constraints)
        estimate = Estimate(theta, theta, root)
        return cls(likelihood, constraints, sampling, optimum, estimate, optimum.llf)

    @property
    def theta(self) -> Tensor:
        return self.coefficients.value[:, None].expand(-1, len(self.likelihood))

    @property
    @own_threads()
    def influence(self) -> Tensor:
        return _influence(self.optimum, self.likelihood, self.constraints)

    @own_threads()
    def average(self, f: Target, basis: Tensor | None = None, of_w: bool = False) -> Estimate:
        shares = dual_basis(basis, self.sampling)[1] * self.sampling.weights
        shares = shares / self.sampling.weights.sum()

        def moments(part: Target, rows: slice) -> tuple[Tensor, ...]:
            value, gradient = target_gradient(part, self.theta[:, rows], rows)
            return value @ shares[:, rows].T, gradient @ shares[:, rows].T

        parts = f.parts if isinstance(f, Table) else [f]
        width = len(parts[0](self.theta[:, :1], slice(0, 1))) * len(self.theta)
        sums = (sum_chunks(partial(moments, part), len(self.likelihood), width) for part in parts)
        value, gradient = (
            torch.cat(same).movedim(-1, 0).flatten(0, 1) for same in zip(*sums, strict=True)
        )
        return Estimate(value, value, gradient @ self.coefficients.root)


def _bread(optimum: Optimum, constraints: Constraints) -> Tensor:
    """Return A (p, r), with AA′ the inverse information of the parameters that are free."""
    free = ~constraints.fixed & ~optimum.at_bound
    root = np.zeros((len(free), free.sum()))
    root[free] = inverse_root(torch.from_numpy(-optimum.hessian[free][:, free])).numpy()
    return torch.from_numpy(root)


def _influence(optimum: Optimum, likelihood: Likelihood, constraints: Constraints) -> Tensor:
    bread = _bread(optimum, constraints)
    scores = likelihood.score_obs(torch.from_numpy(optimum.theta))
    return likelihood.weights.sum() * bread @ (bread.T @ scores)
