"""The classical maximum-likelihood estimate, by a safeguarded Newton's method."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import lapack
from torch import Tensor

from smdml.exceptions import SpecificationError
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.numerics import inverse_root, own_threads, sum_chunks

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
#: θ (p,) → the value, the gradient and the Hessian.
Objective = Callable[[Tensor], tuple[Tensor, ...]]

MAXITER = 200
#: The squared distance to the maximum, in standard errors, at which the search stops.
_TOLERANCE = 1e-11
_WARM_UP_ROWS, _MANY_ROWS = 8192, 40_960


@dataclass(frozen=True)
class Optimum:
    """Where a search ended.

    `at_bound` marks parameters that a bound holds back. `diverging` marks those along which the
    likelihood rises for ever: separation, or the edge of the parameter space.
    """

    theta: Array
    llf: float
    hessian: Array
    converged: bool
    iterations: int
    at_bound: Mask
    diverging: Mask

    def curvatures(self, free: Mask) -> tuple[Array, Array, Array]:
        """Return the eigenvalues of the information with a unit diagonal, it, and the scale."""
        if (key := free.tobytes()) not in self._known:
            information = -self.hessian[free][:, free]
            size = np.abs(information.diagonal())
            scale = np.where(size > 0, size, 1.0) ** -0.5
            scaled = information * scale * scale[:, None]
            self._known[key] = np.linalg.eigvalsh(scaled).astype(float), scaled, scale
        return self._known[key]

    def ill_conditioned(self, free: Mask) -> bool:
        """Return whether rounding blurs the weakest direction, as with a cubic in the year."""
        values = self.curvatures(free & (self.hessian.diagonal() != 0))[0]
        return bool(np.abs(values).min(initial=1) < 1e-12)

    @cached_property
    def _known(self) -> dict[bytes, tuple[Array, Array, Array]]:
        return {}


@dataclass(frozen=True)
class Terrain:
    """What spares work in a search from several starts.

    `scales` marks positive parameters near whose zero the likelihood plunges, and `peaks` are the
    maxima that other starts have reached.
    """

    scales: Mask
    peaks: tuple[Optimum, ...] = ()

    def shortened(self, theta: Array, step: Array) -> Array:
        """Return the step, cut so that no scale loses more than half its value."""
        return step / (-2 * step[self.scales] / theta[self.scales]).max(initial=1)

    def peak_ahead(self, theta: Array, value: float, step: Array, unit: float) -> Optimum | None:
        """Return the peak, if any, whose quadratic explains both the `value` and the `step`."""
        for peak in self.peaks:
            gaps = theta - peak.theta, theta + step - peak.theta
            here, there = (float(-gap @ peak.hessian @ gap) for gap in gaps)
            if there < min(here / 4, unit) and abs(peak.llf - value - here / 2) < here / 4:
                return peak
        return None


@own_threads()
def maximize(
    likelihood: Likelihood,
    constraints: Constraints,
    start: Array | None = None,
    maxiter: int = MAXITER,
    terrain: Terrain | None = None,
) -> Optimum:
    """Maximise the likelihood within the constraints, from `start` or from the family's own."""
    likelihood, unit = likelihood.compact, float(likelihood.weights.mean())
    if start is None and len(likelihood) >= _MANY_ROWS and likelihood.groups is None:
        start = _warm_start(likelihood, constraints, maxiter)
    if start is None:
        start = first_guess(likelihood, constraints)
    totals = likelihood.totals if likelihood.curvature is None else _quadratic(likelihood, start)
    found = newton(totals, constraints, start, maxiter, unit, len(likelihood), terrain)
    free = ~constraints.fixed & ~found.at_bound
    if found.diverging.any() or not found.ill_conditioned(free):
        return found
    # Go on in coordinates u, with θ = origin + axes · u, in which the Hessian keeps its digits.
    origin, axes = torch.from_numpy(found.theta), covariance_root(likelihood, found, free)

    def objective(u: Tensor) -> tuple[Tensor, ...]:
        value, gradient, _ = likelihood.totals(theta := origin + axes @ u)
        return value, gradient @ axes, -_information(likelihood, theta, axes)

    size = axes.shape[1]
    more = newton(objective, Constraints.none(size), np.zeros(size), min(maxiter, 30), unit)
    theta = found.theta + axes.numpy() @ more.theta
    if (
        not more.converged
        or more.diverging.any()
        or (theta.clip(constraints.low, constraints.high) != theta).any()
    ):
        return found
    hessian = likelihood.totals(torch.from_numpy(theta))[2].numpy()
    return replace(found, theta=theta, llf=more.llf, hessian=hessian, converged=True)


def covariance_root(likelihood: Likelihood, optimum: Optimum, free: Mask) -> Tensor:
    """Return A (p, r), with AA′ the inverse information of the `free` parameters."""
    root = torch.zeros(len(free), int(free.sum()), dtype=torch.float64)
    root[torch.from_numpy(free)] = inverse_root(torch.from_numpy(-optimum.hessian[free][:, free]))
    if not (len(likelihood) and optimum.ill_conditioned(free)):
        return root
    return root @ inverse_root(_information(likelihood, torch.from_numpy(optimum.theta), root))


def _information(likelihood: Likelihood, theta: Tensor, axes: Tensor) -> Tensor:
    """Return the information along `axes`. Each row is rotated before the sum rounds it."""
    each = likelihood.observed_information(theta)

    def total(rows: slice) -> tuple[Tensor, ...]:
        return (torch.tensordot(likelihood.weights[rows], each.matrices(rows, axes), 1),)

    return sum_chunks(total, len(likelihood), axes.numel())[0]


def first_guess(likelihood: Likelihood, constraints: Constraints) -> Array:
    """Return the likelihood's own first guess, within the constraints."""
    fixed = constraints.fixed
    theta = np.where(fixed, constraints.low, 0.0)
    cross, gram = likelihood.starting_equations(torch.from_numpy(theta))
    theta += _ascent(cross.numpy(), gram.numpy(), ~fixed)[0]
    if constraints.ordered:
        softness = torch.full((len(theta),), 0.05, dtype=torch.float64)
        theta = constraints.squash(torch.from_numpy(theta)[:, None], softness)[:, 0].numpy()
    return theta


def newton(
    objective: Objective,
    constraints: Constraints,
    start: Array,
    maxiter: int = MAXITER,
    unit: float = 1.0,
    rows: int = 1,
    terrain: Terrain | None = None,
) -> Optimum:
    """Maximise `objective`, a sum over `rows` whose mean weight is `unit`.

    Each step solves for the parameters that no bound holds back, and is halved until it gains.
    Every rule is stated in standard errors, so units do not matter.
    """
    low, high = constraints.low, constraints.high

    def evaluate(theta: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = (part.numpy() for part in objective(torch.from_numpy(theta)))
        usable = np.isfinite(value) and np.isfinite(gradient).all() and np.isfinite(hessian).all()
        return float(value) if usable else -np.inf, gradient, hessian

    theta = np.clip(start, low, high)
    value, gradient, hessian = evaluate(theta)
    if value == -np.inf:
        raise SpecificationError(
            "The log-likelihood or its derivatives are not finite where the search starts. "
            "Give other start_params, or check the values in fixed= and bounds=."
        )
    # A step this short, squared, changes the sixth digit of the Hessian of a million rows, and a
    # later digit where rows are fewer and another pass through them is cheap.
    short = 1e-15 * rows**1.5 * unit
    iteration, previous, diverging = 0, np.inf, np.zeros(len(theta), bool)
    while True:
        step, concave, held = bounded_ascent(theta, gradient, -hessian, constraints)
        decrement = float(gradient @ step)
        rounding = 1e-13 * abs(value)
        # θ moves by no less than its last digit, which may be a fair part of a standard error.
        resolution = min(float(np.abs(hessian.diagonal()) @ np.spacing(theta) ** 2), 1e-3 * unit)
        converged = decrement < _TOLERANCE * unit + 1e-6 * rounding + resolution
        # Once convergence is quadratic, a step too short to change the Hessian is the last.
        converged |= iteration > 0 and decrement < min(short, 1e-4 * previous)
        if converged and decrement > 1e-2 * previous:
            # Near a true maximum Newton's method is far faster than this.
            diverging = _flattening(
                step, hessian, evaluate(np.clip(theta + 5 * step, low, high))[2]
            )
        if converged or iteration == maxiter:
            break
        if terrain is not None:
            if concave and (peak := terrain.peak_ahead(theta, value, step, unit)):
                return peak
            step = terrain.shortened(theta, step)
        for halvings in range(60):
            trial = np.clip(theta + step * 0.5**halvings, low, high)
            reached = evaluate(trial)
            if reached[0] >= value + 1e-4 * max(float(gradient @ (trial - theta)), 0) - rounding:
                break
            # So near the top, rounding in the value can hide a gain that the slope still shows.
            near = halvings == 0 and max(decrement, value - reached[0]) < 0.05 * unit
            if near and concave and abs(reached[1] @ step) < 0.1 * decrement:
                break
        else:
            break
        if (trial == theta).all():
            break
        theta, (value, gradient, hessian) = trial, reached
        iteration, previous = iteration + 1, decrement
    if converged:
        theta = np.clip(theta + step, low, high)
    converged = bool(converged and (concave or diverging.any()))
    return Optimum(theta, value, hessian, converged, iteration, held & (low < high), diverging)


def _quadratic(likelihood: Likelihood, start: Array) -> Objective:
    """Return the totals of a sum of squares from one pass, unless rounding calls for more."""
    origin = torch.tensor(start)
    value, gradient, hessian = known = likelihood.totals(origin)
    step, concave = _ascent(gradient.numpy(), -hessian.numpy(), np.ones(len(start), bool))
    # The step is rounded in proportion to its terms, which must be near a standard error in size.
    exact = (
        concave and float(-hessian.diagonal().numpy() @ step**2) < 1e4 * likelihood.weights.mean()
    )

    def totals(theta: Tensor) -> tuple[Tensor, ...]:
        if not exact:
            return known if theta.equal(origin) else likelihood.totals(theta)
        change = hessian @ (theta - origin)
        return value + (gradient + change / 2) @ (theta - origin), gradient + change, hessian

    return totals


def _warm_start(likelihood: Likelihood, constraints: Constraints, maxiter: int) -> Array | None:
    """Take the early, inexact steps on a sample of the rows."""
    rows = np.sort(np.random.default_rng(0).integers(len(likelihood), size=_WARM_UP_ROWS))
    try:
        found = maximize(likelihood[torch.from_numpy(rows)], constraints, None, min(maxiter, 15))
    except SpecificationError:  # a rare outcome may be absent from the sample
        return None
    return found.theta if found.converged and not found.diverging.any() else None


def bounded_ascent(
    theta: Array, gradient: Array, information: Array, constraints: Constraints
) -> tuple[Array, bool, Mask]:
    """Return the step, whether the curvature was positive, and the parameters held at a limit."""
    at_low, at_high = theta <= constraints.low, theta >= constraints.high
    held = (at_low & (gradient <= 0)) | (at_high & (gradient >= 0))
    while True:
        step, concave = _ascent(gradient, information, ~held)
        outward = (at_low & (step < 0)) | (at_high & (step > 0))
        if not outward.any():
            return step, concave, held
        held = held | outward


def _ascent(gradient: Array, information: Array, free: Mask) -> tuple[Array, bool]:
    """Solve information · step = gradient; curvature that is not positive counts by its size."""
    step = np.zeros(len(gradient))
    if not free.any():
        return step, True
    gradient, information = gradient[free], information[free][:, free]
    _, solution, failed = lapack.dposv(information, gradient)
    if failed:
        size = np.abs(information.diagonal())
        scale = np.where(size > 0, size, 1.0) ** -0.5
        values, vectors = np.linalg.eigh(information * scale * scale[:, None])
        solution = scale * (vectors @ ((scale * gradient) @ vectors / np.abs(values).clip(1e-8)))
    step[free] = solution
    return step, not failed


def _flattening(step: Array, hessian: Array, further: Array) -> Mask:
    """Mark the parameters that make up a step along which the curvature dies away."""
    curvature = abs(step @ hessian @ step)
    if abs(step @ further @ step) > 0.5 * curvature:
        return np.zeros(len(step), bool)
    # Those that merely adjust to the others move by about the square of this.
    return step**2 * np.abs(hessian.diagonal()) > 1e-3 * curvature
