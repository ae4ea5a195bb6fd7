"""The correction of any target: ψ = f(θ̂) + α′g, with α(W) = Λ(W)⁻¹ E[∂f/∂θ | W].

`Correction.of` runs, in order, the stages that all targets share. `Correction.of_target` runs those
of one target. docs/method.md gives the equation of each.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import torch
from torch import Tensor

from smdml.inference.balance import Balance, Matrices, Outside
from smdml.inference.damping import damping
from smdml.inference.features import balancing_features
from smdml.inference.inverse import InverseNetworks
from smdml.inference.nuisances import HeldOut
from smdml.inference.regression import Regression
from smdml.inference.remainder import Remainder
from smdml.inference.stages import StagedBalance
from smdml.likelihood.information import Information
from smdml.likelihood.quantity import Hinted, Table, Target, gradient_along
from smdml.numerics import COSTLY_VALUES, by_row, cached_rows, join_chunks, map_chunks
from smdml.tuning import Tuning

Drift = Callable[[int, float], float]
_NOISE_ROWS = 5000


@dataclass(frozen=True)
class Corrected:
    """One target, with k·q numbers, on one split.

    Attributes
    ----------
    terms
        (4, k·q, n): the target itself, α′g, the second-order remainder, and α′Hα, which is each
        unit's share in the information on the target, up to a factor.
    imbalance
        A root of the variance that imbalance adds.
    drift
        ``drift(k, reach)`` is how far estimate k would move if θ̂ were wrong by `reach` in that
        target's own direction. It is nil wherever the correction is valid.
    noise
        For a `curved` target, it returns a root of the variance of second order.
    """

    terms: Tensor
    imbalance: Tensor
    drift: Drift
    noise: Callable[[], Tensor] | None = None


@dataclass(frozen=True)
class Correction:
    """What one split needs to correct any target.

    Attributes
    ----------
    root
        L (b, r, r), with LL′ = Λ(W)⁻¹.
    hessians
        Each unit's expected information, (b, r, r).
    given_w
        The regression on the features of W.
    balances
        On the expected information and, where it differs, on the observed one.
    shares
        (n,): how much of each score damping has left.
    scores
        (n, 2, r): the damped scores, and their second-order remainder.
    """

    held_out: HeldOut
    root: Matrices
    hessians: Matrices
    given_w: Regression
    balances: list[Balance]
    remainder: Remainder | None
    shares: Tensor
    scores: Tensor
    tuning: Tuning

    @classmethod
    def of(cls, held_out: HeldOut, inverse: InverseNetworks, tuning: Tuning) -> Correction:
        """Run the stages that do not depend on the target."""
        units, coordinates, n = held_out.units, held_out.coordinates, len(held_out)
        tuning = tuning.for_shares(units.likelihood.sharing)
        outputs = held_out.partition.folds.out_of_fold(inverse.stack, units.x)
        root = cached_rows(
            lambda r: inverse.root(outputs[:, r], coordinates), n, coordinates.size**2
        )
        features = balancing_features(held_out, inverse.stack, outputs, tuning)

        given_w = Regression.on(features, units.sampling.weights, tuning.regression_penalty)
        penalty = _penalty(held_out, inverse.scale * outputs, tuning)
        balance = _balance(held_out, root, held_out.information, features, penalty, given_w)
        balances = [balance] if tuning.balance else []
        if tuning.observed_balance and not units.likelihood.canonical:
            # Out of fold, θ̂'s noise would pass for a wrong likelihood, so networks are averaged.
            observed = units.likelihood.observed_information(held_out.networks.predict(units.x))
            # On the constant alone, as a sandwich's bread is. These Hessians hold the outcome, so
            # further features would let an outlier lower its own weight.
            balances.append(_balance(held_out, root, observed, features[:, :1], 0.0))

        shares = (
            damping(held_out, balance, tuning) if tuning.damping else torch.ones_like(held_out.u[0])
        )
        scores = held_out.scores * shares[:, None]

        remainder, change = None, torch.zeros_like(scores)
        if tuning.second_order:
            remainder = Remainder.of(held_out, scores, balance, tuning)
            change = remainder(units.likelihood.score_obs, slice(None)).T @ coordinates.axes
        parts = held_out, root, balance.hessians, given_w, balances, remainder, shares
        return cls(*parts, torch.stack([scores, change], 1), tuning)

    def of_target(
        self, f: Target, dual: Tensor, ranks: Tensor | None, emphasis: Tensor | None = None
    ) -> Corrected:
        """Correct `dual` (k, n) times f, and times any `emphasis` (n,).

        Unless `dual` is a function of W, and `ranks` None, its mean given W is learnt from the
        features and from the `ranks` (·, n) of θ̂.
        """
        held_out, n = self.held_out, len(self.held_out)
        source, take = held_out.partition.source, held_out.partition.take
        weighted = take(dual if emphasis is None else dual * emphasis).T
        start, gradient = self._start(f, take(dual).T, ranks, emphasis)
        alpha, imbalance = self.balanced(start, gradient)

        def value(theta: Tensor, rows: slice) -> Tensor:
            return (weighted[rows].T[:, None] * f(theta, source(rows))).flatten(0, 1)

        def add_values(rows: slice) -> None:
            terms[0, :, rows] = value(held_out.theta[:, rows], rows)
            if self.remainder is not None:
                terms[2, :, rows] += self.remainder(partial(value, rows=rows), rows)

        terms, size = self.terms(alpha), held_out.coordinates.size
        # Values take less room than derivatives, so their chunks are longer.
        list(map_chunks(add_values, n, min(size * terms.shape[1], 4 * terms.shape[1] + size)))
        drift = partial(self._drift, f, weighted, gradient, alpha)
        if not (isinstance(f, Hinted) and f.curved and self.balances):
            return Corrected(terms, imbalance, drift)
        return Corrected(terms, imbalance, drift, partial(self._squared_noise, value))

    def alpha(self, f: Target, emphasis: Tensor | None) -> Matrices:
        """Return the α of the mean of f times any `emphasis` (n,)."""
        ones = torch.ones_like(self.shares)[:, None]
        return self.balanced(*self._start(f, ones, None, emphasis))[0]

    def inverse_times(self, mean: Matrices) -> Matrices:
        """Return Λ(W)⁻¹ times the `mean` given W of a gradient, which is a first α."""

        def alpha(rows: slice) -> Tensor:
            root = self.root(rows)[:, :, : self.held_out.coordinates.varying]
            return by_row(root, by_row(root.mT, mean(rows)))

        return alpha

    def balanced(
        self, start: Matrices, gradient: Matrices, outside: Outside = None
    ) -> tuple[Matrices, Tensor]:
        """Return α after each balance in turn, and a root of the variance of imbalance."""
        first, roots = start(slice(0, 1)), []
        alpha = cached_rows(start, len(self.held_out), first.numel())
        for balance in self.balances:
            if outside is not None:
                features = outside[0].features[:, : balance.features.shape[1]]
                outside = replace(outside[0], features=features), outside[1]
            alpha, root = balance(alpha, gradient, outside)
            roots.append(root)
        return alpha, roots[0] if roots else first.new_empty(first.shape[2], 0)

    def terms(self, alpha: Matrices) -> Tensor:
        """Return the terms of `Corrected` that α gives, with zeros for the target's own part."""

        def terms(rows: slice) -> Tensor:
            weights = alpha(rows)
            first, second = by_row(self.scores[rows], weights).permute(1, 2, 0)
            information = torch.zeros_like(first)
            if self.held_out.units.sampling.clusters is not None:
                information = (weights * by_row(self.hessians(rows), weights)).sum(1).T
            return torch.stack([torch.zeros_like(first), first, second, information])

        return join_chunks(terms, len(self.held_out), alpha(slice(0, 1)).numel())

    def moved(self, alpha: Matrices, pull: Matrices, k: int, reach: float) -> tuple[Tensor, float]:
        """Move θ̂ along α until target k, whose gradient is `pull`, has moved by `reach`.

        Return that θ (p, n), and the change in the mean of α′g.
        """
        held_out, width = self.held_out, alpha(slice(0, 1)).numel()
        coordinates, units = held_out.coordinates, held_out.units
        own, slope = join_chunks(
            lambda r: torch.stack([alpha(r)[..., k].T, pull(r)[..., k].T]), len(held_out), width
        )
        size = reach / float(units.sampling.mean((own * slope).sum(0)).abs().clamp_min(1e-300))
        theta = coordinates.theta(held_out.u + size * own)
        change = coordinates.axes.T @ units.likelihood.score_obs(theta) - held_out.scores.T
        return theta, float(units.sampling.mean(self.shares * (own * change).sum(0)))

    def _start(
        self, f: Target, dual: Tensor, ranks: Tensor | None, emphasis: Tensor | None
    ) -> tuple[Matrices, Matrices]:
        """Return a first α, and the gradient, of f times each column of `dual` (n, k)."""
        hinted, take = (
            f if isinstance(f, Hinted) else Hinted(f),
            self.held_out.partition.take,
        )
        own, usual = self._gradient(hinted.target), self.held_out.units.likelihood.emphasis
        own = own if emphasis is None else _times(own, take(emphasis)[:, None])
        # Counting people in place of their rows asks for overlap everywhere, as a plain mean does.
        if emphasis is None or (usual is not None and emphasis.equal(usual)):
            start = self._first_alpha(own, dual, ranks, hinted.follows)
        else:
            start = self._local_alpha(own, dual, ranks)
        if hinted.times is None:
            return start, _times(own, dual)
        within = partial(_within, times=take(hinted.times).T, groups=dual.shape[1])
        return within(start), within(_times(own, dual))

    def _gradient(self, f: Target) -> Matrices:
        """Return ∂f/∂u, (b, r, q)."""
        held_out = self.held_out
        source, coordinates = held_out.partition.source, held_out.coordinates
        width = len(f(held_out.theta[:, :1], source(slice(0, 1)))) * coordinates.size

        def whitened(rows: slice) -> Tensor:
            return gradient_along(f, held_out.theta[:, rows], source(rows), coordinates.axes)

        return cached_rows(whitened, len(held_out), width, COSTLY_VALUES)

    def _first_alpha(
        self, gradient: Matrices, dual: Tensor, ranks: Tensor | None, follows: Tensor | None
    ) -> Matrices:
        """Return Λ(W)⁻¹ times the mean given W of the `gradient` times each column of `dual`."""
        # Smoothed even where it is a function of θ̂ alone: it would carry θ̂'s noise into α.
        smooth = (self.given_w if follows is None else self._given_also(follows))(gradient)
        parts = [_times(smooth, dual if ranks is None else self._follows_theta(dual, ranks))]
        if ranks is not None:
            parts.append(self.given_w(_times(gradient, dual)))
        return self.inverse_times(lambda rows: reduce(add, (part(rows) for part in parts)))

    def _local_alpha(self, gradient: Matrices, dual: Tensor, ranks: Tensor | None) -> Matrices:
        """Return a first α for a `gradient` that is nil where the information is.

        Λ(W)⁻¹ is huge there, and would blow up every error in the gradient's mean. So α starts
        from zero, and balance alone finds it. A group's starts from its share of that of all rows.
        """

        def zero(rows: slice) -> Tensor:
            return torch.zeros_like(gradient(rows))

        if not self.balances:
            return self._first_alpha(gradient, dual, ranks, None)
        if (dual == dual[0]).all():
            return _times(zero, dual)
        if ranks is not None:
            dual = self._given_also(ranks)(dual.__getitem__)(slice(None))
        return _times(self.balances[0](zero, gradient)[0], dual)

    def _given_also(self, further: Tensor) -> Regression:
        """Return the regression on the features and on `further` functions of W, (·, n)."""
        plain, further = self.given_w, self.held_out.partition.take(further).T.float()
        return Regression.on(torch.cat([plain.features, further], 1), plain.weights, plain.penalty)

    def _follows_theta(self, dual: Tensor, ranks: Tensor) -> Tensor:
        """Return what the `ranks` of θ̂ add to the mean of `dual` (n, k) given the features.

        Groups may be cut from θ̂. The features alone would match them with help from other folds'
        networks, which have seen the row.
        """
        both = self._given_also(ranks)
        fits, width = (both(dual.__getitem__), self.given_w(dual.__getitem__)), len(both.factor)
        return join_chunks(lambda rows: fits[0](rows) - fits[1](rows), len(dual), width, 0)

    def _squared_noise(self, value: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """Return a root of the variance that the square of θ̂'s error gives the mean of `value`.

        The remainder removes only the error that its stiff step can see. So the noise is that of a
        step with the balance's own ridge, which is how much error the data cannot rule out.
        """
        held_out, some = self.held_out, slice(None, None, 1 + len(self.held_out) // _NOISE_ROWS)
        mean, tuning = held_out.units.sampling[some].mean, replace(self.tuning, stiffness=1.0)
        loose = Remainder.of(held_out, self.scores[:, 0], self.balances[0], tuning)
        given = some, self.balances[0], held_out.partition.folds, tuning
        return loose.noise_root(lambda theta: mean(value(theta, some)), *given)

    def _drift(
        self, f: Target, dual: Tensor, gradient: Matrices, alpha: Matrices, k: int, reach: float
    ) -> float:
        """Return the change in ψ's mean for number k of `dual` (n, ·) times f, as θ̂ is `moved`."""
        held_out, source = self.held_out, self.held_out.partition.source
        theta, change = self.moved(alpha, gradient, k, reach)
        parts = f.parts if isinstance(f, Table) else [f]
        size = len(parts[0](theta[:, :1], source(slice(0, 1))))
        group, place = divmod(k, size * len(parts))

        def direct(rows: slice) -> Tensor:
            after, before = (
                parts[place // size](own[:, rows], source(rows))[place % size]
                for own in (theta, held_out.theta)
            )
            return dual[rows, group] * (after - before)

        values = join_chunks(direct, len(held_out), len(theta))
        return change + float(held_out.units.sampling.mean(values))

    def overlap(self, combinations: Tensor | None = None) -> Tensor:
        """Return the information at Wᵢ, as a share of its average.

        It is that on each parameter, (p, n), or on each of their linear `combinations` (q, p).
        """
        varying = self.held_out.coordinates.varying
        axes = self.held_out.coordinates.axes[:, :varying]
        axes = axes if combinations is None else combinations @ axes

        def share(rows: slice) -> Tensor:
            variances = (axes @ self.root(rows)[:, :varying, :varying]).square().sum(2)
            return (axes.square().sum(1) / variances).nan_to_num(1.0).T

        return join_chunks(share, len(self.held_out), axes.numel())


def _times(matrices: Matrices, dual: Tensor) -> Matrices:
    """Return `matrices` (b, r, q) times each column of `dual` (n, k) in turn, (b, r, k·q)."""
    if dual.shape[1] == 1 and (dual == 1).all():
        return matrices
    return lambda rows: (matrices(rows)[:, :, None] * dual[rows, None, :, None]).flatten(2)


def _within(matrices: Matrices, times: Tensor, groups: int) -> Matrices:
    """Return `matrices` (b, r, k·q) of k `groups`, times each column of `times` (n, t) in each."""

    def product(rows: slice) -> Tensor:
        by_group = matrices(rows).unflatten(2, (groups, 1, -1))
        return (by_group * times[rows, None, None, :, None]).flatten(2)

    return product


def _penalty(held_out: HeldOut, entries: Tensor, tuning: Tuning) -> float:
    """Return the ridge of the balance, given the `entries` (o, n) of Λ's root.

    Balance costs variance, and the bias that it removes is a product of errors in θ and Λ. So it
    is worth more where both vary with W, and less where the scores are noisy. Noisy scores also
    lower the floor on that variation, since in clusters balance would fit their chance correlation
    with the Hessians.
    """
    variation = float((held_out.u.var(1).sum() * entries.var(1).sum()).sqrt())
    least, most = tuning.variation_limits
    noise = held_out.units.sampling.dispersion(held_out.scores.T, held_out.units.x)
    return noise / min(variation + least / noise, most)


def _balance(
    held_out: HeldOut,
    root: Matrices,
    information: Information,
    features: Tensor,
    penalty: float,
    given_w: Regression | None = None,
) -> Balance:
    axes, varying = held_out.coordinates.axes, held_out.coordinates.varying
    matrices = partial(information.jacobian, axes=axes)
    hessians = cached_rows(matrices, len(features), axes.numel(), COSTLY_VALUES)

    def directions(rows: slice) -> Tensor:
        if varying == axes.shape[1]:
            return axes.new_empty(len(features[rows]), varying, 0)
        return root(rows)[:, :, varying:]

    weights = held_out.partition.weights
    parts = features, hessians, directions, weights, varying, penalty, held_out.absorbed
    if len(stages := information.members(axes)) == 1:
        return Balance(*parts)
    return StagedBalance(*parts, stages=stages, root=root, given_w=given_w)
