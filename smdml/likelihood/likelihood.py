"""A family on data: its log-likelihood in θ, and every derivative, by autograd."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.likelihood.indices import Indices
from smdml.numerics import join_chunks, row_jacobian, sum_chunks, take_rows


@dataclass(frozen=True)
class Likelihood:
    """Σᵢ weightsᵢ · ℓ(yᵢ, Dᵢθ). `y` is (c, n) and `weights` (n,).

    Wherever a method takes `theta`, it is one vector (p,) or one a row (p, n).
    """

    family: Family
    y: Tensor
    indices: Indices
    weights: Tensor

    def __len__(self) -> int:
        return self.y.shape[-1]

    def __getitem__(self, rows: slice | Tensor) -> Likelihood:
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self
        return self.map(lambda tensor: take_rows(tensor, rows))

    def map(self, change: Callable[[Tensor], Tensor]) -> Likelihood:
        """Return the likelihood with `change` applied to each tensor of rows."""
        indices = self.indices.map(change)
        return Likelihood(self.family, change(self.y), indices, change(self.weights))

    def profiled(self, theta: Tensor) -> Likelihood:
        """Return the likelihood with the family's own scale estimated at `theta`."""
        return replace(self, family=self.family.profile(self.y, self.indices(theta), self.weights))

    def loglikeobs(self, theta: Tensor) -> Tensor:
        """Return each row's unweighted log-likelihood, shape (n,)."""
        return self.family.loglike(self.y, self.indices(theta))

    def score_obs(self, theta: Tensor) -> Tensor:
        """Return each row's unweighted score, shape (p, n)."""

        def scores(rows: slice) -> Tensor:
            part = self[rows]
            eta = part.indices(theta if theta.ndim == 1 else theta[:, rows])
            return part.indices.pullback(index_score(self.family, part.y, eta))

        return join_chunks(scores, len(self), self.indices.width)

    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Return the weighted log-likelihood, its gradient and its Hessian, at one θ (p,)."""

        def totals(rows: slice) -> tuple[Tensor, ...]:
            part = self[rows]
            value, g, h = index_derivatives(self.family, part.y, part.indices(theta), part.weights)
            return value, part.indices.total_pullback(g), part.indices.total_hessian(h)

        return sum_chunks(totals, len(self), 2 * self.indices.width)


def index_score(family: Family, y: Tensor, eta: Tensor) -> Tensor:
    """Return ∂ℓ/∂η, shape (m, n)."""
    with torch.enable_grad():
        eta = eta.detach().requires_grad_()
        return torch.autograd.grad(family.loglike(y, eta).sum(), eta)[0]


def index_curvature(
    family: Family, y: Tensor, eta: Tensor, direction: Tensor
) -> tuple[Tensor, Tensor]:
    """Return ∂ℓ/∂η, and its derivative along `direction`, each (m, n)."""
    with torch.enable_grad():
        eta = eta.detach().requires_grad_()
        (score,) = torch.autograd.grad(family.loglike(y, eta).sum(), eta, create_graph=True)
        return score.detach(), torch.autograd.grad((score * direction).sum(), eta)[0]


def index_derivatives(
    family: Family, y: Tensor, eta: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return Σ wℓ, w ∂ℓ/∂η (m, n) and w ∂²ℓ/∂η∂η′ (m, m, n)."""
    with torch.enable_grad():
        eta = eta.detach().requires_grad_()
        value = family.loglike(y, eta) @ weights
        (score,) = torch.autograd.grad(value, eta, create_graph=True)
        return value.detach(), score.detach(), row_jacobian(score, eta)
