"""An outcome with ordered levels."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from smdml.families.base import Family
from smdml.families.special import FAR, log_normal_between


@dataclass(frozen=True)
class OrderedLevels(Family):
    """P(y ≤ j) = F(cutⱼ − xβ), for J `levels`.

    ``y`` is (1, n), the level's number from 0. ``eta`` is (J, n): xβ, then the cut points.
    """

    levels: int

    @abstractmethod
    def log_between(self, a: Tensor, b: Tensor) -> Tensor:
        """Return log(F(b) − F(a))."""

    @abstractmethod
    def inverse(self, u: Tensor) -> Tensor:
        """Return F⁻¹(u)."""

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        level = y.long()
        return self.log_between(*_edges(eta).gather(0, torch.cat([level, level + 1])))

    def start(self, y: Tensor) -> Tensor:
        counts = torch.bincount(y[0].long(), minlength=self.levels).to(y.dtype) + 0.5
        return pad(self.inverse(counts.cumsum(0)[:-1] / counts.sum()), (1, 0))[:, None]

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        return (eta[0] + self.inverse(u) > eta[1:]).sum(0, keepdim=True).to(y.dtype)

    def quadrature(self, y: Tensor, eta: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [(torch.full_like(y, j), p) for j, p in enumerate(self.probabilities(y, eta))]

    def probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y = j), shape (J, n)."""
        edges = _edges(eta)
        return self.log_between(edges[:-1], edges[1:]).exp()

    def cumulative(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y ≤ j), shape (J, n)."""
        # Summed, the last is one but for rounding, on which regressors would have an effect.
        return pad(self.probabilities(y, eta)[:-1].cumsum(0), (0, 0, 0, 1), value=1.0)


@dataclass(frozen=True)
class OrderedLogistic(OrderedLevels):
    """F is the logistic distribution."""

    def log_between(self, a: Tensor, b: Tensor) -> Tensor:
        return logsigmoid(b) + logsigmoid(-a) + torch.log(-torch.expm1(a - b))

    def inverse(self, u: Tensor) -> Tensor:
        return u.logit()


@dataclass(frozen=True)
class OrderedNormal(OrderedLevels):
    """F is the standard normal distribution."""

    def log_between(self, a: Tensor, b: Tensor) -> Tensor:
        return log_normal_between(a, b)

    def inverse(self, u: Tensor) -> Tensor:
        return torch.special.ndtri(u)


def _edges(eta: Tensor) -> Tensor:
    """Return the limits of the error for each level, shape (J + 1, n)."""
    far = torch.full_like(eta[:1], FAR)
    return torch.cat([-far, eta[1:] - eta[0], far])
