"""The effect of moving a regressor, as a target."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.likelihood.indices import Block, Indices
from smdml.likelihood.likelihood import Likelihood
from smdml.numerics import take_rows
from smdml.targets.outcomes import outcome_at


def shift(base: Indices, moved: Indices) -> Indices:
    """Return `moved` − `base`, keeping only the terms that differ: a table has many such."""
    blocks = []
    for here, there in zip(base.blocks, moved.blocks, strict=True):
        gap = there.values - here.values
        differs = gap.any(2).any(0)
        differs[0] |= ~differs.any()
        blocks.append(Block(gap[:, differs], here.positions[:, differs]))
    return Indices(tuple(blocks), base.size)


@dataclass(frozen=True)
class Effect:
    """scale · (outcome(η + high) − outcome(η + low)): a central difference, or a discrete change.

    Attributes
    ----------
    base
        The rows, whose indices are η.
    high, low
        Each a `shift`.
    scale
        Shape (n,): one over the step, times the regressor for an effect of its logarithm.
    logarithm
        Whether the effect is on the logarithm of the outcome.
    moved
        The one alternative whose utility moves; None moves every index.
    """

    base: Likelihood
    method: str
    high: Indices
    low: Indices
    scale: Tensor
    logarithm: bool = False
    moved: int | None = None

    def __call__(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        part = self.base[rows]
        eta = part.indices(theta)

        def at(side: Indices) -> Tensor:
            step = side.map(lambda values: take_rows(values, rows))(theta)
            if self.moved is not None:
                step = step * (torch.arange(len(step)) == self.moved)[:, None]
            return outcome_at(part, self.method, eta + step)

        high, low = at(self.high), at(self.low)
        return self.scale[rows] * ((high / low).log() if self.logarithm else high - low)
