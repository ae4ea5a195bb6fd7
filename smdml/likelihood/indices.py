"""The linear map from parameters to indices, η = Dθ + offset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.numerics import take_rows

#: With more indices than this, nothing that has an entry for each pair of them is cheap.
FEW_INDICES = 6


@dataclass(frozen=True)
class IndexBlock:
    """r indices of k terms each: ηⱼ = Σₛ values[j, s] · θ[positions[j, s]].

    `values` is (r, k, n) and `positions` (r, k). D is never formed: at 50 alternatives nearly
    all of it is zeros.
    """

    values: Tensor
    positions: Tensor

    @classmethod
    def of_parameters(cls, positions: list[int], rows: int) -> IndexBlock:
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

    blocks: tuple[IndexBlock, ...]
    size: int
    offset: Tensor | None = None

    def __call__(self, theta: Tensor) -> Tensor:
        """Return η (m, n), for one θ (p,) or for one a row (p, n)."""
        parts = [block(theta) for block in self.blocks]
        eta = parts[0] if len(parts) == 1 else torch.cat(parts)
        if self.offset is None:
            return eta
        return torch.cat([eta[:1] + self.offset, eta[1:]])

    def __len__(self) -> int:
        return self.blocks[0].values.shape[-1]

    def __getitem__(self, rows: slice | Tensor) -> Indices:
        return self.map(lambda tensor: take_rows(tensor, rows))

    @property
    def count(self) -> int:
        """The number of indices, m."""
        return sum(len(block.values) for block in self.blocks)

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
        for block, part in zip(self.blocks, self._split(gradient), strict=True):
            slots = (part.unsqueeze(-2) * block.values).flatten(-3, -2)
            total.index_add_(-2, block.positions.ravel(), slots)
        return total

    def total_pullback(self, gradient: Tensor) -> Tensor:
        """Return Σᵢ D′g, shape (p,), from g (m, n)."""
        if len(gradient) > FEW_INDICES:
            pairs = zip(self.blocks, self._split(gradient), strict=True)
            sums = [(block.values * g[:, None]).sum(2).ravel() for block, g in pairs]
        else:
            terms = (values for block in self.blocks for values in block.values.unbind())
            sums = [values @ g for values, g in zip(terms, gradient.unbind(), strict=True)]
        return gradient.new_zeros(self.size).index_add_(0, self._slots, torch.cat(sums))

    def total_diagonal(self, diagonal: Tensor) -> Tensor:
        """Return Σᵢ D′hD, shape (p, p), where h has only a `diagonal` (m, n)."""
        total = diagonal.new_zeros(self.size, self.size)
        for block, part in zip(self.blocks, self._split(diagonal), strict=True):
            grams, at = block.values @ (block.values * part[:, None]).mT, block.positions
            total.index_put_((at[:, :, None], at[:, None]), grams, True)
        return total

    def tangents(self, axes: Tensor) -> Tensor:
        """Return how each row's indices move along each of the `axes` (p, r), shape (r, m, n)."""
        with torch.enable_grad():
            seeds = axes.new_zeros(axes.shape[1], self.count, len(self), requires_grad=True)
            return torch.autograd.grad((self.pullback(seeds).sum(2) * axes.T).sum(), seeds)[0]

    def total_hessian(self, hessian: Tensor) -> Tensor:
        """Return Σᵢ D′hD, shape (p, p), from a symmetric h (m, m, n)."""
        upper = hessian.new_zeros(self.width, self.width)
        index = slot = 0
        for at, block in enumerate(self.blocks):
            for j, values in enumerate(block.values.unbind()):
                # Each index meets only itself and those after it.
                later = [block.values[j:], *(other.values for other in self.blocks[at + 1 :])]
                cells = hessian[index, index:, None].split_with_sizes([v.shape[0] for v in later])
                products = [
                    values @ (v * h).flatten(0, 1).T for v, h in zip(later, cells, strict=True)
                ]
                upper[slot : slot + values.shape[0], slot:] = torch.cat(products, 1)
                index, slot = index + 1, slot + values.shape[0]
        slots, total = self._slots, hessian.new_zeros(self.size, self.size)
        return total.index_put_((slots[:, None], slots), upper.triu() + upper.triu(1).T, True)

    def less(self, other: Indices) -> Indices:
        """Return these indices minus `other`, keeping only the terms in which they differ."""
        blocks = []
        for here, there in zip(self.blocks, other.blocks, strict=True):
            gap = here.values - there.values
            differs = gap.any(2).any(0)
            differs[0] |= ~differs.any()
            blocks.append(IndexBlock(gap[:, differs], here.positions[:, differs]))
        offset = None if self.offset is None or other.offset is None else self.offset - other.offset
        return Indices(tuple(blocks), self.size, offset)

    def plus(self, offset: Tensor, values: Tensor | None = None) -> Indices:
        """Add an `offset` (n,) to the first index, and any `values` (k, n) to its regressors."""
        first, *rest = self.blocks
        first = first if values is None else IndexBlock(first.values + values, first.positions)
        total = offset if self.offset is None else self.offset + offset
        return Indices((first, *rest), self.size, total)

    def only(self, index: int) -> Indices:
        """Return one index of the first block as it is, and zero for every other index."""
        first, *rest = self.blocks
        kept = (torch.arange(len(first.values)) == index)[:, None, None]
        blocks = [IndexBlock(first.values * kept, first.positions)]
        blocks += [IndexBlock(0 * block.values, block.positions) for block in rest]
        return Indices(tuple(blocks), self.size)

    def map(self, change: Callable[[Tensor], Tensor]) -> Indices:
        """Return the indices with `change` applied to each tensor of rows."""
        blocks = []
        for block in self.blocks:
            values = change(block.values)
            blocks.append(IndexBlock(values, block.positions.to(values.device)))
        return Indices(
            tuple(blocks), self.size, None if self.offset is None else change(self.offset)
        )

    @property
    def _slots(self) -> Tensor:
        """The parameter of each term, index after index."""
        return torch.cat([block.positions.ravel() for block in self.blocks])

    def _split(self, tensor: Tensor) -> tuple[Tensor, ...]:
        return tensor.split_with_sizes([len(block.values) for block in self.blocks], -2)
