"""Each unit's information where the scores come in stages, and their derivative is triangular."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.likelihood.information import Information


@dataclass(frozen=True)
class StagedInformation(Information):
    """The information of each stage. `inner` and `indices` are the outcome's, in β, ρ and π.

    `stages` (p,) is 0 for the outcome's parameters, and e for those of the e-th `first` stage.
    """

    first: tuple[Information, ...]
    stages: Tensor

    def members(self, axes: Tensor) -> list[Tensor]:
        """Return the columns of `axes` (p, r) that belong to each stage. None may mix them."""
        stage = self.stages[axes.abs().argmax(0)]
        return [(stage == own).nonzero()[:, 0] for own in range(1 + len(self.first))]

    def jacobian(self, units: slice, axes: Tensor) -> Tensor:
        """Return minus the derivative (b, r, r) of each score, a row, along each axis."""
        found = super().matrices(units, axes)
        for stage, own in zip(self.first, self.members(axes)[1:], strict=True):
            found[:, own] = 0
            found[:, own[:, None], own] = stage.matrices(units, axes[:, own])
        return found

    def matrices(self, units: slice, axes: Tensor) -> Tensor:
        """Return `jacobian` without the coupling, which leaves it symmetric."""
        stage = self.stages[axes.abs().argmax(0)]
        return self.jacobian(units, axes) * (stage == stage[:, None])

    def factors(self, axes: Tensor, generator: torch.Generator) -> Tensor:
        own = super().factors(axes * (self.stages == 0)[:, None], generator)
        return torch.cat([own, *(stage.factors(axes, generator) for stage in self.first)])
