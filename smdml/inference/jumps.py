"""Thresholds in W at which the regressors or the outcome jump, such as an age of eligibility.

Smooth networks blur a jump. Where T and Y share it, the blur is confounding that remains.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.inference.signals import signals
from smdml.likelihood.likelihood import Likelihood

_ROWS = 20_000
_SIGNALS = 12
_MOST_IN_A_COLUMN, _MOST = 3, 12
#: The squared z that a jump must reach beside a curve, among 15 pairs of a column and a signal.
_EVIDENCE = 17.0
_PLAIN_DEGREE, _DEGREE = 2, 6
#: By how much a step must beat the whole curve to be judged beside the plain one.
_MARGIN = 3.0


def find_jumps(
    w: Tensor, likelihood: Likelihood, coordinates: Coordinates
) -> list[tuple[int, float]]:
    """Return the column and threshold of each jump in the classical scores or Hessians."""
    some = slice(None, None, 1 + w.shape[1] // _ROWS)
    unexplained = signals(likelihood[some], coordinates, _SIGNALS).numpy()
    needed = _EVIDENCE + 2 * math.log(max(len(w) * len(unexplained) / 15, 1))
    found = [
        (evidence, column, threshold)
        for column, values in enumerate(w[:, some].numpy())
        for evidence, threshold in _jumps_along(values, unexplained, needed)
    ]
    return [(column, threshold) for _, column, threshold in sorted(found, reverse=True)[:_MOST]]


def _jumps_along(
    values: NDArray[np.float64], signals: NDArray[np.float64], needed: float
) -> list[tuple[float, float]]:
    """Add steps one at a time to a regression of the signals on a polynomial in the rank.

    A curve of high degree mimics most of a step. So where a step and a plain curve fit better
    than it does, the step is judged beside the plain curve.
    """
    order = np.argsort(values)
    values, signals, n = values[order], signals[:, order], len(values)
    cuts = np.flatnonzero(np.diff(values)) + 1
    if len(cuts) < 8 or not len(signals):
        return []
    cuts = cuts[(cuts > n // 30) & (cuts < n - n // 30)]
    ranks = np.searchsorted(values, values) + np.searchsorted(values, values, "right")
    basis = np.polynomial.legendre.legvander(ranks / n - 1, _DEGREE)
    sums = signals.cumsum(1)[:, cuts - 1]
    found: list[tuple[float, float]] = []
    while len(cuts) and len(found) < _MOST_IN_A_COLUMN:
        basis, plain = np.linalg.qr(basis)[0], len(found) + _PLAIN_DEGREE + 1
        loadings, below = signals @ basis, basis.cumsum(0)[cuts - 1].T
        beside_plain, beside_all = (
            np.square(sums - loadings[:, :k] @ below[:k])
            / (cuts - np.square(below[:k]).sum(0)).clip(1)
            for k in (plain, None)
        )
        better = beside_plain > np.square(loadings[:, plain:]).sum(1, keepdims=True) + _MARGIN
        evidence = np.maximum(beside_all, (beside_plain - _MARGIN) * better).max(0)
        if evidence.max() < needed:
            break
        cut = cuts[evidence.argmax()]
        found.append((float(evidence.max()), float(values[cut - 1 : cut + 1].mean())))
        basis = np.column_stack([np.arange(n) < cut, basis])
    return found
