"""What the classical fit leaves unexplained: where it moves with W, so does θ or Λ."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.inference.sampling import Sampling
from smdml.likelihood.likelihood import Likelihood, index_curvature
from smdml.network.folds import Folds
from smdml.network.screening import screen, screened_rows

_SCREENED_SIGNALS = 64


def signals(likelihood: Likelihood, coordinates: Coordinates, most: int) -> Tensor:
    """Return at most `most` rows (k, n): whitened scores and the Hessian's first row.

    Each is standardised, with its tails cut off. Of many coordinates the first and the last few
    are taken: constants and attributes, in a choice.
    """
    indices, theta, size = likelihood.indices, coordinates.origin, coordinates.size
    axes = coordinates.axes[:, [k for k in range(size) if min(k, size - 1 - k) < most // 4]]
    eta = indices(theta)
    pair = index_curvature(likelihood.family, likelihood.y, eta, eta - indices(theta + axes[:, 0]))
    both = (axes.T @ indices.pullback(torch.stack(pair))).flatten(0, 1)
    spread, centre = torch.std_mean(both, 1, keepdim=True)
    tamed = ((both - centre) / spread)[spread[:, 0] > 1e-6].clamp(-3, 3)
    return (tamed - tamed.mean(1, keepdim=True)) / tamed.std(1, keepdim=True)


def doubt_inputs(
    x: Tensor, likelihood: Likelihood, coordinates: Coordinates, folds: Folds, sampling: Sampling
) -> Tensor:
    """Return each network's doubt of each input, (K, 1, d), from screening them for the signals."""
    count = min(2 * coordinates.size, _SCREENED_SIGNALS)
    some = slice(None, None, 1 + len(likelihood) // screened_rows(len(x), count))
    x, sampling, folds = x[:, some], sampling[some], replace(folds, codes=folds.codes[some])
    values = signals(likelihood[some], coordinates, _SCREENED_SIGNALS)
    if not len(values):
        return x.new_ones(folds.count, 1, len(x))
    values = values - sampling.mean(values)[:, None]
    inflation = sampling.dispersion(values, x) / sampling.counts.clamp_min(1)
    return screen(x, (values * sampling.weights).float(), inflation.float(), folds)
