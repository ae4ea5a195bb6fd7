"""The variance of second order that instruments of moderate strength add to a fit with W.

The error in π̂(W), times that in the outcome's θ̂(W), is divided by π. The remainder removes its
mean, but its variance is about K/F of the first-order variance, for K features of W. That is
Bekker's term for many instruments.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from smdml.inference.correction import Correction
from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.inference.relevance import f_statistics
from smdml.numerics import own_threads, sum_chunks
from smdml.tuning import Tuning


@own_threads()
def with_weak_noise(fit: Fit) -> Fit:
    """Add that variance to the coefficients, from which every target takes it."""
    if not isinstance(fit, DebiasedFit) or min(f_statistics(fit)[1]) >= Tuning.ample_f:
        return fit
    assert fit.working is not None
    correction = fit.working.corrections[0]
    if correction.remainder is None or not correction.balances:
        return fit
    given = correction.balances[0], correction.held_out.partition.folds, correction.tuning
    root = correction.remainder.noise_root(partial(_step, correction), slice(None), *given)
    found = replace(fit.coefficients, root=torch.cat([fit.coefficients.root, root], 1))
    return replace(fit, coefficients=found, anchored=True)


def _step(correction: Correction, theta: Tensor) -> Tensor:
    """Return how far the scores at `theta` (p, n) would move E[θ(W)], (p,)."""
    held_out, balance = correction.held_out, correction.balances[0]
    axes, weights = held_out.coordinates.axes, held_out.partition.weights
    scores = held_out.units.likelihood.score_obs(theta).T @ axes
    step, _ = balance.step(lambda rows: scores[rows, :, None])
    width = balance.features.shape[1] + axes.numel()
    (total,) = sum_chunks(lambda rows: (weights[rows] @ step(rows)[..., 0],), len(weights), width)
    return axes @ total / weights.sum()
