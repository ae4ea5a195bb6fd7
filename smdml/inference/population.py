"""Averages over other people than those who were fitted.

The plug-in is averaged over those people, and the scores of the fitted rows correct it:

    μ̂ = meanⱼ f(θ̂(Wⱼ), Tⱼ) + meanᵢ α(Wᵢ)′gᵢ,   with meanᵢ Hᵢα(Wᵢ)φ(Wᵢ)′ ≈ meanⱼ Gⱼφ(Wⱼ)′.

So α holds the ratio of the two densities of W, which is never estimated by itself.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor

from smdml.inference.balance import Balance, Matrices
from smdml.inference.correction import Correction, Drift
from smdml.inference.crossfitting import Average, CrossFit
from smdml.inference.debiased import DebiasedFit
from smdml.inference.features import balancing_features
from smdml.inference.fit import Fit, dual_basis
from smdml.inference.inverse import InverseNetworks
from smdml.inference.remainder import Remainder
from smdml.inference.sampling import Sampling
from smdml.inference.statistic import Statistic
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.quantity import Target, target_gradient
from smdml.network.folds import Folds
from smdml.numerics import COSTLY_VALUES, cached_rows, join_chunks, mean_of, own_threads
from smdml.tuning import Tuning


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
        cls,
        fitted: Correction,
        inverse: InverseNetworks,
        x: Tensor,
        weights: Tensor,
        tuning: Tuning,
    ) -> Visitors:
        """Evaluate the split's networks and features at the people's inputs `x` (d, m)."""
        held_out, people, own = fitted.held_out, len(weights), fitted.balances[0]
        count, coordinates = held_out.partition.folds.count, held_out.coordinates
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

    def correct(self, f: Target, dual: Tensor) -> tuple[Tensor, Tensor, Tensor, Drift]:
        """Correct the people's mean of `dual` (k, m) times f.

        Return its plug-in and remainder (2, k·q); α′g, its remainder and α′Hα on the fitted units
        (3, k·q, n); a root of the variance of imbalance; and the drift, as in `Corrected`.
        """
        fitted, coordinates = self.correction, self.correction.held_out.coordinates
        theta, dual, size = coordinates.theta(self.u), dual[:, self.source], len(self.source)

        def value(theta: Tensor, rows: slice) -> Tensor:
            return (dual[:, None, rows] * f(theta, self.source[rows])).flatten(0, 1)

        def gradient(rows: slice) -> Tensor:
            own = coordinates.axes.T @ target_gradient(f, theta[:, rows], self.source[rows])[1]
            return (dual[:, None, None, rows] * own).flatten(0, 1).permute(2, 1, 0)

        def direct(rows: slice) -> Tensor:
            first = value(theta[:, rows], rows)
            second = (
                self.remainder(partial(value, rows=rows), rows) if self.remainder else 0 * first
            )
            return torch.stack([first, second])

        def terms(rows: slice) -> Tensor:
            weights = alpha(rows)
            information = (weights * (fitted.hessians(rows) @ weights)).sum(1, keepdim=True)
            return torch.cat([fitted.scores[rows] @ weights, information], 1).permute(1, 2, 0)

        width = gradient(slice(0, 1)).numel()
        alpha, imbalance = self._alpha(cached_rows(gradient, size, width, COSTLY_VALUES))
        shares = self.balance.weights / self.balance.weights.sum()
        found = join_chunks(terms, len(fitted.held_out), width)
        drift = partial(self._drift, alpha, found[2])
        return join_chunks(direct, size, width) @ shares, found, imbalance, drift

    def _alpha(self, gradient: Matrices) -> tuple[Matrices, Tensor]:
        """Return α on the fitted units, given the people's `gradient`, and a root of imbalance."""
        fitted, people = self.correction, self.balance
        smooth = fitted.given_w.matching(people.features, people.weights, gradient)

        def first(rows: slice) -> Tensor:
            root = fitted.root(rows)[:, :, : people.varying]
            return root @ (root.mT @ smooth(rows))

        alpha, roots = cached_rows(first, len(fitted.held_out), first(slice(0, 1)).numel()), []
        for balance in fitted.balances:
            same = replace(people, features=people.features[:, : balance.features.shape[1]])
            alpha, root = balance(alpha, lambda r: 0 * smooth(r), (same, gradient))
            roots.append(root)
        return alpha, roots[0]

    def _drift(self, alpha: Matrices, information: Tensor, k: int, reach: float) -> float:
        """Move θ̂ along α by what moves target k by `reach`; return the change in the estimate."""
        held_out = self.correction.held_out
        coordinates, units = held_out.coordinates, held_out.units
        own = join_chunks(lambda r: alpha(r)[..., k].T, len(held_out), alpha(slice(0, 1)).numel())
        size = reach / float(units.sampling.mean(information[k]).clamp_min(1e-300))
        scores = units.likelihood.score_obs(coordinates.theta(held_out.u + size * own))
        change = (own * (coordinates.axes.T @ scores - held_out.scores.T)).sum(0)
        return reach + float(units.sampling.mean(self.correction.shares * change))


@dataclass(frozen=True)
class Transport:
    """The `fitted` splits, averaging over other `people`, whose inputs are `x` (d, m)."""

    fitted: CrossFit
    x: Tensor
    people: Sampling

    @cached_property
    def visitors(self) -> list[Visitors]:
        given = self.x, self.people.weights, self.fitted.tuning
        pairs = zip(self.fitted.corrections, self.fitted.splits, strict=True)
        return [Visitors.of(correction, split.inverse, *given) for correction, split in pairs]

    def average(
        self,
        f: Target,
        basis: Tensor | None = None,
        of_w: bool = True,
        emphasis: Tensor | None = None,
    ) -> Average:
        """Return what `CrossFit.average` does. The people are held fixed, and add no variance."""
        fitted, dual = self.fitted, dual_basis(basis, self.people, emphasis)[1]
        dual, sampling = dual if emphasis is None else dual * emphasis, fitted.units.sampling
        direct, terms, imbalances, drifts = zip(
            *(own.correct(f, dual) for own in self.visitors), strict=True
        )
        partitions = (split.partition for split in fitted.splits)
        by_row = [torch.stack([*map(p.collect, t)]) for p, t in zip(partitions, terms, strict=True)]
        estimates = torch.stack(direct).sum(1) + sampling.mean(torch.stack(by_row)[:, :2]).sum(1)
        correction, _, information = mean_of(by_row)
        influence = correction
        if sampling.jackknife and fitted.tuning.leverage:
            influence = sampling.left_out(correction, information, fitted.tuning.most_leverage)
        influence = influence - sampling.mean(influence)[:, None]
        roots = [root / math.sqrt(len(direct)) for root in imbalances]
        found = fitted.pooled(
            estimates.T, mean_of(direct)[0], influence, correction, roots, list(drifts)
        )
        guessed = torch.cat(roots, 1).square().sum(1)
        lost = guessed > fitted.tuning.most_imbalance_share * found.statistic.variance
        return replace(
            found, statistic=replace(found.statistic, lost=lost | ~found.statistic.sound)
        )


@dataclass(frozen=True, kw_only=True)
class TransportedFit(DebiasedFit):
    """A fit with W whose units are other people. Its `origin` is the fit on its own rows."""

    origin: DebiasedFit

    @cached_property
    def _recomputed(self) -> Statistic:
        return self.origin._recomputed


@own_threads()
def transported(fit: Fit, likelihood: Likelihood, w: Tensor, people: Sampling) -> Fit:
    """Return the `fit` as it averages over the units of `likelihood`, whose W is `w` (d, m)."""
    moved = replace(fit, likelihood=likelihood, sampling=people)
    if not isinstance(moved, DebiasedFit) or not isinstance(fit, DebiasedFit):
        return moved
    assert fit.working is not None
    working = cast(CrossFit, Transport(fit.working, fit.predictor.scaling(w), people))
    moved = replace(moved, values=replace(fit.values, theta=fit.theta_at(w)), working=working)
    return TransportedFit(**vars(moved), origin=fit)
