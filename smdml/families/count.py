"""Counts."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.families.base import Family


@dataclass(frozen=True)
class PoissonCount(Family):
    """A Poisson count. ``y`` is (1, n); ``eta`` is (1, n), the log of the mean."""

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return (y * eta - eta.exp() - torch.lgamma(y + 1)).squeeze(0)

    def start(self, y: Tensor) -> Tensor:
        return torch.log((y + y.mean()) / 2)

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y]."""
        return eta[0].exp()
