"""Averages over other people than those who were fitted.

The plug-in is averaged over those people, and the scores of the fitted rows correct it:

    μ̂ = meanⱼ f(θ̂(Wⱼ), Tⱼ) + meanᵢ α(Wᵢ)′gᵢ,   with meanᵢ Hᵢα(Wᵢ)φ(Wᵢ)′ ≈ meanⱼ Gⱼφ(Wⱼ)′.

So α holds the ratio of the two densities of W, which is never estimated by itself.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from smdml.inference.balance import Balance
from smdml.inference.correction import Corrected, Correction
from smdml.inference.debiased import DebiasedFit
from smdml.inference.features import balancing_features
from smdml.inference.fit import Fit, dual_basis
from smdml.inference.inverse import InverseNetworks
from smdml.inference.remainder import Remainder
from smdml.inference.sampling import Sampling
from smdml.inference.statistic import Statistic
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.quantity import Target, gradient_along
from smdml.network.folds import Folds
from smdml.numerics import COSTLY_VALUES, cached_rows, join_chunks, own_threads


@dataclass(frozen=True)
class Visitors:
    """Other people, as one split sees them.

    Each is dealt to some folds, and takes θ̂ and the features from those folds' networks, so that
    their errors are those of the fitted rows. `source` gives the person of each such copy, `u` its
    θ̂, and `balance` its features, its information Λ(W) and its weight.
    """

    correction: Correction
    source: Tensor
    u: Tensor
    balance: Balance
    remainder: Remainder | None

    @classmethod
    def of(
        cls, fitted: Correction, inverse: InverseNetworks, x: Tensor, weights: Tensor
    ) -> Visitors:
        """Evaluate the split's networks and features at the people's inputs `x` (d, m)."""
        held_out, people, own = fitted.held_out, len(weights), fitted.balances[0]
        count, coordinates, tuning = (
            held_out.partition.folds.count,
            held_out.coordinates,
            fitted.tuning,
        )
        copies = min(math.ceil(tuning.population_rows / people), count)
        source = torch.arange(people).repeat(copies)
        first = torch.randperm(people, generator=torch.Generator().manual_seed(0))
        folds = Folds(((first + torch.arange(copies)[:, None]) % count).ravel(), count)
        x, weights = x[:, source], weights[source] * own.weights.sum() / (copies * weights.sum())
        u = held_out.networks.u(folds.out_of_fold(held_out.networks.stack, x))
        outputs = folds.out_of_fold(inverse.stack, x)
        known = held_out.partition.folds.out_of_fold(inverse.stack, held_out.units.x)
        features = balancing_features(held_out, inverse.stack, known, tuning, (x, outputs))

        def information(rows: slice) -> Tensor:
            return torch.cholesky_inverse(
                inverse.root(outputs[:, rows], coordinates).flip(1, 2)
            ).flip(1, 2)

        def directions(rows: slice) -> Tensor:
            return inverse.root(outputs[:, rows], coordinates)[:, :, coordinates.varying :]

        balance = replace(
            own, features=features, hessians=information, directions=directions, weights=weights
        )
        remainder = fitted.remainder and fitted.remainder.at(u, balance, folds, tuning)
        return cls(fitted, source, u, balance, remainder)

    def correct(self, f: Target, dual: Tensor) -> tuple[Tensor, Corrected]:
        """Correct the people's mean of `dual` (k, m) times f.

        Return its plug-in and remainder (2, k·q), and what the fitted units add.
        """
        fitted, people, size = self.correction, self.balance, len(self.source)
        coordinates, dual = fitted.held_out.coordinates, dual[:, self.source]
        theta = coordinates.theta(self.u)

        def value(theta: Tensor, rows: slice) -> Tensor:
            return (dual[:, None, rows] * f(theta, self.source[rows])).flatten(0, 1)

        def slopes(rows: slice) -> Tensor:
            own = gradient_along(f, theta[:, rows], self.source[rows], coordinates.axes)
            return (own[:, :, None] * dual[:, rows].T[:, None, :, None]).flatten(2)

        def direct(rows: slice) -> Tensor:
            first = value(theta[:, rows], rows)
            second = (
                self.remainder(partial(value, rows=rows), rows) if self.remainder else 0 * first
            )
            return torch.stack([first, second])

        def drift(k: int, reach: float) -> float:
            # Once balanced, Hα stands on the fitted units for the people's gradient.
            return reach + fitted.moved(alpha, lambda r: fitted.hessians(r) @ alpha(r), k, reach)[1]

        width = slopes(slice(0, 1)).numel()
        gradient = cached_rows(slopes, size, width, COSTLY_VALUES)
        mean = fitted.given_w.matching(people.features, people.weights, gradient)
        start = fitted.inverse_times(mean)
        alpha, imbalance = fitted.balanced(start, lambda r: 0 * mean(r), (people, gradient))
        means = join_chunks(direct, size, width) @ people.weights / people.weights.sum()
        return means, Corrected(fitted.terms(alpha), imbalance, drift)


@dataclass(frozen=True, kw_only=True)
class TransportedFit(DebiasedFit):
    """A fit with W whose units are other people, with the inputs `x` (d, m).

    Its `origin` is the fit on its own rows. The people are held fixed, and add no variance.
    """

    origin: DebiasedFit
    x: Tensor

    @cached_property
    def _visitors(self) -> list[Visitors]:
        assert self.working is not None
        given = self.x, self.sampling.weights
        pairs = zip(self.working.corrections, self.working.splits, strict=True)
        return [Visitors.of(correction, split.inverse, *given) for correction, split in pairs]

    def _debiased(
        self, f: Target, basis: Tensor | None, of_w: bool, emphasis: Tensor | None
    ) -> Statistic:
        assert self.working is not None
        dual = dual_basis(basis, self.sampling, emphasis)[1]
        dual = dual if emphasis is None else dual * emphasis
        means, corrected = zip(*(own.correct(f, dual) for own in self._visitors), strict=True)
        average = self.working.pooled(corrected, torch.stack(means))
        found = average.statistic
        guessed = found.variance - average.sampling - average.splitting
        lost = guessed > self.working.tuning.most_imbalance_share * found.variance
        return replace(found, lost=lost | ~found.sound)

    @cached_property
    def _recomputed(self) -> Statistic:
        return self.origin._recomputed


@own_threads()
def transported(fit: Fit, likelihood: Likelihood, w: Tensor, people: Sampling) -> Fit:
    """Return the `fit` as it averages over the units of `likelihood`, whose W is `w` (d, m)."""
    if not isinstance(fit, DebiasedFit):
        return replace(fit, likelihood=likelihood, sampling=people)
    values = replace(fit.values, theta=fit.theta_at(w))
    moved = replace(fit, likelihood=likelihood, sampling=people, values=values)
    return TransportedFit(**vars(moved), origin=fit, x=fit.predictor.scaling(w))
