"""The linear map from parameters to indices, η = Dθ + offset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Block:
    """r indices of k terms each: ηⱼ = Σₛ values[j, s] · θ[positions[j, s]].

    `values` is (r, k, n) and `positions` (r, k). D is never formed: at 50 alternatives nearly
    all of it is zeros.
    """

    values: Tensor
    positions: Tensor

    @classmethod
    def of_parameters(cls, positions: list[int], rows: int) -> Block:
        """Return indices that are parameters themselves, such as log σ or cut points."""
        ones = torch.ones(1, 1, 1, dtype=torch.float64).expand(len(positions), 1, rows)
        return cls(ones, torch.tensor(positions)[:, None])

    def __call__(self, theta: Tensor) -> Tensor:
        slots = theta.index_select(0, self.positions.ravel())
        if theta.ndim == 1:
            return (slots.view(len(self.values), 1, -1) @ self.values).squeeze(1)
        return (slots.view(*self.positions.shape, -1) * self.values).sum(1)


@dataclass(frozen=True)
class Indices:
    """All m indices of a model with `size` parameters. `offset` (n,) is added to the first."""

    blocks: tuple[Block, ...]
    size: int
    offset: Tensor | None = None

    def __call__(self, theta: Tensor) -> Tensor:
        """Return η (m, n), for one θ (p,) or for one a row (p, n)."""
        parts = [block(theta) for block in self.blocks]
        eta = parts[0] if len(parts) == 1 else torch.cat(parts)
        if self.offset is None:
            return eta
        return torch.cat([eta[:1] + self.offset, eta[1:]])

    @property
    def width(self) -> int:
        """How many values a row holds."""
        return sum(block.positions.numel() for block in self.blocks)

    def positions_of(self, index: int) -> list[int]:
        """Return the parameters that one index depends on."""
        return [row for block in self.blocks for row in block.positions][index].tolist()

    def pullback(self, gradient: Tensor) -> Tensor:
        """Return each row's D′g, shape (..., p, n), from g (..., m, n)."""
        total = gradient.new_zeros(*gradient.shape[:-2], self.size, gradient.shape[-1])
        for block, part in zip(self.blocks, self._split(gradient, -2), strict=True):
            slots = (part.unsqueeze(-2) * block.values).flatten(-3, -2)
            total.index_add_(-2, block.positions.ravel(), slots)
        return total

    def total_pullback(self, gradient: Tensor) -> Tensor:
        """Return Σᵢ D′g, shape (p,), from g (m, n)."""
        total = gradient.new_zeros(self.size)
        for block, part in zip(self.blocks, self._split(gradient, 0), strict=True):
            total.index_add_(0, block.positions.ravel(), (block.values @ part[..., None]).ravel())
        return total

    def total_hessian(self, hessian: Tensor) -> Tensor:
        """Return Σᵢ D′hD, shape (p, p), from h (m, m, n)."""
        total = hessian.new_zeros(self.size, self.size)
        for block, part in zip(self.blocks, self._split(hessian, 0), strict=True):
            for values, positions, row in zip(block.values, block.positions, part, strict=True):
                for other, cells in zip(self.blocks, self._split(row, 0), strict=True):
                    product = values @ (other.values * cells[:, None]).flatten(0, 1).T
                    where = (positions[:, None], other.positions.ravel())
                    total.index_put_(where, product, accumulate=True)
        return total

    def map(self, change: Callable[[Tensor], Tensor]) -> Indices:
        """Return the indices with `change` applied to each tensor of rows."""
        blocks = []
        for block in self.blocks:
            values = change(block.values)
            blocks.append(Block(values, block.positions.to(values.device)))
        return Indices(
            tuple(blocks), self.size, None if self.offset is None else change(self.offset)
        )

    def _split(self, tensor: Tensor, dim: int) -> tuple[Tensor, ...]:
        return tensor.split_with_sizes([len(block.values) for block in self.blocks], dim)
