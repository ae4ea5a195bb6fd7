"""Fixed effects, profiled out of a likelihood with one index: least squares and the Poisson."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.likelihood.factors import Factors, Segments
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import Indices
from smdml.likelihood.information import Information
from smdml.likelihood.likelihood import Batches, Likelihood
from smdml.numerics import for_batches, take_rows

_MOST_STEPS = 100
#: After a step in the effects as short as this, Newton's method needs no help.
_NEAR = 0.1


class Profiled(Protocol):
    """A family with its canonical link, in which one group's effect has a closed form."""

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """Return E[y], (n,)."""

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Return Var(y), (n,). Least squares needs none."""

    def effect(self, y: Tensor, eta: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the best addition to the index `eta` (n,), given each row's group `mean`."""


@dataclass
class _Last:
    """The latest solution, from which the next one starts."""

    theta: Tensor | None = None
    effects: Tensor | None = None
    #: The rows' information under which the regressors' `projection` (k, n) was taken.
    information: Tensor | None = None
    projection: Tensor | None = None
    factors: Factors | None = None
    #: In least squares, the demeaned indices, which are the same at every θ.
    indices: Indices | None = None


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

    @property
    def curvature(self) -> float | None:
        return self.plain.curvature

    def with_family(self, family: Family) -> AbsorbedLikelihood:
        return replace(self, plain=self.plain.with_family(family))

    def map(self, change: Callable[[Tensor], Tensor]) -> AbsorbedLikelihood:
        return type(self)(self.plain.map(change), change(self.codes), self.intercept)

    def around(self, theta: Tensor) -> IndexLikelihood:
        if theta.ndim > 1 or not self.family.quadratic:
            return self.with_effects(self.plain, theta)
        if self._last.indices is None:
            self._last.indices = self.with_effects(self.plain, torch.zeros_like(theta)).indices
        return replace(self.plain, indices=self._last.indices)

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
        factors, effects = self._factors(self.weights), self._solved(theta).effects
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
        score, curvature = self._derivatives(self.plain.indices(theta)[0] + effects)
        working = effects + score / curvature.clamp_min(1e-3 * curvature.mean())
        return self._factors(curvature).further_effects(working[None], x)[0]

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
        if self.family.quadratic:
            return self.around(theta).starting_equations(theta)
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
        start, far = None, True
        if last.theta is not None and theta.ndim == last.theta.ndim == 1:
            assert last.effects is not None and last.projection is not None
            change = self._slopes(theta - last.theta) @ last.projection
            start, far = last.effects - change, _longest(change) > _NEAR
        if not self.family.quadratic:
            effects, curvature = self._effects(self.plain.indices(theta)[0], start, far)
        elif start is None:
            residual = self.plain.y - self.plain.indices(theta)
            effects, curvature = self._factors(self.weights).project(residual)[0], self.weights
        else:
            effects, curvature = start, self.weights
        if not effects.sum().isfinite():  # a trial step that went too far
            return _Last(theta, effects, None, torch.zeros_like(self._regressors))
        if theta.ndim == 1 and not _alike(curvature, last.information):
            last.information, last.projection = curvature, self._projection(curvature)
        last.theta, last.effects = theta.clone(), effects
        return last

    def _factors(self, weights: Tensor) -> Factors:
        self._last.factors = self._last.factors or Factors(self.codes, self.weights)
        return replace(self._last.factors, weights=weights)

    def _projection(self, information: Tensor) -> Tensor:
        found = self._factors(information).project(self._regressors)
        if not self.intercept:
            return found
        return found - (self._regressors @ information / information.sum())[:, None]

    def _effects(self, eta: Tensor, start: Tensor | None, far: bool) -> tuple[Tensor, Tensor]:
        """Maximise over the effects by Newton's method; return them, and each row's information."""
        index = eta.clone() if start is None else eta + start
        for _ in range(_MOST_STEPS):
            # A closed form for one factor at a time is safe however far from the top.
            for codes in reversed(self.codes.unbind()) if far else ():
                index += _effect(self.plain, index, Segments.of(codes))
            score, curvature = self._derivatives(index)
            if not (total := curvature.sum()).isfinite():
                return index * torch.nan, curvature
            factors, enough = self._factors(curvature), 1e-16 * float(total)
            if not factors.energy(sums := factors.sums(score[:, None])) > 10 * enough:
                break
            step = factors.spread(factors.solve(sums, enough)[:, 0])
            far = (longest := _longest(step)) > _NEAR
            if longest > 1 and not self._value(index + step) >= self._value(index):
                step /= longest
            index += step
        return index - eta, curvature

    def _value(self, eta: Tensor) -> Tensor:
        return self.family.loglike(self.plain.y, eta[None]) @ self.weights

    def _derivatives(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's weighted score and information in the index, (n,), up to a factor."""
        family, y = cast(Profiled, self.family), self.plain.y
        score = (y[0] - family.mean(y, eta[None])).mul_(self.weights)
        if self.family.quadratic:
            return score, self.weights
        return score, family.variance(y, eta[None]) * self.weights

    @property
    def _regressors(self) -> Tensor:
        return self.plain.indices.blocks[0].values[0]

    def _slopes(self, theta: Tensor) -> Tensor:
        return theta[self.plain.indices.blocks[0].positions[0]]


def _longest(step: Tensor) -> float:
    return max(abs(float(end)) for end in step.aminmax())


def _alike(information: Tensor, before: Tensor | None) -> bool:
    """Return whether a projection under the one weights serves under the other."""
    return before is not None and (
        information is before or _longest(information / before - 1) < 1e-7
    )


def _effect(plain: IndexLikelihood, eta: Tensor, groups: Segments) -> Tensor:
    family, sizes = cast(Profiled, plain.family), groups.sums(plain.weights).clamp_min(1e-30)
    return family.effect(
        plain.y[0], eta, lambda values: groups.spread(groups.sums(values * plain.weights) / sizes)
    )
