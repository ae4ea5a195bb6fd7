"""A model of choice in willingness-to-pay space: V = β · (price − Σ wtpₖ xₖ)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from smdml.families.tastes import Tastes
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import IndexBlock, Indices
from smdml.likelihood.information import Information
from smdml.likelihood.newton import maximize

#: Steps in preference space, where the likelihood is concave. The last ones are left to the search
#: itself, so that it sees any separation.
_FIRST_STEPS = 4


@dataclass(frozen=True)
class WtpLikelihood(IndexLikelihood):
    """The likelihood whose `indices` are linear in the coefficients that the `space` gives."""

    space: Tastes

    @property
    def tastes(self) -> Tastes:
        return self.space

    @property
    def plain(self) -> IndexLikelihood:
        """The same likelihood, in preference space."""
        return IndexLikelihood(self.family, self.y, self.indices, self.weights)

    def map(self, change: Callable[[Tensor], Tensor]) -> WtpLikelihood:
        plain = self.plain.map(change)
        return replace(self, y=plain.y, indices=plain.indices, weights=plain.weights)

    def loglikeobs(self, theta: Tensor) -> Tensor:
        return self.plain.loglikeobs(self._coefficients(theta))

    def score_obs(self, theta: Tensor) -> Tensor:
        scores = self.plain.score_obs(self._coefficients(theta))
        with torch.enable_grad():
            each = theta.detach().view(len(theta), -1).expand_as(scores).clone().requires_grad_()
            return torch.autograd.grad((self._coefficients(each) * scores).sum(), each)[0]

    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        value, gradient, hessian = self.plain.totals(self._coefficients(theta))
        price, valued = self._price, self._valued(theta)
        jacobian = torch.where(valued, -theta[price], 1.0).diag()
        jacobian[:, price] -= theta * valued
        bend = torch.zeros_like(hessian)
        bend[price] = -gradient * valued
        return value, gradient @ jacobian, jacobian.T @ hessian @ jacobian + bend + bend.T

    def expected_information(self, theta: Tensor) -> Information:
        found = self.plain.expected_information(self._coefficients(theta))
        return replace(found, indices=self._tangent(theta))

    def observed_information(self, theta: Tensor) -> Information:
        """The map's own curvature is left out: it multiplies the score, whose mean is zero."""
        found = self.plain.observed_information(self._coefficients(theta))
        return replace(found, indices=self._tangent(theta))

    def starting_equations(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Begin in preference space, since no search here can take the price through zero."""
        further = ~np.isin(np.arange(len(theta)), self.indices.blocks[0].positions)
        limits = Constraints.none(len(theta)).holding(further, np.ones(len(theta)))
        found = torch.from_numpy(maximize(self.plain, limits, None, _FIRST_STEPS).theta)
        guess = torch.where(self._valued(theta), -found / found[self._price], found)
        return guess.nan_to_num(0, 0, 0) - theta, torch.eye(len(theta), dtype=theta.dtype)

    def draw(self, theta: Tensor, rng: np.random.Generator) -> WtpLikelihood:
        return replace(self, y=self.plain.draw(self._coefficients(theta), rng).y)

    def outcome(self, method: str, theta: Tensor, shift: Indices | None = None) -> Tensor:
        return self.plain.outcome(method, self._coefficients(theta), shift)

    def without_regressors(self) -> IndexLikelihood:
        return self.plain.without_regressors()

    @property
    def _price(self) -> int:
        assert self.space.price is not None
        return self.space.price

    def _valued(self, theta: Tensor) -> Tensor:
        """Mark the parameters (p,) that are a willingness to pay."""
        positions = torch.arange(len(theta), device=theta.device)
        return (positions < len(self.space.names)) & (positions != self._price)

    def _coefficients(self, theta: Tensor) -> Tensor:
        valued = self._valued(theta).view(-1, *[1] * (theta.ndim - 1))
        return torch.where(valued, -theta[self._price] * theta, theta)

    def _tangent(self, theta: Tensor) -> Indices:
        """Return the linear indices that have the utilities' derivatives at `theta`."""
        (first, *rest), valued = self.indices.blocks, self._valued(theta)
        theta = theta.reshape(len(theta), -1)
        worth = (first.values * (theta * valued[:, None])[first.positions]).sum(1, keepdim=True)
        values = (
            first.values * torch.where(valued[:, None], -theta[self._price], 1)[first.positions]
        )
        positions = torch.cat([first.positions, 0 * first.positions[:, :1] + self._price], 1)
        block = IndexBlock(torch.cat([values, -worth], 1), positions)
        return replace(self.indices, blocks=(block, *rest))
