"""The variance of second order that instruments of moderate strength add to a fit with W.

The error in π̂(W), times that in the outcome's θ̂(W), is divided by π. The remainder removes its
mean, but its variance is about K/F of the first-order variance, for K features of W. That is
Bekker's term for many instruments. It is a quadratic form in the folds' noise, so a wild bootstrap
measures it: give each fold a random sign, the same in all rows, and see how the estimate moves.
"""

from __future__ import annotations

from dataclasses import replace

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
    correction, tuning = fit.working.corrections[0], fit.working.tuning
    if correction.remainder is None or not correction.balances:
        return fit
    moves = torch.stack([_move(correction, k, tuning) for k in range(tuning.sign_draws)], 1)
    root = (moves - moves.mean(1, keepdim=True)) / (tuning.sign_draws - 1) ** 0.5
    found = replace(fit.coefficients, root=torch.cat([fit.coefficients.root, root], 1))
    return replace(fit, coefficients=found, anchored=True)


def _move(correction: Correction, draw: int, tuning: Tuning) -> Tensor:
    """Return how far the remainder moves E[θ(W)], (p,), under one `draw` of the folds' signs."""
    held_out, balance, remainder = correction.held_out, correction.balances[0], correction.remainder
    assert remainder is not None
    axes, partition, n = held_out.coordinates.axes, held_out.partition, len(held_out)
    # The rows of a group share their signs, and each group has others.
    drawn = remainder.at(held_out.u, balance, partition.folds, tuning, torch.full((n,), draw))
    change = drawn(held_out.units.likelihood.score_obs, slice(None)).T @ axes
    step, _ = balance.step(lambda rows: change[rows, :, None])
    width = balance.features.shape[1] + axes.numel()
    (total,) = sum_chunks(lambda rows: (partition.weights[rows] @ step(rows)[..., 0],), n, width)
    return axes @ total / partition.weights.sum()
