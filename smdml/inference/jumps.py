"""Thresholds in W at which the regressors or the outcome jump, such as an age of eligibility.

Smooth networks blur a jump. Where T and Y share it, the blur is confounding that remains.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.likelihood.information import observed_information
from smdml.likelihood.likelihood import Likelihood

_ROWS = 20_000
_SIGNALS = 12
_MOST_IN_A_COLUMN, _MOST = 3, 12
#: The squared z that a jump must reach, beside a smooth curve.
_EVIDENCE = 16.0
_DEGREE = 6


def find_jumps(
    w: Tensor, likelihood: Likelihood, coordinates: Coordinates
) -> list[tuple[int, float]]:
    """Return the column and threshold of each jump in the classical scores or Hessians."""
    some = slice(None, None, 1 + w.shape[1] // _ROWS)
    signals = _signals(likelihood[some], coordinates)
    found = [
        (evidence, column, threshold)
        for column, values in enumerate(w[:, some].numpy())
        for evidence, threshold in _jumps_along(values, signals)
    ]
    return [(column, threshold) for _, column, threshold in sorted(found, reverse=True)[:_MOST]]


def _signals(likelihood: Likelihood, coordinates: Coordinates) -> NDArray[np.float64]:
    """Return (k, n): some whitened scores, and the Hessian's first row, tamed and standardised."""
    indices, theta = likelihood.indices, coordinates.origin
    axes = coordinates.axes[:, _ends(coordinates.size)]
    h = observed_information(likelihood.family, likelihood.y, indices(theta))
    first = indices(theta + axes[:, 0]) - indices(theta)
    both = torch.cat(
        [axes.T @ likelihood.score_obs(theta), axes.T @ indices.pullback((h * first).sum(1))]
    )
    spread, centre = torch.std_mean(both, 1, keepdim=True)
    tamed = ((both - centre) / spread)[spread[:, 0] > 1e-6].clamp(-3, 3)
    return ((tamed - tamed.mean(1, keepdim=True)) / tamed.std(1, keepdim=True)).numpy()


def _ends(size: int) -> list[int]:
    """Return the first and the last few coordinates: constants and attributes, in a choice."""
    return [k for k in range(size) if min(k, size - 1 - k) < _SIGNALS // 4]


def _jumps_along(
    values: NDArray[np.float64], signals: NDArray[np.float64]
) -> list[tuple[float, float]]:
    """Add steps one at a time to a regression of the signals on a polynomial in the rank."""
    order = np.argsort(values)
    values, signals, n = values[order], signals[:, order], len(values)
    cuts = np.flatnonzero(np.diff(values)) + 1
    if len(cuts) < 8 or not len(signals):
        return []
    cuts = cuts[(cuts > n // 30) & (cuts < n - n // 30)]
    ranks = np.searchsorted(values, values) + np.searchsorted(values, values, "right")
    basis = np.polynomial.legendre.legvander(ranks / n - 1, _DEGREE)
    found: list[tuple[float, float]] = []
    while len(cuts) and len(found) < _MOST_IN_A_COLUMN:
        basis = np.linalg.qr(basis)[0]
        residuals = signals - signals @ basis @ basis.T
        unexplained = cuts - np.square(basis.cumsum(0)[cuts - 1]).sum(1)
        evidence = np.square(residuals.cumsum(1)[:, cuts - 1]).max(0) / unexplained.clip(1)
        if evidence.max() < _EVIDENCE:
            break
        cut = cuts[evidence.argmax()]
        found.append((float(evidence.max()), float(values[cut - 1 : cut + 1].mean())))
        basis = np.column_stack([basis, np.arange(n) < cut])
    return found
