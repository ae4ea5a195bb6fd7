"""Each person's sequence of choices, and its logit likelihood at many draws of the coefficients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from smdml.numerics import even_slices, no_rows, take_rows

#: The utility of an alternative that is not on offer, less that of the chosen one.
_ABSENT = -60.0
#: Up to this, the square of exp(V) is finite in float32.
_SAFE = 30.0
#: The numbers in a chunk of people, and those beyond which one person's cases are taken in turn.
_CHUNK_VALUES, _PERSON_VALUES = 2**19, 2**21
_TABLE_VALUES = 2**25


@dataclass(frozen=True)
class Histories:
    """The n cases of all the people.

    Attributes
    ----------
    values, positions
        (J, k, n) and (J, k): the regressors, and which of `size` coefficients each belongs to.
    y
        (1 + J, n): the choice, and each alternative's availability.
    owners
        (n,): each case's person, as codes 0, 1, ….
    """

    values: Tensor
    positions: Tensor
    size: int
    y: Tensor
    owners: Tensor

    @cached_property
    def lengths(self) -> Tensor:
        """Each person's number of cases."""
        return self.owners.bincount()

    def without_rows(self) -> Histories:
        """Return histories of no cases."""
        values, y, owners = map(no_rows, (self.values, self.y, self.owners))
        return replace(self, values=values, y=y, owners=owners)

    def typical_gaps(self) -> Tensor:
        """Return the median size (K,) of each regressor's differences, where there are any."""
        step = 1 + len(self.owners) * len(self.y) * self.size // _CHUNK_VALUES
        gaps, present = self._gaps(torch.arange(0, len(self.owners), step))
        sizes = gaps[present].abs()
        return sizes.where(sizes > 0, torch.nan).nanmedian(0).values.nan_to_num(1.0)

    def chunks(self, people: Tensor, draws: int) -> list[Tensor]:
        """Cut the places of `people` (m,) into chunks of like lengths, which fit the cache."""
        lengths, order = self.lengths[people].sort(stable=True)
        widths = (lengths.cpu().numpy() * len(self.values) + 2 * self.size) * max(draws, self.size)
        cuts = [0]
        while (first := cuts[-1]) < len(widths):
            ahead = widths[first : first + 1 + _CHUNK_VALUES // widths[first]]
            padded = ahead * np.arange(1, len(ahead) + 1)
            fits = (padded <= _CHUNK_VALUES) & (padded - ahead.cumsum() <= _CHUNK_VALUES // 6)
            cuts.append(first + max(int(fits.sum()), 1))
        return list(order.tensor_split(cuts[1:-1]))

    def menus(self, people: Tensor, dtype: torch.dtype) -> Menus:
        """Return the cases of `people` (b,), padded to the same number."""
        lengths, (order, starts) = self.lengths[people, None], self._layout
        turns = torch.arange(int(lengths.max()), device=people.device)
        cases = order[starts[people, None] + turns.minimum(lengths - 1)].ravel()
        known = self._table and [part.index_select(0, cases) for part in self._table]
        gaps, present = known or self._gaps(cases)
        present = present.view(len(people), len(turns), -1) & (turns < lengths)[..., None]
        return Menus.of(gaps.view(*present.shape, -1).to(dtype), present)

    def _gaps(self, cases: Tensor) -> tuple[Tensor, Tensor]:
        values, y = take_rows(self.values, cases).permute(2, 0, 1), take_rows(self.y, cases).T
        x = values.new_zeros(*values.shape[:2], self.size)
        x.scatter_add_(2, self.positions.expand_as(values), values)
        return _from_chosen(x, y[:, 1:] > 0, y[:, 0].long())

    @cached_property
    def _table(self) -> list[Tensor]:
        """The `_gaps` of all the cases, unless they take too much memory."""
        cases, width = torch.arange(len(self.owners)).to(self.owners), len(self.y) * self.size
        if len(cases) * width > _TABLE_VALUES:
            return []
        parts = map(self._gaps, cases.split(1 + _CHUNK_VALUES // width))
        return [torch.cat(same) for same in zip(*parts, strict=True)]

    @cached_property
    def _layout(self) -> tuple[Tensor, Tensor]:
        return self.owners.argsort(stable=True), self.lengths.cumsum(0) - self.lengths


@dataclass(frozen=True)
class Menus:
    """T cases of each of b people, as seen from the chosen alternative.

    `gaps` (b, T, J − 1, K) are the others' regressors less its own. `offsets` (b, T, J − 1) bar
    those that are not on offer, and all those of a case that is only padding.
    """

    gaps: Tensor
    offsets: Tensor

    @classmethod
    def of(cls, gaps: Tensor, present: Tensor) -> Menus:
        """Bar the alternatives that are not `present`."""
        return cls(gaps * present[..., None], _ABSENT * (~present).to(gaps.dtype))

    @property
    def dtype(self) -> torch.dtype:
        return self.gaps.dtype

    @property
    def most_draws(self) -> int:
        """The draws that fit the memory at once. Long histories, whose sites are good, need few."""
        return max(_PERSON_VALUES // self.offsets[0].numel(), 32)

    def loglike(self, coefficients: Tensor) -> Tensor:
        """Return each sequence's log-likelihood (b, R), at `coefficients` (b, K, R)."""
        gaps, offsets = self.gaps, self.offsets
        most = max(_PERSON_VALUES // (gaps.shape[2] * coefficients.shape[2]), 1)
        if gaps.shape[1] <= most:
            return _loglike(gaps, offsets, coefficients)
        parts = ((gaps[:, t], offsets[:, t]) for t in even_slices(gaps.shape[1], most))
        sums = (checkpoint(_loglike, *part, coefficients, use_reentrant=False) for part in parts)
        return reduce(torch.add, sums)

    def expansion(self, coefficients: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-likelihood (b,), score (b, D, 1) and information (b, D, D) at one point.

        The `coefficients` (b, K, 1) have these `slopes` (b, K, D) in what is differentiated.
        """
        gaps, offsets = self.gaps, self.offsets
        both = gaps.flatten(1, 2) @ torch.cat([coefficients, slopes], 2).to(self.dtype)
        both = both.view(*offsets.shape, -1).permute(2, 0, 1, 3)
        logs = pad(both[..., 0] + offsets.permute(2, 0, 1), (0, 0, 0, 0, 1, 0)).log_softmax(0)
        pulled = logs[1:, ..., None].exp() * both[..., 1:]
        means = pulled.sum(0)
        squares = pulled.transpose(0, 1).flatten(1, 2).mT @ both.transpose(0, 1).flatten(1, 2)
        information = squares[..., 1:] - means.mT @ means
        return logs[0].sum(1).double(), -means.sum(1)[..., None].double(), information.double()

    def simulated(self, coefficients: Tensor, generator: torch.Generator) -> Menus:
        """Return each person S times in a row, with choices drawn at `coefficients` (b, K, S)."""
        x, offered = pad(self.gaps, (0, 0, 1, 0)), pad(self.offsets, (1, 0)) == 0
        utilities = (x @ coefficients[:, None].to(x)).movedim(3, 1)
        noise = torch.rand(utilities.shape, generator=generator, dtype=torch.float64)
        utilities = utilities - (-noise.log()).log().to(utilities.device)
        chosen = utilities.masked_fill(~offered[:, None], -torch.inf).argmax(3)
        x, offered = (part.repeat_interleave(chosen.shape[1], 0) for part in (x, offered))
        return Menus.of(*_from_chosen(x, offered, chosen.flatten(0, 1)))


def _from_chosen(x: Tensor, offered: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Return the others' `x` (..., J, K) less the `chosen` one's, and which are `offered`."""
    count = offered.shape[-1]
    turned = (chosen[..., None] + torch.arange(count, device=x.device)) % count
    x = x.gather(-2, turned[..., None].expand_as(x))
    return x[..., 1:, :] - x[..., :1, :], offered.gather(-1, turned[..., 1:])


def _loglike(gaps: Tensor, offsets: Tensor, coefficients: Tensor) -> Tensor:
    """Return −Σₜ log(1 + Σⱼ exp(Vₜⱼ)), with each V measured from the chosen alternative's."""
    utilities = torch.baddbmm(offsets.flatten(1)[..., None], gaps.flatten(1, 2), coefficients)
    utilities = utilities.view(*offsets.shape, -1)
    if utilities.detach().max() < _SAFE:
        return -(1 + utilities.exp().sum(2)).log().sum(1)
    peak = utilities.detach().amax(2).clamp_min(0)
    total = (utilities - peak[:, :, None]).exp().sum(2) + (-peak).exp()
    return -total.log().sum(1) - peak.sum(1)
