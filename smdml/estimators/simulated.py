"""Maximum simulated likelihood, with as many draws as the estimates need."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import count
from typing import cast

import numpy as np
import torch
from torch import Tensor

from smdml.estimators.base import Specification
from smdml.estimators.classical import Newton
from smdml.estimators.review import binding_bounds, review
from smdml.estimators.spreads import Guide, without_idle_correlations
from smdml.families.tastes import LEAST_EIGENVALUE, MixedChoice, Tastes
from smdml.findings import Finding
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.mixed import MixedLikelihood
from smdml.likelihood.newton import Array, Mask, Optimum, bounded_ascent
from smdml.likelihood.secant import Ascent, climb
from smdml.numerics import inverse_root, own_threads
from smdml.tuning import Simulation

#: Squared distances to the top, in standard errors: where the first steps end, where the later
#: ones do, and from where one step on the true Hessian is the last.
_ROUGH, _FINE, _LAST = 0.5, 2e-3, 0.02
#: The sites are fitted again after so many of the first steps.
_STEPS_A_SITE = 5
#: If so many turns do not reach the top, the scores are a poor guide, and a Hessian is taken.
_CHEAP_TURNS = 2
_ATTEMPTS = 4
#: Only within this squared distance of zero is a spread tried there.
_SUSPECT = 4.0


@dataclass(frozen=True, kw_only=True)
class Simulated(Newton):
    """Maximum likelihood, where each person's likelihood is an integral over tastes."""

    label = "Simulated ML"

    @own_threads()
    def maximum(self, specification: Specification) -> tuple[Specification, Optimum, list[Finding]]:
        likelihood = cast(MixedLikelihood, specification.likelihood)
        tastes, guide = likelihood.tastes, Guide(specification, likelihood)
        limits = without_idle_correlations(tastes, specification.constraints)
        start = guide.start() if self.start is None else self.start
        optimum, family, error = _search(guide, limits, start, self.maxiter)
        limits, optimum, findings = _held(specification, limits, optimum)
        if optimum.iterations < self.maxiter and not error > Simulation.tolerable:
            guide.check_sizes(optimum.theta[tastes.spreads])
            guide.check_errors(optimum, ~limits.fixed & ~optimum.at_bound)
        likelihood = replace(likelihood, family=family)
        specification = replace(specification, likelihood=likelihood, constraints=limits)
        optimum, _, more = review(optimum, specification)
        if error > Simulation.tolerable:
            more.append(_too_few_draws(family, error))
        return specification, optimum, findings + more


def _too_few_draws(family: MixedChoice, error: float) -> Finding:
    remedy = "Leave out n_draws=." if family.settled else "Make fewer tastes random."
    if family.rough:
        remedy = (
            "The tastes spread so widely that many choices are certain, and more draws help only "
            "slowly. Give a larger n_draws=, or make a lognormal taste normal or not random."
        )
    text = f"With {family.draws} draws the simulation error is {error:.2f} standard errors."
    return Finding("simulation", f"{text} {remedy}")


def _search(
    guide: Guide, limits: Constraints, start: Array, maxiter: int
) -> tuple[Optimum, MixedChoice, float]:
    """Return the maximum, the family with its draws, and the error left in standard errors."""
    likelihood, unit = guide.likelihood, guide.specification.sampling.unit
    likelihood = replace(likelihood, weights=likelihood.weights / unit, dtype=torch.float32)
    chart = _Chart.of(likelihood.tastes, limits)
    working = replace(likelihood, family=replace(likelihood.family, tastes=chart.tastes))
    ascent = Ascent(chart.point(start.clip(limits.low, limits.high)))
    working, ascent = _first_steps(working, chart.limits, ascent, maxiter)
    for attempt in range(1, _ATTEMPTS + 1):
        working, ascent, error = _add_draws(working, chart.limits, ascent, maxiter, guide)
        ascent, zero = _vanishing(working, chart, ascent, maxiter)
        theta, edge = chart.reported(ascent.theta, zero)
        final = replace(likelihood.with_draws(working.family.draws), sites=working.sites)
        final, hessian = _curvature(final, theta, ~limits.fixed & ~edge)
        optimum, onward = _finish(final, limits, replace(ascent, theta=theta), hessian, edge)
        # A spread's slope is zero at zero, so only its curvature says whether that is a peak.
        spreads = likelihood.tastes.spreads
        rising = ((optimum.hessian.diagonal() > 0) & ~limits.fixed)[spreads]
        peak = optimum.converged and (attempt > 1 or not rising.any())
        hopeless = final.family.rough and error > Simulation.tolerable
        if peak or hopeless or ascent.steps >= maxiter or attempt == _ATTEMPTS:
            break
        onward[spreads] = np.where(rising, guide.first_spreads, onward[spreads])
        ascent = _curved(working, Ascent(chart.point(onward), steps=ascent.steps))
    scaled = replace(optimum, llf=unit * optimum.llf, hessian=unit * optimum.hessian)
    return scaled, final.family, error


def _first_steps(
    likelihood: MixedLikelihood, limits: Constraints, ascent: Ascent, maxiter: int
) -> tuple[MixedLikelihood, Ascent]:
    """Come near the top on few draws, moving the sites along."""
    rough = likelihood.with_draws(Simulation.few_draws(len(likelihood.tastes.random)))
    for turn in count():
        before, rough = ascent.steps, rough.around(torch.from_numpy(ascent.theta))
        start = (
            _curved(rough, ascent) if turn >= _CHEAP_TURNS else replace(ascent, information=None)
        )
        ascent = climb(rough.slopes, limits, start, _ROUGH, min(before + _STEPS_A_SITE, maxiter))
        stuck = ascent.steps == before and turn >= _CHEAP_TURNS
        if ascent.converged or stuck or ascent.steps >= maxiter // 2:
            break
    return replace(likelihood, sites=rough.sites), ascent


def _curved(likelihood: MixedLikelihood, ascent: Ascent) -> Ascent:
    """Give the ascent the true curvature, taken by its size where it is not a peak's."""
    root = inverse_root(-likelihood.hessian(torch.from_numpy(ascent.theta)).nan_to_num(0, 0, 0))
    lower = root.inverse()
    return replace(ascent, information=(lower.T @ lower).numpy())


def _add_draws(
    likelihood: MixedLikelihood, limits: Constraints, ascent: Ascent, maxiter: int, guide: Guide
) -> tuple[MixedLikelihood, Ascent, float]:
    """Climb on ever more draws until the top stays put; also return the error that is left."""
    draws, growth, settled = likelihood.family.draws, Simulation.growth, likelihood.family.settled
    likelihood = likelihood.around(torch.from_numpy(ascent.theta))
    coarse = likelihood.with_draws(max(draws // growth, 2))
    ascent = climb(coarse.slopes, limits, ascent, _FINE, maxiter)
    while True:
        before, likelihood = ascent, likelihood.around(torch.from_numpy(ascent.theta))
        ascent = climb(likelihood.slopes, limits, ascent, _FINE, maxiter)
        if settled:
            finer = likelihood.with_draws(growth * draws)
            there = climb(finer.slopes, limits, ascent, _FINE, ascent.steps + 3).theta
            return likelihood, ascent, _distance(ascent, there, limits)
        factor = likelihood.tastes.factor(torch.from_numpy(ascent.theta)[None])[0]
        guide.check_sizes(factor.norm(dim=1).numpy())
        steps, many = Simulation.wandering
        if ascent.steps - before.steps > steps and draws >= many:
            # The curvature that was learnt is that of the bumps.
            outer = likelihood.slopes(torch.from_numpy(ascent.theta))[2].numpy()
            ascent = replace(ascent, information=outer)
            return likelihood, ascent, _distance(ascent, before.theta, limits)
        moved = _distance(ascent, before.theta, limits)
        if moved < Simulation.enough or not ascent.converged or draws >= Simulation.most_draws:
            return likelihood, ascent, moved / growth**0.5
        likelihood = likelihood.with_draws(draws := min(growth * draws, Simulation.most_draws))


def _distance(ascent: Ascent, other: Array, limits: Constraints) -> float:
    """Return the most standard errors by which a parameter differs at the `other` point."""
    assert ascent.information is not None
    free = ~limits.fixed
    errors = inverse_root(torch.from_numpy(ascent.information[free][:, free])).norm(dim=1)
    return float((np.abs(ascent.theta - other)[free] / errors.numpy()).max(initial=0))


def _vanishing(
    likelihood: MixedLikelihood, chart: _Chart, ascent: Ascent, maxiter: int
) -> tuple[Ascent, Mask]:
    """Set to zero the spreads that may as well be, mark them, and climb on without them."""
    zero = np.zeros(len(ascent.theta), bool)
    for together in chart.vanishing():
        assert ascent.information is not None
        near = ascent.theta**2 * ascent.information.diagonal() < _SUSPECT
        if not near[together].all():
            continue
        without = np.where(together, 0, ascent.theta)
        if likelihood.value(torch.from_numpy(without)) > ascent.value - Simulation.negligible:
            zero |= together
            held = chart.limits.holding(zero, np.zeros(len(zero)))
            ascent = climb(likelihood.slopes, held, ascent, _FINE, maxiter)
    return ascent, zero


def _curvature(
    likelihood: MixedLikelihood, theta: Array, free: Mask
) -> tuple[MixedLikelihood, Array]:
    """Return the Hessian, and the likelihood, marked as rough if other draws give another one."""
    point, tastes = torch.from_numpy(theta), likelihood.tastes
    hessian = likelihood.hessian(point)
    if not (any(tastes.signs) or tastes.price in tastes.random) or not free.any():
        return likelihood, hessian.numpy()
    other = replace(likelihood, seed=1).hessian(point)
    mean, kept = (hessian + other) / 2, torch.from_numpy(free)
    gap = (hessian - mean)[kept][:, kept]
    root = inverse_root(-mean[kept][:, kept].nan_to_num(0, 0, 0))
    if (root.T @ gap @ root).nan_to_num(1, 1, 1).norm() < Simulation.roughness * len(root) ** 0.5:
        return likelihood, mean.numpy()
    likelihood = replace(likelihood, family=replace(likelihood.family, rough=True))
    return likelihood, likelihood.hessian(point).numpy()


def _finish(
    likelihood: MixedLikelihood, limits: Constraints, ascent: Ascent, hessian: Array, edge: Mask
) -> tuple[Optimum, Array]:
    """Take a Newton step, with those on the `edge` held. Also return where else to search from."""
    theta = ascent.theta
    value, gradient, _ = (part.numpy() for part in likelihood.slopes(torch.from_numpy(theta)))
    own = without_idle_correlations(likelihood.tastes, limits.holding(edge, theta))
    step, concave, held = bounded_ascent(theta, gradient, -hessian, own)
    gain = float(gradient @ step)
    converged = ascent.converged and concave and gain < _LAST
    onward = (theta + step / max(gain, 1) ** 0.5).clip(limits.low, limits.high)
    if converged:
        theta, value = onward.copy(), value + gain / 2
    parts = ascent.steps, held & ~limits.fixed, np.zeros(len(theta), bool)
    return Optimum(theta, float(value), hessian, bool(converged), *parts), onward


def _held(
    specification: Specification, limits: Constraints, optimum: Optimum
) -> tuple[Constraints, Optimum, list[Finding]]:
    """Fix the correlations that are on an edge and, with W, the spreads that are at zero."""
    tastes, theta = cast(MixedLikelihood, specification.likelihood).tastes, optimum.theta
    positions, findings = np.arange(len(theta)), []
    fixed = optimum.at_bound & (positions >= tastes.spreads.stop)
    if fixed.any() and _is_singular(tastes, theta):
        text = (
            "The bound on the correlations binds: some combination of the random tastes does not "
            "vary at all. The correlations have no standard errors, and the others' take them as "
            "fixed. Make fewer tastes random, or leave out correlated=True."
        )
        findings.append(Finding("bound", text))
    else:
        fixed &= theta == 0
    if specification.design.w is not None:
        zero = optimum.at_bound & (theta == 0) & (positions >= tastes.spreads.start) & ~fixed
        findings += binding_bounds(zero, theta, specification.parameters)
        fixed |= zero
    optimum = replace(optimum, at_bound=optimum.at_bound & ~fixed)
    return limits.holding(fixed, theta), optimum, findings


def _is_singular(tastes: Tastes, theta: Array) -> bool:
    matrix = tastes.correlations(torch.from_numpy(theta)[None])[0]
    return bool(torch.linalg.eigvalsh(matrix)[0] < 10 * LEAST_EIGENVALUE)


@dataclass(frozen=True)
class _Chart:
    """The coordinates of the search: as far as the user's limits allow, the entries of L.

    The `signed` ones are on its diagonal and may pass through zero. So a spread of zero, or a
    singular covariance, is an ordinary maximum.
    """

    tastes: Tastes
    limits: Constraints
    signed: Mask

    @classmethod
    def of(cls, tastes: Tastes, limits: Constraints) -> _Chart:
        positions = np.arange(len(limits.low))
        correlations = positions >= tastes.spreads.stop
        spreads = (positions >= tastes.spreads.start) & ~correlations
        signed = spreads & (limits.low <= 0) & (limits.high == np.inf)
        loose = signed | correlations & (limits.low <= -1) & (limits.high >= 1)
        if tastes.correlated and (loose != (spreads | correlations)).any():
            return cls(tastes, limits, np.zeros_like(signed))
        low, high = np.where(loose, -np.inf, limits.low), np.where(loose, np.inf, limits.high)
        return cls(replace(tastes, triangular=True), replace(limits, low=low, high=high), signed)

    def vanishing(self) -> list[Mask]:
        """Mark what may be zero: each signed entry, and then each whole row of L that has more."""
        positions, (_, rows) = np.arange(len(self.signed)), self.tastes.pairs.numpy()
        taste = np.r_[positions[: self.tastes.spreads.stop] - self.tastes.spreads.start, rows]
        single = [positions == k for k in np.flatnonzero(self.signed)]
        return single + [taste == d for d in np.unique(rows) if self.tastes.triangular]

    def point(self, theta: Array) -> Array:
        """Return θ in these coordinates."""
        if not self.tastes.triangular:
            return theta
        factor = replace(self.tastes, triangular=False).factor(torch.from_numpy(theta)[None])[0]
        return self._joined(theta, factor.diagonal(), factor)

    def reported(self, point: Array, zero: Mask) -> tuple[Array, Mask]:
        """Return θ at a `point` whose `zero` entries were held, and mark what is on an edge."""
        factor, spreads = self.tastes.factor(torch.from_numpy(point)[None])[0], self.tastes.spreads
        sizes = factor.norm(dim=1)
        rows = factor / sizes.clamp_min(1e-300)[:, None]
        theta, edge = self._joined(point, sizes, rows @ rows.T), np.zeros(len(point), bool)
        edge[spreads] = theta[spreads] == 0
        edge[spreads.stop :] = (zero & ~edge).any() or _is_singular(self.tastes, theta)
        return theta, edge

    def _joined(self, theta: Array, diagonal: Tensor, matrix: Tensor) -> Array:
        first, second = self.tastes.pairs
        return np.r_[theta[: self.tastes.spreads.start], diagonal, matrix[second, first]]
