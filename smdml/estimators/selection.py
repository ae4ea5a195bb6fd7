"""The search for the maximum of a selection model's likelihood, which may have several peaks."""

from __future__ import annotations

import numpy as np

from smdml.estimators.base import Specification
from smdml.exceptions import IdentificationError
from smdml.likelihood.newton import Array, Optimum, maximize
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
    starts, is_rho = [start], np.arange(len(limits.low)) == k
    if start is None:
        for value in np.clip(tuning.correlation_starts, limits.low[k], limits.high[k]):
            held = limits.holding(is_rho, is_rho * value)
            origin = starts[1] if len(starts) > 1 else None
            starts.append(maximize(likelihood, held, origin, _WARM_UP_STEPS).theta)
        del starts[0]
    found = [maximize(likelihood, limits, own, maxiter) for own in starts]
    inner = [own for own in found if abs(own.theta[k]) < tuning.most_atanh_rho]
    best, unit = max(found, key=lambda own: own.llf), float(likelihood.weights.mean())
    peak = max(inner, key=lambda own: own.llf + 1e-6 * unit * own.converged, default=None)
    if peak is None or best.llf - peak.llf > tuning.edge_gain * unit:
        raise IdentificationError(
            f"atanh_rho ran to the edge: the likelihood is highest where the two errors have a "
            f"correlation of {np.sign(best.theta[k]):+.0f}, and no standard error holds there. If "
            "rows are selected by the outcome itself, use tobit. Otherwise transform a skewed "
            "outcome, add to select= a regressor that the outcome leaves out, or hold atanh_rho "
            "with fixed=."
        )
    return peak
