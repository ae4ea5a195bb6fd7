"""Each unit's information about θ, held in a form that is small and is never inverted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.likelihood.choices import ChoiceInformation
from smdml.likelihood.indices import FEW_INDICES, Indices
from smdml.numerics import join_chunks

#: The information in many indices is sketched to this rank.
_RANK = 3


@dataclass(frozen=True)
class Information:
    """D′hD for each unit, where `inner` gives h (m, m, b) for a slice and `indices` gives D.

    A likelihood with no linear indices lets each parameter be an index of its own.
    """

    inner: Callable[[slice], Tensor]
    indices: Indices

    def matrices(self, units: slice, axes: Tensor) -> Tensor:
        """Return the information (b, r, r) in the coordinates whose `axes` are (p, r)."""
        if isinstance(choices := self.inner, ChoiceInformation):
            span = range(len(self.indices))[units]

            def along(chunk: slice) -> Tensor:
                rows = slice(span[chunk].start, span[chunk].stop, span.step)
                return choices.along(rows, self.indices[rows].tangents(axes))

            return join_chunks(along, len(span), 2 * axes.shape[1] * self.indices.width, 0)
        pullback = self.indices[units].pullback
        half = axes.T @ pullback(self.inner(units))
        return (axes.T @ pullback(half.transpose(0, 1))).permute(2, 0, 1).contiguous()

    def jacobian(self, units: slice, axes: Tensor) -> Tensor:
        """Return minus the derivative of the scores: `matrices`, unless there are two stages."""
        return self.matrices(units, axes)

    def members(self, axes: Tensor) -> list[Tensor]:
        """Return the columns of `axes` (p, r) that belong to each stage; here there is one."""
        return [torch.arange(axes.shape[1], device=axes.device)]

    def factors(self, axes: Tensor, generator: torch.Generator) -> Tensor:
        """Return R (rank, r, n) in float32, with R′R equal to `matrices`, or so on average."""
        count, n = self.indices.count, len(self.indices)
        shape = (n, count if count > FEW_INDICES else 0, _RANK)
        coins = torch.randint(2, shape, generator=generator, device=axes.device, dtype=torch.int8)

        def roots(units: slice) -> Tensor:
            if isinstance(self.inner, ChoiceInformation):
                signs = (2.0 * coins[units] - 1).to(axes) / _RANK**0.5
                return self.inner.sketch(units, signs.permute(2, 1, 0))
            h = self.inner(units).permute(2, 0, 1)
            diagonal = h.diagonal(0, 1, 2)
            jitter = 1e-9 * diagonal + 1e-13 * diagonal.abs().mean(0) + 1e-200
            lower = torch.linalg.cholesky_ex(h + torch.diag_embed(jitter))[0].nan_to_num(0, 0, 0)
            if count > FEW_INDICES:
                lower = lower @ (2.0 * coins[units] - 1).to(lower) / _RANK**0.5
            return lower.permute(2, 1, 0)

        def factors(units: slice) -> Tensor:
            return (axes.T @ self.indices[units].pullback(roots(units))).float()

        found = join_chunks(factors, n, count * self.indices.width)
        # Only differences in utility matter, so a choice's last factor is nil.
        return found[found.square().mean((1, 2)) > 1e-6]
