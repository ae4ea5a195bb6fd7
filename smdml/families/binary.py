"""Outcomes of 0 or 1."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smdml.families.base import Family
from smdml.numerics import log_ndtr


@dataclass(frozen=True)
class BinaryLogit(Family):
    """P(y = 1) = 1 / (1 + exp(−η)). ``y`` and ``eta`` are (1, n)."""

    canonical = True

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return logsigmoid((2 * y - 1) * eta).squeeze(0)

    def start(self, y: Tensor) -> Tensor:
        return 4 * y - 2

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        return (u > 1 - self.mean(y, eta)).to(eta.dtype)[None]

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y = 1)."""
        return eta[0].sigmoid()

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Var(y)."""
        return self.mean(y, eta) * self.mean(y, -eta)

    def deviance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Twice what a perfect mean would add to the log-likelihood."""
        return -2 * self.loglike(y, eta)


@dataclass(frozen=True)
class BinaryProbit(BinaryLogit):
    """P(y = 1) = Φ(η). ``y`` and ``eta`` are (1, n)."""

    canonical = False

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return log_ndtr((2 * y - 1) * eta).squeeze(0)

    def start(self, y: Tensor) -> Tensor:
        return 2.5 * y - 1.25

    def quadrature(self, y: Tensor, eta: Tensor) -> list[tuple[Tensor, Tensor]]:
        outcomes = torch.zeros_like(y), torch.ones_like(y)
        return [(outcome, self.loglike(outcome, eta).exp()) for outcome in outcomes]

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y = 1)."""
        return 0.5 * torch.erfc(-eta[0] * 0.5**0.5)


@dataclass(frozen=True)
class LocalLogit(BinaryLogit):
    """A logit whose log-odds are `pace` · η + `level`, with its score still y − P(y = 1).

    It stands for one row of a conditional likelihood. ``y`` is (3, n): the outcome, pace and level.
    """

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return super().loglike(y[:1], y[1] * eta + y[2]) / y[1]
