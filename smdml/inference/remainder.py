"""The bias of second order in θ̂'s error, which no choice of α removes.

Error in θ̂ acts like neglected heterogeneity: it shrinks logit slopes and inflates a Tobit's σ.
A Newton step d(W) on the features, taken on the other folds, estimates that error. So expand ψ
to second order along d. As d is noisy itself, take away the curvature along e(W), which is the
same step with each fold's sign drawn at random: pure noise, of the same covariance.

    remainder = ψ′[d] + ½ψ″[d, d] − ½ψ″[e, e]
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.inference.balance import Balance
from smdml.inference.coordinates import Coordinates
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.likelihood import Likelihood
from smdml.network.folds import Folds
from smdml.numerics import join_chunks

#: d is squared, so it is held tighter than α, in which only its mean matters.
_STIFFNESS = 4.0
#: Derivatives are central differences over this share of d and e.
_REACH = 0.25
#: Steps fade where their noise moves a row's likelihood further than an expansion holds.
_TRUSTED_VARIANCE = 0.5


@dataclass(frozen=True)
class Remainder:
    """`steps` (2, r, n) holds d and e; `scores` (n, r) is the whitened score's remainder."""

    coordinates: Coordinates
    u: Tensor
    steps: Tensor
    scores: Tensor

    @classmethod
    def of(
        cls,
        networks: ThetaNetworks,
        x: Tensor,
        folds: Folds,
        likelihood: Likelihood,
        u: Tensor,
        scores: Tensor,
        balance: Balance,
    ) -> Remainder:
        """Estimate the error of the out-of-fold coordinates `u` (r, n), from their `scores`."""
        count, n, coordinates = folds.count, len(likelihood), networks.coordinates
        signs = _signs(n, count).to(u.device)

        # A fold's step must start from its own networks, on every row: other rows' out-of-fold
        # residuals have seen this fold. Both parts are measured from the mean of all networks.
        def residuals(rows: slice) -> Tensor:
            each = folds.by_fold(networks.each(x[:, rows])).permute(2, 1, 0)
            mean, hessians = each.mean(2, keepdim=True), balance.hessians(rows)
            pooled = scores[rows, :, None] - hessians @ (mean - u[:, rows].T[:, :, None])
            return torch.cat([pooled * folds.indicators(rows), hessians @ (mean - each)], 2)

        step, _ = balance.step(residuals, _STIFFNESS * balance.penalty)

        def steps(rows: slice) -> Tensor:
            by_fold, start = step(rows).chunk(2, 2)
            by_fold = by_fold * (count / (count - 1))
            d = torch.where(folds.indicators(rows), start, by_fold).sum(2)
            noise = by_fold - by_fold.mean(2, keepdim=True)
            e = (noise * signs[rows, None]).sum(2)
            # Partly the row's own curvature; but that is nil in a row that seems certain.
            variance = (noise * noise.lerp(balance.hessians(rows) @ noise, 0.75)).sum((1, 2))
            return torch.stack([d.T, e.T]) / torch.sqrt(1 + (variance / _TRUSTED_VARIANCE) ** 2)

        found = join_chunks(steps, n, 2 * count * len(u) + 32)
        change = _expansion(likelihood.score_obs, coordinates, u, found)
        return cls(coordinates, u, found, change.T @ coordinates.axes)

    def __call__(self, f: Callable[[Tensor], Tensor], rows: slice) -> Tensor:
        """Return the remainder (q, b) of f(θ) on these rows."""
        return _expansion(f, self.coordinates, self.u[:, rows], self.steps[:, :, rows])


def _expansion(
    f: Callable[[Tensor], Tensor], coordinates: Coordinates, u: Tensor, steps: Tensor
) -> Tensor:
    (ahead, behind), noise = (
        [f(coordinates.theta(u + sign * _REACH * step)) for sign in (1, -1)] for step in steps
    )
    return (ahead - behind) / (2 * _REACH) + (ahead + behind - sum(noise)) / (2 * _REACH**2)


def _signs(rows: int, count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.randint(2, (rows, count), generator=generator, dtype=torch.int8) - 1
