"""A normal outcome that is seen only in a selected sample."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor
from torch.special import ndtr, ndtri

from smdml.families.base import Family
from smdml.numerics import LOG_SQRT_2PI, log_ndtr

_NODES = list(zip(*(part.tolist() for part in hermegauss(7)), strict=True))


@dataclass(frozen=True)
class SelectedNormal(Family):
    """y = μ + σe is seen where a + u > 0. e and u are standard normal, with correlation ρ.

    ``y`` is (3, n): 1 where the row is selected; the outcome, which may be any number elsewhere;
    and 1 where the row lacks a regressor of μ, so that μ cannot be predicted.
    ``eta`` is (4, n): μ, a, log σ and atanh ρ.
    """

    @property
    def outcome_size(self) -> int:
        return 2

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        mean, index, log_sigma, atanh_rho = eta
        selected = y[0]
        z = selected * (y[1] - mean) * torch.exp(-log_sigma)
        log_density = -0.5 * z * z - log_sigma - LOG_SQRT_2PI
        given_outcome = _given_error(index, atanh_rho, z)
        return selected * log_density + log_ndtr(torch.where(selected == 1, given_outcome, -index))

    def start(self, y: Tensor) -> Tensor:
        seen, zeros = y[1, y[0] == 1], torch.zeros_like(y[0])
        mean = torch.where(y[0] == 1, y[1], seen.mean())
        return torch.stack([mean, 2.5 * y[0] - 1.25, zeros + seen.std().log(), zeros])

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        """The leading digits of `u` draw the selection, and its later digits the outcome."""
        rho, error = eta[3].tanh(), ndtri(u)
        own = ndtri((u * 2**20).frac().clamp(1e-10, 1 - 1e-10))
        selected = (eta[1] + error > 0).to(y.dtype)
        value = eta[0] + eta[2].exp() * (rho * error + own / eta[3].cosh())
        return torch.stack([selected, selected * value, y[2]])

    def quadrature(self, y: Tensor, eta: Tensor) -> list[tuple[Tensor, Tensor]]:
        # Gauss–Hermite nodes around the mean and variance that e has among the selected.
        mean, index, log_sigma, atanh_rho = eta
        rho, mills = atanh_rho.tanh(), self.mills(y, eta)
        spread = (1 - rho**2 * mills * (mills + index)).clamp_min(1e-12).sqrt()
        nodes, weights = eta.new_tensor(_NODES).T[..., None]
        z = rho * mills + spread * nodes
        log_ratio = 0.5 * (nodes**2 - z**2) + log_ndtr(_given_error(index, atanh_rho, z))
        chances = (weights.log() + log_ratio).softmax(0) * ndtr(index)
        ones, values = torch.ones_like(mean), mean + log_sigma.exp() * z
        seen = [torch.stack([ones, value, y[2]]) for value in values]
        unseen = torch.stack([0 * ones, mean, y[2]])
        return [(unseen, ndtr(-index)), *zip(seen, chances, strict=True)]

    def latent(self, y: Tensor, eta: Tensor) -> Tensor:
        """μ, the mean that the outcome would have if everyone's were seen."""
        return eta[0].masked_fill(y[2] == 1, torch.nan)

    def prob(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(selected) = Φ(a)."""
        return 0.5 * torch.erfc(-eta[1] * 0.5**0.5)

    def mills(self, y: Tensor, eta: Tensor) -> Tensor:
        """The inverse Mills ratio, φ(a) / Φ(a)."""
        return torch.exp(-0.5 * eta[1] ** 2 - LOG_SQRT_2PI - log_ndtr(eta[1]))

    def observed(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y | selected] = μ + ρσ φ(a) / Φ(a)."""
        return self.latent(y, eta) + eta[3].tanh() * eta[2].exp() * self.mills(y, eta)

    def expected(self, y: Tensor, eta: Tensor) -> Tensor:
        """E[y], with zero for those who are not selected."""
        return self.prob(y, eta) * self.observed(y, eta)


def _given_error(index: Tensor, atanh_rho: Tensor, z: Tensor) -> Tensor:
    """Return (a + ρz) / √(1 − ρ²), the index of selection once e is known to be z."""
    return index * atanh_rho.cosh() + z * atanh_rho.sinh()
