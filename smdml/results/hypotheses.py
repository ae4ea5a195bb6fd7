"""Tests and simultaneous bands, from estimates and their covariance."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import patsy
from numpy.typing import NDArray
from scipy import stats
from statsmodels.stats.contrast import ContrastResults

from smdml.exceptions import SpecificationError
from smdml.findings import Finding

Array = NDArray[np.float64]
#: Rb = q, as text, as a matrix R, or as a pair (R, q).
Hypothesis = str | Array | tuple[Array, Array]

#: A variance this far below that of its terms is rounding error: shares add up to one exactly.
_ROUNDING = 1e-13
_BATCHES, _DRAWS = 20, 5000


def restrictions(hypothesis: Hypothesis, names: Sequence[str]) -> tuple[Array, Array]:
    """Return R and q of the hypothesis Rb = q, given as text, a matrix R or a pair (R, q)."""
    try:
        parsed = patsy.DesignInfo(list(names)).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError) as error:
        raise SpecificationError(
            f"Cannot read the hypothesis: {error}\nThe names are {list(names)}."
        ) from error
    return parsed.coefs, parsed.constants[:, 0]


def deviations(matrix: Array, covariance: Array) -> Array:
    """Return the standard error of each row of Rb."""
    variance = (matrix @ covariance * matrix).sum(1)
    terms = (np.abs(matrix) @ np.sqrt(covariance.diagonal())) ** 2
    return np.sqrt(np.where(variance > _ROUNDING * terms, variance, 0.0))


def t_test(
    value: Array, covariance: Array, matrix: Array, null: Array, df: float
) -> ContrastResults:
    """Test each row of Rb = q against t(`df`), which is the normal where `df` is infinite."""
    effect, sd = matrix @ value, deviations(matrix, covariance)
    statistic = (effect - null) / np.where(sd > 0, sd, np.nan)
    if math.isinf(df):
        return ContrastResults(effect=effect, statistic=statistic, sd=sd, distribution="norm")
    return ContrastResults(effect=effect, t=statistic, sd=sd, df_denom=df)


def wald_statistic(
    value: Array, covariance: Array, matrix: Array, null: Array, most: int | None = None
) -> tuple[float, int]:
    """Return (Rb − q)′ (RVR′)⁻ (Rb − q) and its degrees of freedom, in any units.

    Clusters measure the variance in at `most` so many directions. In others it is that of repeats.
    """
    sd = deviations(matrix, covariance)
    tested = sd > 0
    if not tested.any():
        raise SpecificationError("The hypothesis concerns only values that are held fixed.")
    scaled = matrix[tested] / sd[tested, None]
    values, vectors = _spectrum(scaled @ covariance @ scaled.T)
    if most:
        values, vectors = values[-most:], vectors[:, -most:]
    if len(values) < len(matrix):
        Finding(
            "restrictions",
            f"Only {len(values)} of the {len(matrix)} restrictions can be tested: the others are "
            "held fixed, follow from these, or outnumber the clusters.",
        ).warn()
    gap = (scaled @ value - null[tested] / sd[tested]) @ vectors
    return float(gap**2 @ (1 / values)), len(values)


def critical_value(alpha: float, df: float, covariance: Array | None = None) -> float:
    """Return how many standard errors a 1 − `alpha` interval reaches to each side.

    Given a `covariance`, the intervals hold all at once: the value is then the quantile of the
    largest |t| (Montiel Olea and Plagborg-Møller, 2019), from seeded draws.
    """
    if not 0 < alpha < 1:
        raise SpecificationError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    pointwise = float(stats.t.isf(alpha / 2, df))
    if covariance is None or (free := covariance.diagonal() > 0).sum() < 2:
        return pointwise
    sd = np.sqrt(covariance.diagonal()[free])
    values, vectors = _spectrum(covariance[free][:, free] / sd / sd[:, None])
    # The symmetric root does not depend on the signs that the eigenvectors happen to have.
    root = vectors * np.sqrt(values) @ vectors.T
    random = np.random.default_rng(0)
    batches = (random.standard_normal((_DRAWS, len(root))) @ root for _ in range(_BATCHES))
    largest = np.concatenate([np.abs(batch).max(1) for batch in batches])
    if not math.isinf(df):
        largest /= np.sqrt(random.chisquare(df, len(largest)) / df)
    return max(pointwise, float(np.quantile(largest, 1 - alpha)))


def _spectrum(correlation: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(correlation)
    kept = values > _ROUNDING * len(values) * values[-1]
    return values[kept], vectors[:, kept]
