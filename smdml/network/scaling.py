"""W as the networks see it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr
from torch import Tensor

_LINEAR_RANGE = 3.0
_SAMPLE_ROWS = 50_000
_SCORES = np.linspace(-2.5, 2.5, 11)


@dataclass(frozen=True)
class Scaling:
    """The inputs: each column of W standardised, then normal scores, then jumps.

    Attributes
    ----------
    centre, scale
        (d, 1), from all but the tails, so that outliers cannot move them.
    skewed, knots
        The columns (s,) that also enter by their normal scores, and their quantiles (s, 11).
        Income may act through its level or its logarithm; training picks.
    jumping, thresholds
        The columns (j,) that also enter as indicators of lying above a threshold (j, 1).
    """

    centre: Tensor
    scale: Tensor
    skewed: Tensor
    knots: Tensor
    jumping: Tensor
    thresholds: Tensor

    @classmethod
    def of(cls, w: Tensor, jumps: list[tuple[int, float]]) -> Scaling:
        """Learn the scaling of `w` (d, n), given the column and threshold of each jump."""
        values = w[:, :: 1 + w.shape[1] // _SAMPLE_ROWS].numpy()
        quantiles = np.quantile(values, [0.02, 0.98, *ndtr(_SCORES)], axis=1).T
        low, high, knots = np.split(quantiles, [1, 2], axis=1)
        core = values.clip(low, high)
        # A rare dummy has no spread once clipped, and is no outlier.
        rare = (w.amax(1) - w.amin(1)).numpy()[:, None] / 6 + 1e-9 * np.abs(low)
        scale = np.where(high > low, core.std(axis=1, keepdims=True), rare)
        skewed = np.flatnonzero([_is_skewed(row) for row in knots])
        return cls(
            w.new_tensor(core.mean(axis=1, keepdims=True)),
            w.new_tensor(np.where(scale > 0, scale, 1.0)),
            torch.tensor(skewed),
            w.new_tensor(knots[skewed]),
            torch.tensor([column for column, _ in jumps], dtype=torch.int64),
            w.new_tensor([threshold for _, threshold in jumps])[:, None],
        )

    def __call__(self, w: Tensor) -> Tensor:
        """Return the inputs (d + s + j, n) in float32."""
        z = ((w - self.centre) / self.scale).float()
        near = z.clamp(-_LINEAR_RANGE, _LINEAR_RANGE)
        z = near + torch.asinh(z - near).clamp(-_LINEAR_RANGE, _LINEAR_RANGE)
        pairs = zip(w[self.skewed].numpy(), self.knots.numpy(), strict=True)
        scores = [z.new_tensor(_normal_scores(values, knots))[None] for values, knots in pairs]
        return torch.cat([z, *scores, 2 * (w[self.jumping] > self.thresholds).float() - 1])


def _is_skewed(knots: NDArray[np.float64]) -> bool:
    """Say whether a column of many values is far from linear in its normal scores."""
    return len(np.unique(knots)) > 4 and bool(np.corrcoef(knots, _SCORES)[0, 1] < 0.95)


def _normal_scores(values: NDArray[np.float64], knots: NDArray[np.float64]) -> NDArray[np.float64]:
    distinct, which = np.unique(knots, return_inverse=True)
    weights = np.exp(-(_SCORES**2) / 2)
    scores = np.bincount(which, weights * _SCORES) / np.bincount(which, weights)
    return np.interp(values, distinct, scores)
