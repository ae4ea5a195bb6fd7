"""Which network may see which row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.network.stack import Stack
from smdml.numerics import join_chunks, take_rows


@dataclass(frozen=True)
class Folds:
    """Each row's fold, `codes` (n,), among `count` folds.

    With six folds or more, network k trains on neither fold k nor fold k + 1, so that each row's
    prediction averages two networks that have not seen it.
    """

    codes: Tensor
    count: int

    @property
    def held(self) -> int:
        """How many folds each network leaves out."""
        return 2 if self.count >= 6 else 1

    def training_rows(self) -> list[Tensor]:
        """Return the rows on which each network trains."""
        return [seen.nonzero()[:, 0] for seen in self.trains_on(slice(None))]

    def trains_on(self, rows: slice | Tensor) -> Iterator[Tensor]:
        """Yield, for each network, a mask of those of the `rows` that it may see."""
        codes = self.codes[rows]
        return ((codes - k) % self.count >= self.held for k in range(self.count))

    def indicators(self, rows: slice) -> Tensor:
        """Return (b, 1, K), true in each row's own fold."""
        return self.codes[rows, None, None] == torch.arange(self.count, device=self.codes.device)

    def by_fold(self, outputs: Tensor) -> Tensor:
        """Turn each network's `outputs` (K, ...) into those that each fold is predicted by."""
        return torch.stack([outputs.roll(lag, 0) for lag in range(self.held)]).mean(0)

    def training_sums(self, sums: Tensor) -> Tensor:
        """Turn `sums` (K, ...) over each fold into sums over each network's training rows."""
        return sums.sum(0) - sum(sums.roll(-lag, 0) for lag in range(self.held))

    def laid_out(self, x: Tensor, rows: slice | Tensor = slice(None)) -> tuple[Tensor, Tensor]:
        """Return the `rows` of `x` (d, n) by fold, (K, d, ·) padded with 0, and their places."""
        codes = self.codes[rows]
        sizes = torch.bincount(codes, minlength=self.count)
        longest, (ordered, order) = int(sizes.max()), codes.sort(stable=True)
        rank = torch.arange(len(codes), device=codes.device) - (sizes.cumsum(0) - sizes)[ordered]
        place = torch.empty_like(order).index_copy_(0, order, ordered * longest + rank)
        padded = x.new_zeros(len(x), self.count * longest).index_copy_(1, place, x[:, rows])
        return padded.view(len(x), self.count, longest).transpose(0, 1), place

    def out_of_fold(self, networks: Stack, x: Tensor) -> Tensor:
        """Return the outputs (o, n) at the fitted inputs, from networks that did not see them."""
        return join_chunks(lambda rows: self.unseen(x, rows)(networks), x.shape[1], 32)

    def unseen(self, x: Tensor, rows: slice | Tensor) -> Callable[[Stack], Tensor]:
        """Lay out the `rows` of `x` (d, n) for any networks to predict out of fold, (o, b)."""
        by_fold, place = self.laid_out(x, rows)
        inputs = [by_fold.roll(-lag, 0).contiguous() for lag in range(self.held)]

        def predict(networks: Stack) -> Tensor:
            outputs = torch.stack([networks(own).roll(lag, 0) for lag, own in enumerate(inputs)])
            return take_rows(outputs.mean(0).transpose(0, 1).flatten(1), place)

        return predict


@dataclass(frozen=True)
class OneWayFolds(Folds):
    """Folds in a circle, of which network k trains on the half behind fold k, and predicts that.

    Of any two folds, just one learns from the other.
    """

    @property
    def held(self) -> int:
        return 1

    @property
    def learns(self) -> Tensor:
        """(K, K): whether each fold learns from each. Of two that are opposite, the first does."""
        k = torch.arange(self.count, device=self.codes.device)
        lag = 2 * ((k[:, None] - k) % self.count)
        return (lag > 0) & (lag < self.count + (k[:, None] < k))

    def trains_on(self, rows: slice | Tensor) -> Iterator[Tensor]:
        return iter(self.learns[:, self.codes[rows]])

    def training_sums(self, sums: Tensor) -> Tensor:
        return torch.tensordot(self.learns.to(sums), sums, 1)
