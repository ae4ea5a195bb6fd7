"""What a fit offers, with W or without."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from smdml.inference.sampling import Sampling
from smdml.inference.statistic import Statistic
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Optimum
from smdml.likelihood.quantity import Table, Target, target_gradient
from smdml.numerics import inverse_root, no_rows, sum_chunks


@dataclass(frozen=True)
class Fit(ABC):
    """A fitted likelihood.

    Attributes
    ----------
    optimum
        The classical estimate, which a fit with W starts from.
    coefficients
        θ, or with W the debiased E[θ(W)].
    llf
        The weighted log-likelihood; with W, out of fold.
    """

    likelihood: Likelihood
    constraints: Constraints
    sampling: Sampling
    optimum: Optimum
    coefficients: Statistic
    llf: float

    @property
    @abstractmethod
    def theta(self) -> Tensor:
        """Each row's θ, shape (p, n); with W, out of fold."""

    @property
    def point(self) -> Tensor:
        """`theta` as a likelihood takes it: one vector (p,), if it is the same in all rows."""
        return self.theta

    @property
    @abstractmethod
    def influence(self) -> Tensor:
        """Each row's influence on the coefficients, shape (p, n), with weighted mean zero."""

    @abstractmethod
    def theta_at(self, w: Tensor) -> Tensor:
        """Return θ (p, n) at new characteristics `w` (d, n), of which there may be none."""

    @abstractmethod
    def average(
        self,
        f: Target,
        basis: Tensor | None = None,
        of_w: bool = False,
        emphasis: Tensor | None = None,
    ) -> Statistic:
        """Estimate E[f], or project f on a `basis` b (k, n).

        The projection E[bb′]⁻¹ E[b f′] has k·q numbers, all of f for each row of the basis in
        turn; indicators give group means. `of_w` says that the basis is a function of W.

        With an `emphasis` (n,), such as the indicator of the treated, each expectation is weighted
        by it. Overlap is then needed only where it lies.
        """

    @property
    def features(self) -> Tensor:
        """Functions of W (n, F), scaled for a ridge penalty near one. Without W there are none."""
        return self.sampling.weights.new_empty(len(self.likelihood), 0)

    def moved(self, steps: Tensor) -> Tensor:
        """Return the coefficients plus `steps` (p, n), kept within their limits."""
        limits = (
            torch.from_numpy(own)[:, None] for own in (self.constraints.low, self.constraints.high)
        )
        return (self.coefficients.value[:, None] + steps).clamp(*limits)

    def mean_theta(self, theta: Tensor) -> Tensor:
        """Return the mean of `theta` (p, n) over those whose own it is: rows, or people."""
        if (emphasis := self.likelihood.emphasis) is None:
            return self.sampling.mean(theta)
        return self.sampling.mean(theta * emphasis) / self.sampling.mean(emphasis)

    def plugged_in(
        self, f: Target, basis: Tensor | None, emphasis: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the projection of f at `theta`, (k·q,), and of its gradient, (k·q, p)."""
        shares = dual_basis(basis, self.sampling, emphasis)[1] * self.sampling.weights
        shares = shares if emphasis is None else shares * emphasis
        shares, theta = shares / self.sampling.weights.sum(), self.theta

        def moments(part: Target, rows: slice) -> tuple[Tensor, ...]:
            value, gradient = target_gradient(part, theta[:, rows], rows)
            return value @ shares[:, rows].T, gradient @ shares[:, rows].T

        parts = f.parts if isinstance(f, Table) else [f]
        width = len(parts[0](theta[:, :1], slice(0, 1))) * len(theta)
        sums = (sum_chunks(partial(moments, part), len(self.likelihood), width) for part in parts)
        value, gradient = (
            torch.cat(same).movedim(-1, 0).flatten(0, 1) for same in zip(*sums, strict=True)
        )
        return value, gradient

    def without_rows(self, *targets: Statistic) -> tuple[Fit, list[Statistic]]:
        """Return the fit, and `targets` of it, with nothing that has an entry a unit or cluster."""
        likelihood, sampling = self.likelihood.map(no_rows), self.sampling.totals()
        return replace(self, likelihood=likelihood, sampling=sampling), list(targets)


def dual_basis(
    basis: Tensor | None, sampling: Sampling, emphasis: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return b and E[ωbb′]⁻¹ b, each (k, n), where ω is the `emphasis` or one.

    The mean of the second times ωf projects f on b.
    """
    if basis is None:
        ones = torch.ones_like(sampling.weights)[None]
        return ones, ones if emphasis is None else ones / sampling.mean(emphasis)
    weighted = basis if emphasis is None else basis * emphasis
    root = inverse_root(weighted * sampling.weights @ basis.T / sampling.weights.sum())
    return basis, root @ (root.T @ basis)
