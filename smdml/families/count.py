"""Counts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy import stats
from torch import Tensor
from torch.nn.functional import logsigmoid

from smdml.families.base import Family
from smdml.families.special import by_count, log1p_exp, stirling_error, through_scipy


@dataclass(frozen=True)
class PoissonCount(Family):
    """A Poisson count. ``y`` is (1, n); ``eta`` is (1, n), the log of the mean.

    `largest` is the last count that `probabilities` lists.
    """

    largest: int = 0
    canonical = True

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return (y * eta - eta.exp() - torch.lgamma(y + 1)).squeeze(0)

    def start(self, y: Tensor) -> Tensor:
        return torch.log((y + y.mean()) / 2)

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        return through_scipy(stats.poisson.ppf, u, eta[0].exp()).clamp_min(0)[None]

    def effect(self, y: Tensor, eta: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
        """The fixed effect of a group, which matches its `mean` count."""
        centre = mean(eta)
        return (mean(y).clamp_min(1e-30) / mean((eta - centre).exp())).log() - centre

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y]."""
        return eta[0].exp()

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Var(y)."""
        return eta[0].exp()

    def deviance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Twice what a perfect mean would add to the log-likelihood."""
        perfect = torch.cat([y.log().clamp_min(-500), eta[1:]])
        return 2 * (self.loglike(y, perfect) - self.loglike(y, eta))

    def prob_zero(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y = 0)."""
        return self.loglike(torch.zeros_like(y), eta).exp()

    def probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(y = 0), P(y = 1), …, shape (largest + 1, n)."""
        counts = (torch.full_like(y, count) for count in range(self.largest + 1))
        return torch.stack([self.loglike(count, eta) for count in counts]).exp()


@dataclass(frozen=True)
class NegativeBinomialCount(PoissonCount):
    """A count with mean μ and variance μ + αμ². ``eta`` is (2, n): log μ and log α.

    As α → 0 it becomes the Poisson, and the log-likelihood is arranged to keep its digits there.
    """

    edge_indices = (1,)
    limit = "the Poisson model"
    canonical = False

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        count, (log_mean, log_alpha) = y[0], eta
        return by_count(_free_of_mean, count, log_alpha) - _side(count, log_mean, log_alpha)[0]

    def start(self, y: Tensor) -> Tensor:
        alpha = ((y.var() - y.mean()) / y.mean() ** 2).clamp(0.1, 2)
        return torch.cat([super().start(y), alpha.log().expand_as(y)])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        # Any nearer the Poisson, the chance of success would round to one.
        log_alpha = eta[1].double().clamp_min(-18)
        size, chance = torch.exp(-log_alpha), torch.sigmoid(-eta[0] - log_alpha)
        return through_scipy(stats.nbinom.ppf, u, size, chance).clamp_min(0)[None]

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Var(y) = μ + αμ²."""
        return eta[0].exp() + torch.exp(eta[1] + 2 * eta[0])


@dataclass(frozen=True)
class InflatedPoissonCount(PoissonCount):
    """Zero with probability π, and otherwise Poisson. ``eta`` is (2, n): log μ and logit π."""

    deviance = None  # type: ignore[assignment]
    edge_indices = (1,)
    limit = "the Poisson model"
    canonical = False

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        poisson, log_odds = super().loglike(y, eta[:1]), eta[1]
        # A zero has two sources. Expanding about the likelier keeps both tails exact.
        zero = y[0] == 0
        inflated = zero & (log_odds > poisson)
        gap = torch.where(inflated, poisson - log_odds, log_odds - poisson)
        likelier = torch.where(inflated, logsigmoid(log_odds), poisson - log1p_exp(log_odds))
        return likelier + zero * log1p_exp(gap)

    def start(self, y: Tensor) -> Tensor:
        return torch.cat([super().start(y), torch.full_like(y, -1.0)])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        beyond = 1 - (1 - u) / torch.sigmoid(-eta[1])
        return super().quantile(y, eta, beyond.clamp_min(0))

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y] = (1 − π) μ."""
        return torch.exp(eta[0] + logsigmoid(-eta[1]))

    def variance(self, y: Tensor, eta: Tensor) -> Tensor:
        """Var(y) = (1 − π) μ (1 + πμ)."""
        return self.mean(y, eta) * (1 + torch.exp(eta[0] + logsigmoid(eta[1])))

    def mean_main(self, y: Tensor, eta: Tensor) -> Tensor:
        """μ, the mean of the Poisson part."""
        return eta[0].exp()

    def prob_main(self, y: Tensor, eta: Tensor) -> Tensor:
        """1 − π, the probability of the Poisson part."""
        return torch.sigmoid(-eta[1])


def _free_of_mean(count: Tensor, log_alpha: Tensor) -> Tensor:
    """Return the terms of the negative binomial's log-likelihood that do not hold μ."""
    log_count = count.log().clamp_min(-1e4)
    side, log1p = _side(count, log_count, log_alpha)
    # The log-gammas, by Stirling's formula and its error.
    errors = stirling_error(torch.stack([log1p - log_alpha, -log_alpha]))
    constant = count * (log_count - 1) - torch.lgamma(count + 1)
    return side + (errors[0] - errors[1]) - 0.5 * log1p + constant


def _side(count: Tensor, log_x: Tensor, log_alpha: Tensor) -> tuple[Tensor, Tensor]:
    """Return y log(1/x + α) + log(1 + αx)/α, less y log α where αy is large; and log(1 + αx).

    The likelihood holds this at x = y less this at x = μ, so what is taken away cancels on paper.
    """
    log_product = log_x + log_alpha
    log1p = log1p_exp(log_product)
    # No count lies at this threshold, so rounding cannot put the two sides in different forms.
    dispersed = count > torch.exp(-log_alpha.detach()) + 1 / math.pi
    logs = count * torch.where(dispersed, log1p_exp(-log_product), log1p - log_x)
    if not (small := log_product < -9).any():
        return logs + log1p * torch.exp(-log_alpha), log1p
    # The ratio tends to x as α → 0.
    p = torch.where(small, log_product, -9).exp()
    series = torch.where(small, log_x, 0).exp() * (1 - p * (1 / 2 - p * (1 / 3 - p / 4)))
    ratio = torch.where(small, series, log1p * torch.exp(-torch.where(small, 0, log_alpha)))
    return logs + ratio, log1p
