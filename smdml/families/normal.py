"""Normal outcomes, seen in full, censored or in brackets."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor
from torch.special import ndtr, ndtri

from smdml.families.base import Family
from smdml.families.special import FAR, log_normal_between
from smdml.numerics import LOG_SQRT_2PI, log_ndtr


@dataclass(frozen=True)
class Normal(Family):
    """Least squares. ``y`` is (1, n); ``eta`` is (1, n), the mean. σ is profiled out."""

    sigma: float = 1.0
    canonical = quadratic = True

    @property
    def curvature(self) -> float:
        return self.sigma**-2

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        z = (y - eta).squeeze(0) / self.sigma
        return torch.rsub(z.square(), -math.log(self.sigma) - LOG_SQRT_2PI, alpha=0.5)

    def start(self, y: Tensor) -> Tensor:
        return y

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        return eta + self.sigma * ndtri(u)

    def effect(self, y: Tensor, eta: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
        """The fixed effect of a group: its `mean` residual."""
        return mean(y - eta)

    def profile(self, y: Tensor, eta: Tensor, weights: Tensor) -> Normal:
        variance = (y[0] - eta[0]).square_() @ weights / weights.sum()
        # An exact fit leaves rounding error alone, and that is its scale.
        rounding = 1e-15 * max(-float(y.min()), float(y.max())) or 1e-15
        return Normal(max(math.sqrt(variance), rounding))

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y]."""
        return eta[0]

    def deviance(self, y: Tensor, eta: Tensor) -> Tensor:
        """The squared residual."""
        return (y[0] - eta[0]) ** 2


@dataclass(frozen=True)
class PooledNormal(Family):
    """Least squares on each of a case's alternatives. ``y`` and ``eta`` are (J, n).

    Both are zero for one that is not on offer. `offered` is the mean number that are.
    """

    sigma: float
    offered: float
    canonical = True

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return -0.5 * ((y - eta) / self.sigma).square().sum(0)

    def start(self, y: Tensor) -> Tensor:
        return y

    def profile(self, y: Tensor, eta: Tensor, weights: Tensor) -> PooledNormal:
        variance = (y - eta).square().sum(0) @ weights / weights.sum()
        return PooledNormal(math.sqrt(variance / self.offered), self.offered)


@dataclass(frozen=True)
class CensoredNormal(Family):
    """A normal outcome that is recorded at its limit when it falls beyond it.

    ``y`` is (3, n): value, left limit, right limit; an absent limit is infinite.
    ``eta`` is (2, n): the latent mean and the log of its standard deviation.
    """

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        value, left, right = y
        mean, log_sigma = eta
        # A censored value equals its limit, so no infinity reaches a gradient.
        z = (value - mean) * torch.exp(-log_sigma)
        log_density = -0.5 * z * z - log_sigma - LOG_SQRT_2PI
        log_tail = log_ndtr(torch.where(value <= left, z, -z))
        return torch.where((left < value) & (value < right), log_density, log_tail)

    def start(self, y: Tensor) -> Tensor:
        return torch.stack([y[0], y[0].std().log().expand_as(y[0])])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        _, left, right = y
        value = torch.clamp(eta[0] + eta[1].exp() * ndtri(u), left, right)
        return torch.stack([value, left, right])

    def quadrature(self, y: Tensor, eta: Tensor) -> list[tuple[Tensor, Tensor]]:
        below, upto = ndtr(_standard_limits(y[1:], eta))
        # Each limit is an atom; between them, Gauss–Hermite nodes on the scale of quantiles.
        nodes = [(below / 2, below), ((1 + upto) / 2, 1 - upto)]
        nodes += [(torch.lerp(below, upto, u), (upto - below) * p) for u, p in QUANTILE_NODES]
        return [(self.quantile(y, eta, u.clamp(1e-15, 1 - 1e-15)), p) for u, p in nodes]

    def latent(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y*], the mean before censoring."""
        return eta[0]

    def prob(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(left < y < right)."""
        return log_normal_between(*_standard_limits(y[1:], eta)).exp()

    def truncated(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y | left < y < right] = μ + σ (φ(a) − φ(b)) / (Φ(b) − Φ(a))."""
        limits = _standard_limits(y[1:], eta)
        log_density = -0.5 * limits**2 - LOG_SQRT_2PI
        at_left, at_right = torch.exp(log_density - log_normal_between(*limits))
        return eta[0] + eta[1].exp() * (at_left - at_right)

    def observed(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y], the mean of the outcome as recorded."""
        a, b = _standard_limits(y[1:], eta)
        left, right = y[1:].nan_to_num(posinf=0.0, neginf=0.0)
        return left * ndtr(a) + right * ndtr(-b) + self.prob(y, eta) * self.truncated(y, eta)


@dataclass(frozen=True)
class IntervalNormal(Family):
    """A normal outcome that is known only to lie between two limits.

    ``y`` is (2, n): the lower and the upper limit, infinite where open and equal for a point.
    ``eta`` is (2, n): the mean and the log of the standard deviation.
    """

    @property
    def outcome_size(self) -> int:
        return 2

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        a, b = _standard_limits(y, eta)
        span = (y[1] - y[0]).nan_to_num(posinf=0.0)
        middle, width = (a + b) / 2, span * torch.exp(-eta[1])
        # Across a narrow interval Φ cancels, so the density is integrated instead.
        reach = 0.02 if y.dtype == torch.float64 else 0.3
        narrow = y.isfinite().all(0) & (width * (1 + middle.abs()) < reach)
        middle, width = middle * narrow, width * narrow
        log_density = -0.5 * middle * middle - eta[1] - LOG_SQRT_2PI
        log_span = torch.where(span > 0, span, 1).log() + width**2 * (middle**2 - 1) / 24
        wide = log_normal_between(torch.where(narrow, -1, a), torch.where(narrow, 1, b))
        return torch.where(narrow, log_density + log_span, wide)

    def start(self, y: Tensor) -> Tensor:
        middle = torch.where(y.isfinite(), y, y.flip(0)).mean(0)
        spread = y[y.isfinite()].std()
        return torch.stack([middle, spread.log().expand_as(middle)])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        """A point stays a point. Other draws fall in the brackets that all rows share or, if the
        rows' intervals overlap, below, within or above the row's own.
        """
        value = eta[0] + eta[1].exp() * ndtri(u)
        point, ends = y[0] == y[1], y.new_tensor([[-torch.inf], [torch.inf]])
        edges, places = torch.cat([y[:, ~point], ends], 1).unique(return_inverse=True)
        if (places.diff(dim=0)[:, :-1] == 1).all():
            upper = torch.searchsorted(edges, value)
            return torch.where(point, value, edges[torch.stack([upper - 1, upper])])
        edges = torch.cat([ends[:1].expand(1, len(u)), y, ends[1:].expand(1, len(u))])
        lower = (value > y).sum(0)
        return torch.where(point, value, edges.gather(0, torch.stack([lower, lower + 1])))

    def mean(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y*], the mean of the outcome itself."""
        return eta[0]


def _standard_limits(limits: Tensor, eta: Tensor) -> Tensor:
    """Return the limits in standard deviations from the mean, an absent one far but finite."""
    z = (limits.nan_to_num(posinf=0.0, neginf=0.0) - eta[0]) * torch.exp(-eta[1])
    return torch.where(limits.isfinite(), z, FAR * limits.sign())


#: Gauss–Hermite nodes as levels of quantiles, each with its weight.
QUANTILE_NODES = [
    (0.5 * math.erfc(-z / math.sqrt(2)), float(weight) / math.sqrt(2 * math.pi))
    for z, weight in zip(*hermegauss(5), strict=True)
]
