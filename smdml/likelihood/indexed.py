"""The fast kind of likelihood: each row is a unit, and θ acts through linear indices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.likelihood.choices import ChoiceInformation, logit_hessian
from smdml.likelihood.derivatives import (
    expected_information,
    index_derivatives,
    index_score,
    observed_information,
)
from smdml.likelihood.indices import FEW_INDICES, IndexBlock, Indices
from smdml.likelihood.information import Information
from smdml.likelihood.likelihood import Edge, Likelihood
from smdml.numerics import cached_rows, join_chunks, row_jacobian, sum_chunks


@dataclass(frozen=True)
class IndexLikelihood(Likelihood):
    """Σᵢ weightsᵢ · ℓ(yᵢ, Dᵢθ), for a `family` on the data `y` (c, n).

    Autograd differentiates ℓ in the few indices, and the chain rule through D does the rest.
    """

    family: Family
    y: Tensor
    indices: Indices
    weights: Tensor

    def map(self, change: Callable[[Tensor], Tensor]) -> IndexLikelihood:
        indices = self.indices.map(change)
        return IndexLikelihood(self.family, change(self.y), indices, change(self.weights))

    def loglikeobs(self, theta: Tensor) -> Tensor:
        return self.family.loglike(self.y, self.indices(theta))

    def score_obs(self, theta: Tensor) -> Tensor:
        def scores(rows: slice) -> Tensor:
            part = self[rows]
            eta = part.indices(theta if theta.ndim == 1 else theta[:, rows])
            return part.indices.pullback(index_score(self.family, part.y, eta))

        return join_chunks(scores, len(self), self.indices.width)

    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        count, totals = self.indices.count, IndexLikelihood._by_index
        if self.family.curvature or self.is_wide_logit:
            totals = IndexLikelihood._by_variance
        elif count > FEW_INDICES and len(theta) < 2 * count:
            totals = IndexLikelihood._by_parameter
        return sum_chunks(lambda rows: totals(self[rows], theta), len(self), 2 * self.indices.width)

    def _by_index(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Return `totals`, with a backward pass for each index."""
        value, g, h = index_derivatives(self.family, self.y, self.indices(theta), self.weights)
        return value, self.indices.total_pullback(g), self.indices.total_hessian(h)

    def _by_parameter(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Return `totals`, with a backward pass for each parameter and no matrix for any row."""
        with torch.enable_grad():
            theta = theta.detach().requires_grad_()
            value = self.family.loglike(self.y, self.indices(theta)) @ self.weights
            (gradient,) = torch.autograd.grad(value, theta, create_graph=True)
            hessian = row_jacobian(gradient, theta)
        return value.detach(), gradient.detach(), (hessian + hessian.T) / 2

    def _by_variance(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Return `totals` of least squares or a logit, which need no second backward pass."""
        with torch.enable_grad():
            eta = self.indices(theta).requires_grad_()
            value = self.family.loglike(self.y, eta) @ self.weights
            gradient = self.indices.total_pullback(torch.autograd.grad(value, eta)[0])
        if self.family.curvature:
            hessian = -self.family.curvature * self.indices.total_hessian(self.weights[None, None])
            return value.detach(), gradient, hessian
        chances = self.family.log_probabilities(self.y, eta.detach()).exp()
        return value.detach(), gradient, logit_hessian(chances, self.indices, self.weights)

    @property
    def _many_choices(self) -> bool:
        return self.family.multinomial and self.indices.count > FEW_INDICES

    @property
    def is_wide_logit(self) -> bool:
        """Whether the indices are the utilities of a logit among many alternatives."""
        return self._many_choices and self.family.canonical

    @cached_property
    def compact(self) -> IndexLikelihood:
        """A logit whose alternatives share all parameters needs only those that each case has."""
        plain = type(self) is IndexLikelihood and self.is_wide_logit
        block, *others = self.indices.blocks
        if not plain or others or self.indices.offset is not None or not len(self):
            return self
        most, shared = int(self.y[1:].sum(0).max()), block.positions[:1]
        if most == len(block.values) or (block.positions != shared).any():
            return self
        cases, alternatives = self.y[1:].T.nonzero().T.contiguous()
        places = torch.arange(len(cases), device=cases.device) - torch.searchsorted(cases, cases)
        y = self.y.new_zeros(1 + most, len(self))
        values = block.values.new_zeros(most, shared.numel(), len(self))
        y[1 + places, cases], values[places, :, cases] = 1, block.values[alternatives, :, cases]
        y[0].index_add_(0, cases, (places * (alternatives == self.y[0, cases])).to(y))
        blocks = (IndexBlock(values, shared.repeat(most, 1)),)
        return replace(self, y=y, indices=replace(self.indices, blocks=blocks))

    def expected_information(self, theta: Tensor) -> Information:
        eta = self.indices(theta)
        if self._many_choices:
            return Information(ChoiceInformation(self.family, self.y, eta, True), self.indices)
        inner = expected_information(self.family, self.y, eta)
        return Information(cached_rows(inner, len(self), len(eta) ** 2, dim=-1), self.indices)

    @property
    def canonical(self) -> bool:
        return self.family.canonical

    @property
    def curvature(self) -> float | None:
        return self.family.curvature if type(self) is IndexLikelihood else None

    def observed_information(self, theta: Tensor) -> Information:
        family, y, eta = self.family, self.y, self.indices(theta)
        if self._many_choices:
            return Information(ChoiceInformation(family, y, eta, False), self.indices)
        return Information(lambda r: observed_information(family, y[:, r], eta[:, r]), self.indices)

    def starting_equations(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Regress the family's own starting indices on the regressors."""
        gap = self.family.start(self.y) - self.indices(theta)

        def moments(rows: slice) -> tuple[Tensor, ...]:
            part = self[rows]
            gram = part.indices.total_diagonal(part.weights.expand(len(gap), -1))
            return part.indices.total_pullback(gap[:, rows] * part.weights), gram

        return sum_chunks(moments, len(self), self.indices.width)

    def draw(self, theta: Tensor, rng: np.random.Generator) -> IndexLikelihood:
        levels = torch.from_numpy(rng.random(len(self)))
        family = self.profiled(theta).family
        return replace(self, y=family.quantile(self.y, self.indices(theta), levels))

    def outcome(self, method: str, theta: Tensor, shift: Indices | None = None) -> Tensor:
        eta = self.indices(theta) if shift is None else self.indices(theta) + shift(theta)
        return torch.atleast_2d(getattr(self.family, method)(self.y, eta))

    def shift_to(self, other: IndexLikelihood) -> Indices:
        return other.indices.less(self.indices)

    def profiled(self, theta: Tensor) -> IndexLikelihood:
        if self.family.profile is None or not len(self):
            return self
        return replace(self, family=self.family.profile(self.y, self.indices(theta), self.weights))

    def edges(self, theta: Tensor) -> list[Edge]:
        found = []
        for index in self.family.edge_indices:
            positions = self.indices.positions_of(index)
            unit = self.weights.new_zeros(self.indices.count, self.indices.count, 1)
            unit[index, index] = 1
            gram = self.indices.total_hessian(unit * self.weights).numpy() / len(self)
            found.append(Edge(self.indices(theta)[index], positions, gram, self.family.limit))
        return found

    def without_regressors(self) -> IndexLikelihood:
        """Return the likelihood in which each index is a constant of its own, plus any offset."""
        size = self.indices.count
        constants = (IndexBlock.of_parameters(list(range(size)), len(self)),)
        return replace(self, indices=replace(self.indices, blocks=constants, size=size))
