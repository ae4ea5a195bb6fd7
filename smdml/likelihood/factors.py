"""Weighted least squares on the dummies of factors with many levels, which are never formed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import combinations, repeat

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from smdml.exceptions import IdentificationError

_MOST_ITERATIONS = 20_000
#: The share of a column's sum of squares that its projection may miss.
_TOLERANCE = 1e-20
#: The most numbers in the series that stands for a function of W.
_SERIES_VALUES = 2**25


@dataclass(frozen=True)
class Segments:
    """Rows in groups, given by their `codes` (n,), which run from 0 to `count` − 1."""

    codes: Tensor
    count: int

    @classmethod
    def of(cls, codes: Tensor) -> Segments:
        """Group the rows that have the same code, wherever they stand."""
        return cls(codes, int(codes.max()) + 1)

    @classmethod
    def runs(cls, codes: Tensor) -> Segments:
        """Group the rows that have the same code and stand side by side."""
        distinct, inverse = codes.unique_consecutive(return_inverse=True)
        return cls(inverse, len(distinct))

    def sums(self, values: Tensor) -> Tensor:
        """Add up `values` (..., n) in each group."""
        totals = values.new_zeros(*values.shape[:-1], self.count)
        return totals.scatter_add(-1, self.codes.expand_as(values), values)

    def spread(self, values: Tensor) -> Tensor:
        """Give each row its group's `values` (..., count)."""
        return values.gather(-1, self.codes.expand(*values.shape[:-1], -1))

    def means(self, values: Tensor, weights: Tensor) -> Tensor:
        """Give each row the weighted mean of `values` (..., n) in its group."""
        return self.spread(self.sums(values * weights) / self.sums(weights).clamp_min(1e-30))


@dataclass(frozen=True)
class _Table:
    """A sparse table of two factors' levels, and the place of each row's cell among its `cells`."""

    cells: sparse.csr_matrix
    places: np.ndarray

    @classmethod
    def of(cls, down: np.ndarray, across: np.ndarray, shape: tuple[int, int]) -> _Table:
        keys = down * shape[1] + across
        order = keys.argsort()
        keys, places = keys[order], np.empty_like(order)
        new = np.r_[True, keys[1:] != keys[:-1]]
        places[order], first = new.cumsum() - 1, order[new]
        starts = np.r_[0, np.bincount(down[first], minlength=shape[0]).cumsum()]
        return cls(sparse.csr_matrix((new[new], across[first], starts), shape), places)

    def sums(self, weights: np.ndarray) -> sparse.csr_matrix:
        parts = np.bincount(self.places, weights), self.cells.indices, self.cells.indptr
        return sparse.csr_matrix(parts, self.cells.shape)


@dataclass(frozen=True)
class Factors:
    """The dummies D of `codes` (F, n), whose first factor has the most levels, with `weights` (n,).

    The first factor is eliminated exactly, and conjugate gradients solve for the others. That takes
    a few passes on a dense panel, and far fewer than alternating projections on a sparse one.
    """

    codes: Tensor
    weights: Tensor
    #: By pair of factors. They do not depend on the weights, so `replace` may hand them on.
    _tables: dict[tuple[int, int], _Table] = field(default_factory=dict, compare=False)

    def sums(self, values: Tensor, rows: slice = slice(None)) -> Tensor:
        """Return D′ times `values` (b, k), which belong to `rows`: a row for each level, (L, k)."""
        return self.add(values.new_zeros(self._ends[-1], values.shape[1]), values, rows)

    def add(self, totals: Tensor, values: Tensor, rows: slice) -> Tensor:
        """Add `sums` to `totals`, in place."""
        for own, codes in zip(self._split(totals), self.codes[:, rows], strict=True):
            if values.shape[1] == 1:
                own[:, 0].scatter_add_(0, codes, values[:, 0])
            else:
                own.index_add_(0, codes, values)
        return totals

    def spread(self, effects: Tensor, rows: slice | Tensor = slice(None)) -> Tensor:
        """Return D times `effects` (L, k), on some `rows`: (b, k)."""
        return self._added_up(effects, self.codes[:, rows])

    def of_levels(self, effects: Tensor, rows: Tensor) -> Tensor:
        """Add up the `effects` (L, k) of the levels that `rows` (F, m) have in each factor."""
        return self._added_up(effects, self.codes.gather(1, rows))

    def project(self, values: Tensor) -> Tensor:
        """Return the fitted values of each row of `values` (k, n)."""
        sums = torch.cat([self.sums((row * self.weights)[:, None]) for row in values], 1)
        return torch.stack([self.spread(column) for column in self.solve(sums).T.contiguous()])

    def energy(self, sums: Tensor) -> Tensor:
        """Return the sum of squares (k,) that the levels explain, each taken alone."""
        return (sums.square() / self._sizes).sum(0)

    def solve(self, sums: Tensor, enough: float = 0.0) -> Tensor:
        """Return effects a (L, k) with D′WDa = `sums`, but for a sum of squares of `enough`."""
        first, rest = sums.cpu().tensor_split([self._ends[0]])
        sizes = self._sizes[: self._ends[0]].cpu().numpy()
        effects = first.numpy() / sizes
        if len(rest):
            goal = (_TOLERANCE * self.energy(sums)).clamp_min(enough).cpu().numpy()
            cross = self._cross
            others = self._conjugate_gradients(rest.numpy() - cross.T @ effects, goal)
            effects = np.concatenate([effects - cross @ others / sizes, others])
        return torch.from_numpy(effects).to(sums.device)

    def further_effects(self, values: Tensor, x: Tensor) -> Tensor:
        """Return the part of `values` (k, n) that is due to the factors after the first.

        The networks' inputs `x` (d, n) are controlled for by a short series, so that a trend in W
        is not taken for an effect of time.
        """
        if len(self.codes) == 1:
            return torch.zeros_like(values)
        z, room = x.clamp(-2, 2), _SERIES_VALUES // x.shape[1]
        series = torch.cat([x[:room], *(wave(2.5 * z[:room]) for wave in (torch.sin, torch.cos))])
        both = torch.cat([values, series[: min(room, x.shape[1] // 20)].double()]).T
        weighted = both * self.weights[:, None]
        effects = self.solve(sums := self.sums(weighted))
        within, k = both.T @ weighted - sums.T @ effects, len(values)
        ridge = 1e-6 * self.weights.sum() * torch.eye(len(within) - k, device=x.device)
        effects = effects[:, :k] - effects[:, k:] @ torch.linalg.solve(
            within[k:, k:] + ridge, within[k:, :k]
        )
        effects[: self._ends[0]] = 0
        return self.spread(effects).T

    def _conjugate_gradients(self, left: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Solve for the later factors, column by column but in step, with a diagonal scaling."""
        cross, among = self._cross, self._among_others
        sizes, own = np.split(self._sizes.cpu().numpy(), [self._ends[0]])
        # The ridge stands for the normalisations that the effects lack.
        own = own * (1 + 1e-13)
        scale = 1 / np.maximum(own - cross.power(2).T @ (1 / sizes), 1e-6 * own)
        solution, direction = np.zeros_like(left), scale * left
        size = (left * direction).sum(0)
        for _ in range(_MOST_ITERATIONS):
            if not (active := size > goal).any():
                return solution
            image = own * direction + among @ direction - cross.T @ (cross @ direction / sizes)
            step = active * size / np.where(active, (direction * image).sum(0), 1)
            solution += step * direction
            left = left - step * image
            previous, size = size, (scale * left**2).sum(0)
            direction = scale * left + active * size / np.where(active, previous, 1) * direction
        raise IdentificationError(
            "The absorbed effects cannot be told apart: too few rows link their levels. Keep the "
            "largest connected set, or absorb fewer factors."
        )

    def _split(self, by_level: Tensor) -> tuple[Tensor, ...]:
        return by_level.tensor_split(self._ends[:-1])

    def _added_up(self, effects: Tensor, codes: Tensor) -> Tensor:
        return reduce(Tensor.add_, map(torch.index_select, self._split(effects), repeat(0), codes))

    @cached_property
    def _ends(self) -> list[int]:
        return (self.codes.amax(1) + 1).cumsum(0).tolist()

    @cached_property
    def _sizes(self) -> Tensor:
        return self.sums(self.weights[:, None]).clamp_min(1e-150)

    @cached_property
    def _cross(self) -> sparse.csr_matrix:
        """The weight that each level of the first factor shares with each later level."""
        return self._shared(((0, later) for later in range(1, len(self.codes))), self._ends[0])

    @cached_property
    def _among_others(self) -> sparse.csr_matrix:
        pairs = combinations(range(1, len(self.codes)), 2)
        upper = self._shared(pairs, self._ends[-1] - self._ends[0])
        return upper + upper.T

    def _shared(self, pairs: Iterable[tuple[int, int]], rows: int) -> sparse.csr_matrix:
        """Add up the tables of `pairs` of factors, with the later ones' levels numbered on."""
        shape, tables = (rows, self._ends[-1] - self._ends[0]), []
        starts = [0, *(end - self._ends[0] for end in self._ends)]
        for pair in pairs:
            if pair not in self._tables:
                down, across = (self.codes[f].cpu().numpy() + starts[f] for f in pair)
                self._tables[pair] = _Table.of(down, across, shape)
            tables.append(self._tables[pair].sums(self.weights.cpu().numpy()))
        return sum(tables[1:], tables[0]) if tables else sparse.csr_matrix(shape)
