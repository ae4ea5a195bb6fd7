"""A search that needs no Hessian: the scores' outer product far from the top, and BFGS near it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from smdml.exceptions import SpecificationError
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.newton import Array, bounded_ascent

#: θ (p,) → the log-likelihood, its gradient, and the outer product of the scores.
Slopes = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]

#: Within this squared distance of the top for each parameter, in standard errors, the curvature
#: changes little from step to step, and so can be learnt.
_NEAR = 3.0
#: The relative error of a log-likelihood that is summed in float32.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Ascent:
    """A point `theta`, and the `value` there.

    `information` stands for minus the Hessian; None leaves that to the scores.
    `steps` counts all that have been taken.
    """

    theta: Array
    value: float = -np.inf
    information: Array | None = None
    steps: int = 0
    converged: bool = False


def climb(
    slopes: Slopes, constraints: Constraints, start: Ascent, tolerance: float, last_step: int
) -> Ascent:
    """Go on from `start`, until the squared distance to the top is below the `tolerance`.

    An observation must have the mean weight one, so that the distance is in standard errors.
    """

    def evaluate(theta: Array) -> tuple[float, Array, Array]:
        value, gradient, outer = (part.numpy() for part in slopes(torch.from_numpy(theta)))
        return float(value) if np.isfinite(value + outer.sum()) else -np.inf, gradient, outer

    theta = start.theta.clip(constraints.low, constraints.high)
    value, gradient, outer = evaluate(theta)
    if value == -np.inf:
        raise SpecificationError(
            "The log-likelihood or its derivatives are not finite where the search starts. "
            "Give other start_params, or check the values in fixed= and bounds=."
        )
    learnt, steps = start.information, start.steps
    while True:
        information = outer if learnt is None else learnt
        step = bounded_ascent(theta, gradient, information, constraints)[0]
        if not (distance := float(gradient @ step)) >= tolerance or steps >= last_step:
            break
        shares = 0.4 ** np.arange(25)
        for share in shares[shares * distance >= tolerance]:
            trial = (theta + share * step).clip(constraints.low, constraints.high)
            reached = evaluate(trial)
            if reached[0] >= value + 0.05 * gradient @ (trial - theta) - _ROUNDING * abs(value):
                break
        else:
            # Only steps that are too short to matter are left, as on a bump of a rough surface.
            distance *= 0.4 * share
            break
        if learnt is not None or distance < _NEAR * len(theta) or share < 1:
            learnt = _updated(information, trial - theta, gradient - reached[1])
        theta, (value, gradient, outer), steps = trial, reached, steps + 1
    return Ascent(theta, value, information, steps, distance < tolerance)


def _updated(information: Array, step: Array, fall: Array) -> Array:
    """Return the BFGS update for a `fall` in the gradient, damped as Powell's to stay positive."""
    pulled = information @ step
    if not (expected := step @ pulled) > 0:
        return information
    if (seen := step @ fall) < 0.2 * expected:
        fall = pulled + 0.8 * expected / (expected - seen) * (fall - pulled)
    return information + np.outer(fall, fall) / (step @ fall) - np.outer(pulled, pulled) / expected
