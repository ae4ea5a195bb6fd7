"""The effect of one alternative's attribute on every probability of a logit.

A table has a row for each pair of alternatives, and autograd takes a pass through all of them for
each row. But a logit's probabilities have the gradient Pₖ (Dₖ − Σⱼ PⱼDⱼ), which gives all at once.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import IndexBlock, Indices
from smdml.likelihood.quantity import Differentiated


@dataclass(frozen=True)
class Substitution(Differentiated):
    """An `Effect` on the probabilities. Its shifts, `high` and `low`, hold one `moved` index."""

    base: IndexLikelihood
    high: Indices
    low: Indices
    scale: Tensor
    logarithm: bool
    moved: int

    @classmethod
    def of(
        cls,
        base: IndexLikelihood,
        sides: tuple[Indices, Indices],
        scale: Tensor,
        logarithm: bool,
        moved: int,
    ) -> Substitution:
        """Take the `moved` index out of shifts of all the indices."""
        own = slice(moved, moved + 1)
        blocks = (IndexBlock(s.blocks[0].values[own], s.blocks[0].positions[own]) for s in sides)
        high, low = (Indices((block,), base.indices.size) for block in blocks)
        return cls(base, high, low, scale, logarithm, moved)

    def __call__(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        high, low = self._chances(theta, rows)
        return self.scale[rows] * ((high / low).log() if self.logarithm else high - low)

    def gradient(self, theta: Tensor, rows: slice | Tensor, axes: Tensor) -> Tensor:
        indices, scale, j = self.base.indices[rows], self.scale[rows], self.moved
        means, shifts, weights = [], [], []
        for side, chances in zip((self.high, self.low), self._chances(theta, rows), strict=True):
            shifts.append(side[rows].pullback(torch.ones_like(chances[:1])).T @ axes)
            means.append(indices.pullback(chances).T @ axes + chances[j, :, None] * shifts[-1])
            weights.append(scale * (torch.ones_like(chances) if self.logarithm else chances))
        (high, low), (block,) = (own.T.contiguous()[:, None] for own in weights), indices.blocks
        gap = high - low
        total = (means[1] - means[0])[..., None] * low
        total.addcmul_(means[0][..., None], gap, value=-1)
        for values, positions in zip(block.values.unbind(1), block.positions.T, strict=True):
            total.addcmul_(gap * values.T[:, None], axes[positions].T.contiguous())
        total[..., j] += high[..., j] * shifts[0] - low[..., j] * shifts[1]
        return total

    def _chances(self, theta: Tensor, rows: slice | Tensor) -> list[Tensor]:
        part = self.base[rows]
        eta, moved = part.indices(theta), torch.tensor([self.moved], device=theta.device)
        sides = (eta.index_add(0, moved, side[rows](theta)) for side in (self.high, self.low))
        return [part.family.log_probabilities(part.y, own).exp() for own in sides]
