"""Positive amounts, and shares."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from scipy.special import betaincinv, gammaincinv
from torch import Tensor
from torch.nn.functional import logsigmoid

from smdml.families.base import Family
from smdml.families.special import stirling_error, through_scipy
from smdml.numerics import LOG_SQRT_2PI


@dataclass(frozen=True)
class GammaAmount(Family):
    """A gamma outcome with mean μ and variance μ²/k.

    ``y`` is (1, n), the log of the amount, so that any units fit a float32.
    ``eta`` is (2, n): log μ and log k.
    """

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        log_mean, log_shape = eta
        gap = y[0] - log_mean
        scale = 0.5 * log_shape - stirling_error(log_shape) - LOG_SQRT_2PI
        return log_shape.exp() * (gap - gap.expm1()) + scale - y[0]

    def start(self, y: Tensor) -> Tensor:
        # Shrunk towards the mean, since the log of a tiny amount says little about μ.
        log_mean = y.logsumexp(1) - torch.log(y.new_tensor(y.shape[1]))
        return torch.cat([torch.logaddexp(y, log_mean) - 0.5, torch.zeros_like(y)])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        standard = through_scipy(gammaincinv, eta[1].exp(), u).clamp_min(torch.finfo(y.dtype).tiny)
        return (eta[0] - eta[1] + standard.log())[None]

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y]."""
        return eta[0].exp()

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Var(y) at k = 1."""
        return torch.exp(2 * eta[0])

    def deviance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Twice what a perfect mean would add to the log-likelihood, at k = 1."""
        return 2 * ((y[0] - eta[0]).expm1() - (y[0] - eta[0]))


@dataclass(frozen=True)
class BetaShare(Family):
    """A beta outcome with mean μ and variance μ(1 − μ)/(1 + φ).

    ``y`` is (1, n), the logit of the share, which unlike the share cannot round to one.
    ``eta`` is (2, n): logit μ and log φ.
    """

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        log_precision = eta[1]
        log_shares = logsigmoid(torch.cat([y, -y]))
        log_means = logsigmoid(torch.stack([eta[0], -eta[0]]))
        log_shapes = log_means + log_precision
        sides = log_shapes.exp() * (log_shares - log_means) - log_shares
        sides = sides + 0.5 * log_means - stirling_error(log_shapes)
        return sides.sum(0) + 0.5 * log_precision + stirling_error(log_precision) - LOG_SQRT_2PI

    def start(self, y: Tensor) -> Tensor:
        shares = y.sigmoid()
        return torch.cat([((shares + shares.mean()) / 2).logit(), torch.ones_like(y)])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        a, b = eta[1].exp() * torch.stack([eta[0], -eta[0]]).sigmoid()
        sides = [through_scipy(betaincinv, a, b, u), through_scipy(betaincinv, b, a, 1 - u)]
        log_share, log_rest = torch.stack(sides).clamp_min(torch.finfo(y.dtype).tiny).log()
        return (log_share - log_rest)[None]

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y]."""
        return eta[0].sigmoid()

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Var(y)."""
        return self.mean(y, eta) * self.mean(y, -eta) * torch.sigmoid(-eta[1])
