"""W on a common scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_LINEAR_RANGE = 3.0


@dataclass(frozen=True)
class Scaling:
    """Centres and scales, each (d, 1), that a few outliers cannot move."""

    centre: Tensor
    scale: Tensor

    @classmethod
    def of(cls, w: Tensor) -> Scaling:
        """Learn the scaling of `w` (d, n)."""
        values = w[:, :: 1 + w.shape[1] // 100_000].cpu().numpy()
        low, high = np.quantile(values, [0.02, 0.98], axis=1, keepdims=True)
        core = values.clip(low, high)
        # A rare dummy has no spread once clipped, and is no outlier.
        rare = (np.ptp(values, axis=1, keepdims=True) + np.abs(low) * 1e-9) / 6
        scale = np.where(high > low, core.std(axis=1, keepdims=True), rare)
        centre = core.mean(axis=1, keepdims=True)
        return cls(w.new_tensor(centre), w.new_tensor(np.where(scale > 0, scale, 1.0)))

    def __call__(self, w: Tensor) -> Tensor:
        """Return standardised W in float32, its far tails drawn in."""
        z = ((w - self.centre) / self.scale).float()
        near = z.clamp(-_LINEAR_RANGE, _LINEAR_RANGE)
        return near + torch.asinh(z - near).clamp(-_LINEAR_RANGE, _LINEAR_RANGE)
