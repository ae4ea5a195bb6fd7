"""Outcomes of 0 or 1."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import logsigmoid

from smdml.families.base import Family


@dataclass(frozen=True)
class BinaryLogit(Family):
    """P(y = 1) = 1 / (1 + exp(−η)). ``y`` and ``eta`` are (1, n)."""

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return logsigmoid((2 * y - 1) * eta).squeeze(0)

    def start(self, y: Tensor) -> Tensor:
        return 4 * y - 2

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        return (u > 1 - self.mean(y, eta)).to(eta.dtype)[None]

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y = 1)."""
        return eta[0].sigmoid()
