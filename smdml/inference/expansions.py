"""Structure along one column of W that a small network would blur: jumps, seasons and codes.

Where the regressors and the outcome share it, the blur is confounding that remains. So the
classical scores and Hessians are regressed on a polynomial in each column's rank, and whatever
explains more of them than chance would becomes an input.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import fft, stats
from torch import Tensor

from smdml.inference.sampling import Sampling
from smdml.inference.signals import Signals
from smdml.network.scaling import Array, Expansion, Levels, Step, Wave
from smdml.tuning import Tuning

_ROWS, _LONGEST_GRID = 20_000, 2**16
#: A step that was found on so many rows lies within this share of all rows of the right place.
_NEAR = 0.02


def find_expansions(
    w: Tensor, signals: Signals, sampling: Sampling, tuning: Tuning
) -> list[Expansion]:
    """Return the expansions of `w` (d, n) for which there is most evidence."""
    # Evenly spaced observations, so that a row counts as often as it was seen.
    ends = (counts := sampling.counts[:: signals.stride]).cumsum(0)
    total = int(ends[-1])
    picks = torch.searchsorted(ends, torch.arange(1, total + 1, 1 + total // _ROWS).double())
    some, unexplained = picks * signals.stride, signals.values[:, picks]
    if total > len(ends):
        unexplained = unexplained / unexplained.std(1, keepdim=True).clamp_min(1e-6)
    needed = tuning.jump_evidence + 2 * math.log(max(len(w) * len(unexplained) / 15, 1))
    sampling, found = sampling[some], list[tuple[float, Expansion]]()
    for column, along in enumerate(w[:, some] if len(unexplained) else ()):
        order = along.argsort(stable=True)
        values = along[order].numpy()
        distinct = np.unique(values)
        if len(distinct) <= 8:
            continue
        left, clusters = unexplained[:, order].numpy(), sampling[order].clusters
        own, basis = _steps(column, values, left, clusters, needed, tuning)
        left = _residuals(left, basis)
        if len(distinct) > tuning.most_levels:
            own += _waves(column, values, left, needed, tuning.most_of_a_kind)
        elif not (values % 1).any() and (evidence := _codes(values, left, clusters)) > needed:
            own = [(evidence, Levels(column, distinct))]
        found += own
    found.sort(key=lambda pair: -pair[0])
    best = [expansion for _, expansion in found[: tuning.most_expansions]]
    if total < _ROWS:
        return best
    return [_sharpened(own, w, signals, counts) if isinstance(own, Step) else own for own in best]


def _sharpened(step: Step, w: Tensor, signals: Signals, counts: Tensor) -> Step:
    """Place a `step` again, using all the rows near it.

    The rows that it puts on the wrong side are confounded, so in a large sample they must be few.
    """
    values, order = w[step.column, :: signals.stride].sort(stable=True)
    middle, reach = int(torch.searchsorted(values, step.threshold)), int(_NEAR * len(values))
    near = slice(max(middle - reach, 0), middle + reach)
    values, weights, unexplained = values[near], counts[order[near]], signals.values[:, order[near]]
    if not len(cuts := values.diff().nonzero()[:, 0]):
        return step
    sums, below = (unexplained * weights).cumsum(1), weights.cumsum(0)
    shares = below[cuts] / below[-1]
    evidence = (sums[:, cuts] - shares * sums[:, -1:]).square().sum(0) / (shares * (1 - shares))
    cut = cuts[evidence.argmax()]
    return Step(step.column, float(values[cut : cut + 2].mean()))


def _steps(
    column: int,
    values: Array,
    signals: Array,
    clusters: Tensor | None,
    needed: float,
    tuning: Tuning,
) -> tuple[list[tuple[float, Expansion]], Array]:
    """Add steps one at a time to the regression; return them, and all its regressors (n, k).

    A curve of high degree mimics most of a step. So where a step and a plain curve fit better
    than it does, the step is judged beside the plain curve.
    """
    cuts, n = np.flatnonzero(np.diff(values)) + 1, len(values)
    cuts = cuts[(cuts > n // 30) & (cuts < n - n // 30)]
    ranks = np.searchsorted(values, values) + np.searchsorted(values, values, "right")
    basis = np.polynomial.legendre.legvander(ranks / n - 1, tuning.smooth_degree)
    sums = signals.cumsum(1)[:, cuts - 1]
    found: list[tuple[float, Expansion]] = []
    while len(cuts) and len(found) < tuning.most_of_a_kind:
        basis, plain = np.linalg.qr(basis)[0], len(found) + tuning.plain_degree + 1
        loadings, below = signals @ basis, basis.cumsum(0)[cuts - 1].T
        beside_plain, beside_all = (
            np.square(sums - loadings[:, :k] @ below[:k])
            / (cuts - np.square(below[:k]).sum(0)).clip(1)
            for k in (plain, None)
        )
        better = (
            beside_plain > np.square(loadings[:, plain:]).sum(1, keepdims=True) + tuning.step_margin
        )
        evidence = np.maximum(beside_all, (beside_plain - tuning.step_margin) * better).max(0)
        if evidence.max() < needed:
            break
        cut = cuts[evidence.argmax()]
        if clusters is not None:
            # A cluster's own effect looks like a jump, if the column is much the same within it.
            both = _residuals(np.vstack([np.arange(n) < cut, signals]), basis[:, :plain])
            totals = np.stack([np.bincount(clusters, both[0] * signal) for signal in both[1:]])
            if (totals.sum(1) ** 2 <= 0.5 * needed * (totals**2).sum(1)).all():
                break
        found.append((float(evidence.max()), Step(column, float(values[cut - 1 : cut + 1].mean()))))
        basis = np.column_stack([np.arange(n) < cut, basis])
    return found, basis


def _waves(
    column: int, values: Array, signals: Array, needed: float, most: int
) -> Iterator[tuple[float, Expansion]]:
    """Yield the peaks of the periodogram, if the values are evenly spaced as dates are."""
    gaps = np.diff(np.unique(values))
    if np.median(gaps) > 1.2 * gaps.min() or gaps.sum() > _LONGEST_GRID * gaps.min():
        return
    cells = np.rint((values - values[0]) / gaps.min()).astype(int)
    size = fft.next_fast_len(2 * int(cells[-1]))
    for _ in range(most):
        power = np.abs(fft.rfft([np.bincount(cells, signal) for signal in signals], size)) ** 2
        power *= 2 / power.mean(1, keepdims=True)
        signal, peak = np.unravel_index(power.argmax(), power.shape)
        if (evidence := float(power.max()) - 2 * math.log(size)) < needed:
            return
        near = (peak + np.linspace(-1, 1, 41)) / size / gaps.min()
        fits = np.abs(np.exp(2j * np.pi * near[:, None] * values) @ signals[signal])
        yield evidence, (wave := Wave(column, float(near[fits.argmax()])))
        signals = _residuals(signals, wave(values).T)


def _codes(values: Array, signals: Array, clusters: Tensor | None) -> float:
    """Return the evidence, as a squared z, that each value has a mean of its own."""
    level = np.unique(values, return_inverse=True)[1]
    count, draws = level[-1] + 1, np.arange(len(values)) if clusters is None else clusters.numpy()
    cells, cell = np.unique(draws * count + level, return_inverse=True)
    largest, owner, sizes = 0.0, cells % count, np.bincount(level)
    for signal in signals:
        sums = np.bincount(cell, signal)
        # A value at which the signal hardly varies must not make a slight mean look large.
        variances = np.maximum(np.bincount(owner, sums**2), sizes)
        largest = max(largest, (np.bincount(owner, sums) ** 2 / variances).sum())
    return -2 * float(stats.chi2.logsf(largest, count))


def _residuals(signals: Array, regressors: Array) -> Array:
    basis = np.linalg.qr(regressors)[0]
    return signals - signals @ basis @ basis.T
