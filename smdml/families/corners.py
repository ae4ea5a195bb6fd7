"""Outcomes that pile up at a corner: amounts that are often zero, and shares of 0 or 1."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smdml.families.base import Family
from smdml.families.normal import QUANTILE_NODES
from smdml.families.positive import GammaAmount

_AMOUNT = GammaAmount()


@dataclass(frozen=True)
class HurdleGamma(Family):
    """A logit for y > 0, and above zero a gamma outcome with mean μ and variance μ²/k.

    ``y`` is (2, n): 1 where the amount is positive, and its log, which may be any number elsewhere.
    ``eta`` is (3, n): log μ, the log-odds of a positive amount, and log k.
    """

    @property
    def outcome_size(self) -> int:
        return 2

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        # A zero is given its own mean, so that nothing overflows in the part that it leaves out.
        amount = _AMOUNT.loglike(torch.where(y[0] == 1, y[1], eta[0].detach())[None], eta[::2])
        return logsigmoid((2 * y[0] - 1) * eta[1]) + y[0] * amount

    def start(self, y: Tensor) -> Tensor:
        positive = y[0] == 1
        own = _AMOUNT.start(y[1:, positive])[0]
        log_mean = own.mean().expand_as(y[0]).masked_scatter(positive, own)
        return torch.stack([log_mean, 4 * y[0] - 2, torch.zeros_like(log_mean)])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        beyond = 1 - (1 - u) / self.prob(y, eta)
        positive = (beyond > 0).to(y.dtype)
        amount = _AMOUNT.quantile(y, eta[::2], beyond.clamp_min(0))[0]
        return torch.stack([positive, positive * amount])

    def quadrature(self, y: Tensor, eta: Tensor) -> list[tuple[Tensor, Tensor]]:
        ones, chance = torch.ones_like(y[:1]), self.prob(y, eta)
        amounts = [
            (torch.cat([ones, _AMOUNT.quantile(y, eta[::2], u * ones[0])]), weight * chance)
            for u, weight in QUANTILE_NODES
        ]
        return [(torch.zeros_like(y), torch.sigmoid(-eta[1])), *amounts]

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y] = P(y > 0) μ."""
        return torch.exp(eta[0] + logsigmoid(eta[1]))

    def prob(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y > 0)."""
        return eta[1].sigmoid()

    def truncated(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y | y > 0] = μ."""
        return eta[0].exp()


@dataclass(frozen=True)
class LogitShare(Family):
    """A share with mean 1 / (1 + exp(−η)), by the Bernoulli quasi-likelihood.

    ``y`` and ``eta`` are (1, n). Only the mean is modelled, so no outcome can be drawn.
    Its variance is about `dispersion` times the Bernoulli's.
    """

    dispersion: float = 1.0
    canonical = True

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return (y * logsigmoid(eta) + (1 - y) * logsigmoid(-eta)).squeeze(0) / self.dispersion

    def start(self, y: Tensor) -> Tensor:
        return ((y + y.mean()) / 2).logit()

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y]."""
        return eta[0].sigmoid()

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Var(y), over the dispersion."""
        return self.mean(y, eta) * self.mean(y, -eta)

    def deviance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Twice what a perfect mean would add to the log-likelihood."""
        best = torch.xlogy(y[0], y[0]) + torch.xlogy(1 - y[0], 1 - y[0])
        return 2 * (best - self.dispersion * self.loglike(y, eta))
