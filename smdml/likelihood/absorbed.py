"""Fixed effects, profiled out of a likelihood with one index: least squares and the Poisson."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.likelihood.derivatives import index_derivatives
from smdml.likelihood.factors import Factors, Segments
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import Indices
from smdml.likelihood.information import Information
from smdml.likelihood.likelihood import Batches, Likelihood
from smdml.numerics import for_batches, join_chunks, take_rows

_MOST_STEPS = 100


class Profiled(Protocol):
    """A family in which one group's effect has a closed form."""

    def effect(self, y: Tensor, eta: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the best addition to the index `eta` (n,), given each row's group `mean`."""


@dataclass
class _Last:
    """The latest solution, from which the next one starts."""

    theta: Tensor | None = None
    effects: Tensor | None = None
    #: The shares of the information under which the regressors' `projection` (k, n) was taken.
    shares: Tensor | None = None
    projection: Tensor | None = None


@dataclass(frozen=True)
class AbsorbedLikelihood(Likelihood):
    """The `plain` likelihood with the best effect for each level of the factors in `codes` (F, n).

    The first factor has the most levels. If the first parameter is an `intercept`, as it is with W,
    the effects are taken to average zero.
    """

    plain: IndexLikelihood
    codes: Tensor
    intercept: bool
    _last: _Last = field(default_factory=_Last, compare=False)
    estimates_effects = True

    @property
    def weights(self) -> Tensor:  # type: ignore[override]
        return self.plain.weights

    @property
    def family(self) -> Family:  # type: ignore[override]
        return self.plain.family

    @property
    def groups(self) -> Tensor:
        return self.codes[0]

    @property
    def absorbed(self) -> Tensor:
        return self.codes

    def with_family(self, family: Family) -> AbsorbedLikelihood:
        return replace(self, plain=self.plain.with_family(family))

    def map(self, change: Callable[[Tensor], Tensor]) -> AbsorbedLikelihood:
        return type(self)(self.plain.map(change), change(self.codes), self.intercept)

    def around(self, theta: Tensor) -> IndexLikelihood:
        return self.with_effects(self.plain, theta)

    def with_effects(self, other: Likelihood, theta: Tensor) -> IndexLikelihood:
        """At one θ (p,) the effects move with it, to first order: the regressors are demeaned."""
        other, last = cast(IndexLikelihood, other), self._solved(theta)
        assert last.effects is not None
        if theta.ndim > 1:
            return replace(other, indices=other.indices.plus(last.effects))
        assert last.projection is not None
        shift = last.effects + self._slopes(theta) @ last.projection
        return replace(other, indices=other.indices.plus(shift, -last.projection))

    def effects_at(self, theta: Tensor, rows: Tensor) -> Tensor:
        """Return the sum of the effects of the levels that `rows` (F, m) have in each factor."""
        factors, effects = Factors(self.codes, self.weights), self._solved(theta).effects
        assert effects is not None
        by_level = factors.solve(factors.sums((effects * self.weights)[:, None]))
        return factors.of_levels(by_level, rows)[:, 0]

    def batches(self, theta: Tensor, x: Tensor) -> Batches:
        """Take the first factor out of each run of rows, and hold the others' effects fixed."""
        plain = self.plain
        if len(self.codes) > 1:
            plain = replace(plain, indices=plain.indices.plus(self.further_effects(theta, x)))
        single, groups = plain.map(for_batches), self.groups

        def loglike(theta: Tensor, rows: Tensor) -> Tensor:
            return self.within(single[rows], theta, Segments.runs(take_rows(groups, rows)))

        return loglike

    def further_effects(self, theta: Tensor, x: Tensor) -> Tensor:
        """Return the effects (n,) of the factors after the first, net of the inputs `x` (d, n)."""
        effects = cast(Tensor, self._solved(theta).effects)
        _, score, curvature = self._derivatives(self.plain.indices(theta)[0] + effects)
        working = effects + score / curvature.clamp_min(1e-3 * curvature.mean())
        return Factors(self.codes, curvature).further_effects(working[None], x)[0]

    def within(self, plain: IndexLikelihood, theta: Tensor, groups: Segments) -> Tensor:
        """Return each row's log-likelihood, with an effect taken out of each of the `groups`."""
        eta = plain.indices(theta)
        return plain.family.loglike(plain.y, eta + _effect(plain, eta[0].detach(), groups))

    def loglikeobs(self, theta: Tensor) -> Tensor:
        return self.around(theta).loglikeobs(theta)

    def score_obs(self, theta: Tensor) -> Tensor:
        return self.around(theta).score_obs(theta)

    def score_and_curvature(self, theta: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        return self.around(theta).score_and_curvature(theta, direction)

    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        return self.around(theta).totals(theta)

    def expected_information(self, theta: Tensor) -> Information:
        return self.around(theta).expected_information(theta)

    def observed_information(self, theta: Tensor) -> Information:
        return self.around(theta).observed_information(theta)

    def starting_equations(self, theta: Tensor) -> tuple[Tensor, ...]:
        return torch.zeros_like(theta), torch.eye(len(theta), dtype=theta.dtype)

    def draw(self, theta: Tensor, rng: np.random.Generator) -> AbsorbedLikelihood:
        plain = replace(self.plain, y=self.around(theta).draw(theta, rng).y)
        return type(self)(plain, self.codes, self.intercept)

    def outcome(self, method: str, theta: Tensor, shift: Indices | None = None) -> Tensor:
        return self.around(theta).outcome(method, theta, shift)

    def shift_to(self, other: AbsorbedLikelihood) -> Indices:
        return self.plain.shift_to(other.plain)

    def profiled(self, theta: Tensor) -> AbsorbedLikelihood:
        if self.family.profile is None or not len(self):
            return self
        return self.with_family(self.around(theta).profiled(theta).family)

    def _solved(self, theta: Tensor) -> _Last:
        """Return the effects at `theta` and, if that is one vector, the regressors' projection."""
        last, theta = self._last, theta.detach()
        if last.theta is not None and last.theta.equal(theta):
            return last
        start = None
        if last.theta is not None and theta.ndim == last.theta.ndim == 1:
            assert last.effects is not None and last.projection is not None
            start = last.effects - self._slopes(theta - last.theta) @ last.projection
        if self.family.quadratic:
            if start is None:
                residual = self.plain.y - self.plain.indices(theta)
                start = Factors(self.codes, self.weights).project(residual)[0]
            effects, curvature = start, self.weights
        else:
            effects, curvature = self._effects(self.plain.indices(theta)[0], start)
        if not effects.isfinite().all():  # a trial step that went too far
            return _Last(theta, effects, None, torch.zeros_like(self._regressors))
        shares = curvature / curvature.sum()
        if theta.ndim == 1 and (last.shares is None or not shares.allclose(last.shares, 1e-9, 0)):
            last.shares, last.projection = shares, self._projection(shares)
        last.theta, last.effects = theta.clone(), effects
        return last

    def _projection(self, shares: Tensor) -> Tensor:
        found = Factors(self.codes, shares).project(self._regressors)
        return found - (self._regressors @ shares)[:, None] if self.intercept else found

    def _effects(self, eta: Tensor, start: Tensor | None) -> tuple[Tensor, Tensor]:
        """Maximise over the effects by Newton's method; return them, and each row's information."""
        effects = torch.zeros_like(eta) if start is None else start
        for _ in range(_MOST_STEPS):
            # A closed form for one factor at a time is cheap, and safe however far from the top.
            for codes in self.codes.flip(0):
                effects = effects + _effect(self.plain, eta + effects, Segments.of(codes))
            value, score, curvature = self._derivatives(eta + effects)
            factors, enough = Factors(self.codes, curvature), 1e-15 * abs(float(value))
            sums = factors.sums(score[:, None])
            if not value.isfinite() or not factors.energy(sums) > 10 * enough:
                return effects + 0 * value, curvature
            step = factors.spread(factors.solve(sums, enough)[:, 0])
            if (longest := step.abs().max()) > 1:
                moved = self.family.loglike(self.plain.y, (eta + effects + step)[None])
                step = step if moved @ self.weights >= value else step / longest
            effects = effects + step
        return effects, curvature

    def _derivatives(self, eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return Σ wℓ, and each row's weighted score and information in the index, (n,)."""
        plain = self.plain

        def parts(rows: slice) -> Tensor:
            y, weights = plain.y[:, rows], plain.weights[rows]
            value, g, h = index_derivatives(plain.family, y, eta[None, rows], weights)
            return torch.stack([(value / len(weights)).expand(len(weights)), g[0], -h[0, 0]])

        value, score, curvature = join_chunks(parts, len(eta), 4)
        return value.sum(), score, curvature

    @property
    def _regressors(self) -> Tensor:
        return self.plain.indices.blocks[0].values[0]

    def _slopes(self, theta: Tensor) -> Tensor:
        return theta[self.plain.indices.blocks[0].positions[0]]


def _effect(plain: IndexLikelihood, eta: Tensor, groups: Segments) -> Tensor:
    family = cast(Profiled, plain.family)
    return family.effect(plain.y[0], eta, lambda values: groups.means(values, plain.weights))
