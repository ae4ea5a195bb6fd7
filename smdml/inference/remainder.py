"""The bias of second order in θ̂'s error, which no choice of α removes.

Error in θ̂ acts like neglected heterogeneity: it shrinks logit slopes and inflates a Tobit's σ.
A Newton step d(W) on the features, taken on the other folds, estimates that error. So expand ψ
to second order along d. As d is noisy itself, take away the curvature along e(W), which is the
same step with each fold's sign drawn at random: pure noise, of the same covariance.

    remainder = ψ′[d] + ½ψ″[d, d] − ½ψ″[e, e]
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from smdml.inference.balance import Balance, Step
from smdml.inference.coordinates import Coordinates
from smdml.inference.nuisances import HeldOut
from smdml.network.folds import Folds
from smdml.numerics import by_row, join_chunks
from smdml.tuning import Tuning


@dataclass(frozen=True)
class Remainder:
    """`steps` (2, r, n) holds d and e at the rows' `u`, made of each fold's Newton `step`.

    Derivatives are differences over a share, `reach`.
    """

    coordinates: Coordinates
    step: Step
    u: Tensor
    steps: Tensor
    reach: float

    @classmethod
    def of(cls, held_out: HeldOut, scores: Tensor, balance: Balance, tuning: Tuning) -> Remainder:
        """Estimate the error of the out-of-fold θ̂ from its damped `scores` (n, r)."""
        networks, x, u = held_out.networks, held_out.units.x, held_out.u
        folds = held_out.partition.folds

        # A fold's step must start from its own networks, on every row: other rows' out-of-fold
        # residuals have seen this fold. Both parts are measured from the mean of all networks.
        def residuals(rows: slice) -> Tensor:
            each = folds.by_fold(networks.u(networks.stack.each(x[:, rows])))
            each = each.permute(2, 1, 0).contiguous()
            mean, hessians = each.mean(2, keepdim=True), balance.hessians(rows)
            pooled = scores[rows, :, None] - by_row(hessians, mean - u[:, rows].T[:, :, None])
            return torch.cat([pooled * folds.indicators(rows), by_row(hessians, mean - each)], 2)

        step, _ = balance.step(residuals, tuning.stiffness * balance.penalty)

        nowhere = cls(held_out.coordinates, step, u[:, :0], u[:, :0], tuning.difference_step)
        return nowhere.at(u, balance, folds, tuning, held_out.units.likelihood.groups)

    def at(
        self,
        u: Tensor,
        balance: Balance,
        folds: Folds,
        tuning: Tuning,
        groups: Tensor | None = None,
    ) -> Remainder:
        """Return the remainder on any rows, given their θ̂, `balance`, `folds` and any `groups`."""
        count, n = folds.count, u.shape[1]
        signs = _signs(n, count).to(u.device)
        signs = signs if groups is None else signs[groups]

        def steps(rows: slice) -> Tensor:
            d, noise = self._parts(rows, balance, folds, tuning)
            return torch.stack([d.T, (noise * signs[rows, None]).sum(2).T])

        return replace(self, u=u, steps=join_chunks(steps, n, 2 * count * len(u) + 32))

    def __call__(self, f: Callable[[Tensor], Tensor], rows: slice) -> Tensor:
        """Return the remainder (q, b) of f(θ) on these rows."""
        (ahead, behind), noise = (self._along(f, rows, step) for step in self.steps[..., rows])
        reach = self.reach
        return (ahead - behind) / (2 * reach) + (ahead + behind - sum(noise)) / (2 * reach**2)

    def noise_root(
        self,
        f: Callable[[Tensor], Tensor],
        rows: slice,
        balance: Balance,
        folds: Folds,
        tuning: Tuning,
    ) -> Tensor:
        """Return a root (q, ·) of the variance that the square of θ̂'s noise gives a mean over rows.

        f(θ) is that mean, (q,), over these `rows`. An influence function leaves this variance out,
        as it is of second order. But it is quadratic in the folds' noise, so a wild bootstrap
        measures it: give each fold a random sign, the same in all rows, and see how f moves.
        """
        noise = self._parts(rows, balance, folds, tuning)[1]
        draws = _signs(tuning.sign_draws, folds.count).to(noise)
        moves = torch.stack([torch.add(*self._along(f, rows, (noise @ own).T)) for own in draws], 1)
        return (moves - moves.mean(1, keepdim=True)) / (2 * self.reach**2 * (len(draws) - 1) ** 0.5)

    def _parts(
        self, rows: slice, balance: Balance, folds: Folds, tuning: Tuning
    ) -> tuple[Tensor, Tensor]:
        """Return d (b, r) and each fold's part (b, r, K) in its noise, faded where it is large."""
        by_fold, start = self.step(rows, balance).chunk(2, 2)
        by_fold = by_fold * (folds.count / (folds.count - 1))
        d = torch.where(folds.indicators(rows), start, by_fold).sum(2)
        noise = by_fold - by_fold.mean(2, keepdim=True)
        curved = noise.lerp(by_row(balance.hessians(rows), noise), tuning.own_curvature)
        variance = (noise * curved).sum((1, 2))[:, None]
        fade = torch.rsqrt(1 + (variance / tuning.trusted_variance) ** 2)
        return d * fade, noise * fade[..., None]

    def _along(self, f: Callable[[Tensor], Tensor], rows: slice, step: Tensor) -> list[Tensor]:
        u = self.u[:, rows]
        return [f(self.coordinates.theta(u + sign * self.reach * step)) for sign in (1, -1)]


def _signs(rows: int, count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.randint(2, (rows, count), generator=generator, dtype=torch.int8) - 1
