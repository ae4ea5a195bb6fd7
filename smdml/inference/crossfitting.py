"""The working state of a fit with W: every split's networks, from which any target is debiased."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from smdml.inference.correction import Corrected, Correction, Drift
from smdml.inference.fit import dual_basis
from smdml.inference.nuisances import HeldOut, Nuisances, Units
from smdml.inference.regression import rank_steps
from smdml.inference.statistic import Statistic
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.quantity import Target
from smdml.numerics import mean_of
from smdml.tuning import Tuning


@dataclass(frozen=True)
class Average:
    """A debiased `statistic` of k·q numbers, and its centred `influence` values (k·q, n).

    `sampling` and `splitting` are the parts of each variance that those two sources give. The rest
    is due to imbalance and to any noise of second order. The root's columns are in that order.
    """

    statistic: Statistic
    influence: Tensor
    sampling: Tensor
    splitting: Tensor


@dataclass(frozen=True)
class CrossFit:
    """The `units`, and the nuisances of each of their `splits`.

    `prepared` holds each split's correction. It is neither saved nor moved to another device, and
    is made again on first use.
    """

    units: Units
    splits: tuple[Nuisances, ...]
    tuning: Tuning = Tuning()
    prepared: list[Correction] = field(default_factory=list, compare=False)

    @property
    def corrections(self) -> list[Correction]:
        for split in self.splits[len(self.prepared) :]:
            held_out = HeldOut.of(self.units.pieces(split.partition), split.partition, split.theta)
            self.prepared.append(Correction.of(held_out, split.inverse, self.tuning))
        return self.prepared

    def theta(self, networks: Sequence[ThetaNetworks] = ()) -> Tensor:
        """Return each unit's out-of-fold θ̂ (p, n), with the constants of any `networks`."""
        pairs = zip(
            self.corrections, networks or [split.theta for split in self.splits], strict=True
        )
        return mean_of(
            [
                c.held_out.partition.collect(n.coordinates.theta(n.u(c.held_out.u / n.scale)))
                for c, n in pairs
            ]
        )

    def overlap(self) -> Tensor:
        """Return the information on each parameter at Wᵢ, as a share of its average: (p, n)."""
        return mean_of([c.held_out.partition.collect(c.overlap()) for c in self.corrections])

    def average(
        self,
        f: Target,
        basis: Tensor | None = None,
        of_w: bool = True,
        emphasis: Tensor | None = None,
    ) -> Average:
        """Return the debiased projection of f on a `basis`, as `Fit.average` describes it."""
        basis, dual = dual_basis(basis, self.units.sampling, emphasis)
        ranked = self.splits[0].theta.coordinates.constraints.varying & self.tuning.ranks_of_theta
        ranks = None if of_w else rank_steps(self.theta()[ranked.tolist()], self.tuning)
        corrected = (own.of_target(f, dual, ranks, emphasis) for own in self.corrections)
        weights = dual if emphasis is None else dual * emphasis
        return self.pooled(corrected, direct=partial(self._direct, basis, weights))

    def pooled(
        self,
        corrected: Iterable[Corrected],
        outside: Tensor | None = None,
        direct: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> Average:
        """Average over the splits.

        A mean on other rows gives each split's plug-in and remainder in `outside` (S, 2, q). One on
        these rows has a `direct` influence, from the target's values and the estimate.
        """
        sampling, count = self.units.sampling, len(self.splits)
        means, imbalances, drifts, terms = [], [], [], sampling.weights.new_zeros(())
        noise: list[Tensor] = []
        for split, one in zip(self.splits, corrected, strict=True):
            noise = noise or ([one.noise()] if one.noise else [])
            own = split.partition.collect(one.terms.flatten(0, 1)).unflatten(0, (4, -1))
            means.append(sampling.mean(own[:3]))
            imbalances.append(one.imbalance / math.sqrt(count))
            drifts.append(one.drift)
            terms = own if count == 1 else terms + own / count
        parts = (
            torch.stack(means) if outside is None else torch.cat([outside, torch.stack(means)], 1)
        )
        estimates, plugin = parts.sum(1).T, parts[:, 0].mean(0)
        estimate, influence = estimates.mean(1), self._left_out(terms[1], lambda: terms[3])
        influence = influence if direct is None else direct(terms[0], estimate) + influence
        influence = influence - sampling.mean(influence)[:, None]
        sampled = sampling.statistic(estimate, influence)
        # What other splits would have given is one more source of noise.
        spread = (estimates - estimate[:, None]) / math.sqrt(max(count**2 - count, 1))
        found = replace(
            sampled, plugin=plugin, root=torch.cat([sampled.root, spread, *imbalances, *noise], 1)
        )
        lost = self._lost(found, spread.norm(dim=1), sampling.root(terms[1]).square(), drifts)
        value, root = estimate.where(estimate.isfinite(), plugin), found.root.nan_to_num(0, 0, 0)
        found = replace(found, value=value, root=root, lost=lost)
        return Average(found, influence, sampled.variance, spread.square().sum(1))

    def _direct(self, basis: Tensor, dual: Tensor, values: Tensor, estimate: Tensor) -> Tensor:
        """Return the influence of the target's own `values` (k·q, n) on their projection."""
        fitted = estimate.view(len(basis), -1).T @ basis
        residuals = values - (dual[:, None] * fitted).flatten(0, 1)
        return self._left_out(
            residuals, lambda: (dual * basis).abs().repeat_interleave(len(fitted), 0)
        )

    def _left_out(self, values: Tensor, information: Callable[[], Tensor]) -> Tensor:
        """Adjust `values` for each cluster's leverage, where the sampling asks for that."""
        if not (self.units.sampling.jackknife and self.tuning.leverage):
            return values
        return self.units.sampling.left_out(values, information(), self.tuning.most_leverage)

    def _lost(self, found: Statistic, spread: Tensor, noise: Tensor, drifts: list[Drift]) -> Tensor:
        """Mark the estimates that the split decides, or whose correction does not hold.

        `spread` is the error due to the split, and `noise` each unit's part in the variance of α′g.
        """
        error, step, tuning = found.error, found.value - found.plugin, self.tuning
        # Rounding error is all the variance of a number that is held fixed.
        slight = error <= 1e-10 * found.value.abs()
        lost = ~(step.isfinite() & error.isfinite()) | (
            ~slight & (spread**2 > tuning.most_split_share * error**2)
        )
        reach = torch.copysign(step.abs().maximum(noise.sum(1).sqrt()), step)
        dominated = noise.amax(1) > tuning.dominant_share * noise.sum(1)
        doubtful = (dominated | (step.abs() > tuning.long_step * error)) & ~lost & ~slight
        for k in doubtful.nonzero()[:, 0].tolist():
            drift = sum(own(k, float(reach[k])) for own in drifts) / len(drifts)
            lost[k] = not abs(drift) <= tuning.most_drift * error[k]
        return lost
