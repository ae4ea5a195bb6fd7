"""The search for the maximum of a selection model's likelihood, which may have several peaks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from smdml.estimators.base import Specification
from smdml.exceptions import IdentificationError
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import MAXITER, Array, Optimum, maximize
from smdml.tuning import Tuning

_WARM_UP_STEPS = 3


def from_several_correlations(
    specification: Specification, start: Array | None, maxiter: int
) -> Optimum:
    """Climb from a negative, a zero and a positive ρ, unless a start is given; keep the best.

    The likelihood has one peak for each ρ, so it is enough to start from several of those.
    """
    likelihood, limits, tuning = specification.likelihood, specification.constraints, Tuning()
    k = specification.parameters.names.index("atanh_rho")
    if limits.fixed[k]:
        return maximize(likelihood, limits, start, maxiter)
    if start is None:
        starts = np.unique(np.clip(tuning.correlation_starts, limits.low[k], limits.high[k]))
        found = [climb_from(value, k, likelihood, limits, maxiter) for value in starts]
    else:
        found = [maximize(likelihood, _short_of_the_edge(limits, k), start, maxiter)]
    inner = [own for own in found if abs(own.theta[k]) < tuning.most_atanh_rho]
    best, unit = max(found, key=lambda own: own.llf), float(likelihood.weights.mean())
    peak = max(inner, key=lambda own: own.llf + 1e-6 * unit * own.converged, default=None)
    if peak is None or best.llf - peak.llf > tuning.edge_gain * unit:
        raise IdentificationError(
            "atanh_rho ran to the edge: the likelihood is highest where the two errors have a "
            f"correlation of {np.sign(best.theta[k]):+.0f}, and no standard error holds there. If "
            "rows are selected by the outcome itself, use tobit. Otherwise transform a skewed "
            "outcome, add to select= a regressor that the outcome leaves out, or hold atanh_rho "
            "with fixed=."
        )
    return peak


def climb_from(
    value: float, k: int, likelihood: Likelihood, limits: Constraints, maxiter: int = MAXITER
) -> Optimum:
    """Return the peak that is reached once the others have adjusted to θ[k] = `value`."""
    is_held = np.arange(len(limits.low)) == k
    near = maximize(likelihood, limits.holding(is_held, is_held * value), None, _WARM_UP_STEPS)
    return maximize(likelihood, _short_of_the_edge(limits, k), near.theta, maxiter)


def _short_of_the_edge(limits: Constraints, k: int) -> Constraints:
    """Stop a search that runs to ρ = ±1, which it would otherwise approach for ever."""
    reach = np.where(np.arange(len(limits.low)) == k, Tuning().most_atanh_rho, np.inf)
    return replace(limits, low=limits.low.clip(-reach, reach), high=limits.high.clip(-reach, reach))
