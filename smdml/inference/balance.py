"""Adjust α(W) until the error in θ(W) has no first-order effect in the sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import torch
from torch import Tensor

from smdml.likelihood.factors import Factors
from smdml.numerics import by_row, cached_rows, even_slices, inverse_root, join_chunks, sum_chunks

#: rows → a matrix for each of them, (b, ·, ·).
Matrices = Callable[[slice], Tensor]
#: The same, on the rows of the balance that gave it or, as a second argument, of another.
Step = Callable[..., Tensor]
#: A balance on other rows, and a gradient on those.
Outside: TypeAlias = "tuple[Balance, Matrices] | None"


@dataclass(frozen=True)
class Balance:
    """The bias that remains is the mean of (G − Hα)′(θ̂ − θ), so make G − Hα orthogonal to φ(W).

    α gains Bφ(W) in the `varying` coordinates and V(W)c, where V's columns are the `directions`
    (b, r, r − v) in which constant parameters are identified. B and c minimise
    Σ w (α′Hα − 2G′α) + penalty · ‖B‖²: one linear system, factored once for all targets.

    The dummies of any `absorbed` factors (F, n) are further features of the first coordinate, the
    intercept. They have no penalty, and are eliminated from the system before it is factored.
    """

    features: Tensor
    hessians: Matrices
    directions: Matrices
    weights: Tensor
    varying: int
    penalty: float
    absorbed: Tensor | None = None

    def __call__(
        self, alpha: Matrices, gradient: Matrices, outside: Outside = None
    ) -> tuple[Matrices, Tensor]:
        """Return the balanced α, given α and G, each (b, r, q), and a root (q, ·) of a variance.

        The penalty stands for a prior on θ̂'s error, and leaves an imbalance of penalty · B. The
        variance is that of their product, the bias that remains. It is slight, unless some W has
        no information to balance with: then it keeps the interval wide.

        The gradient may lie `outside`, on other rows.
        """

        def residual(rows: slice) -> Tensor:
            return gradient(rows) - by_row(self.hessians(rows), alpha(rows))

        step, slopes = self.step(residual, effects=True, outside=outside)
        width = gradient(slice(0, 1)).numel()
        balanced = cached_rows(lambda rows: alpha(rows) + step(rows), len(self.weights), width + 32)
        return balanced, slopes.T * (self.penalty**0.5 / self.weights.sum())

    def moments(self, residual: Matrices) -> Tensor:
        """Return the weighted sums of `residual` (b, r, q) along the features and directions."""

        def moments(rows: slice) -> tuple[Tensor]:
            weighted = residual(rows) * self.weights[rows, None, None]
            along = self.features[rows].T.double() @ weighted[:, : self.varying].flatten(1)
            along = along.view(len(along), self.varying, -1).transpose(0, 1).flatten(0, 1)
            return (torch.cat([along, _total(self.directions(rows), weighted)]),)

        n, count = self.features.shape
        return sum_chunks(moments, n, residual(slice(0, 1)).numel() + count // 2)[0]

    def step(
        self,
        residual: Matrices,
        penalty: float | None = None,
        effects: bool = False,
        outside: Outside = None,
    ) -> tuple[Step, Tensor]:
        """Return the Newton step Bφ + Vc that takes up `residual` (b, r, q), and B (v·F, q).

        Absorbed effects follow that step. Only with `effects` do they take up their own part too.
        """
        count, total = self.features.shape[1], self.moments(residual)
        if outside is not None:
            total = total + outside[0].moments(outside[1])
        if self.absorbed is not None:
            own = self._by_level(lambda rows: residual(rows)[:, 0])
            total = total - self._responses[0].T @ own
        root = self._root if penalty is None else self._factor(penalty)
        solution = root @ (root.T @ total)
        if self.absorbed is not None:
            levels = (self._factors.solve(own) if effects else 0) - self._responses[0] @ solution
        slopes = solution[: self.varying * count].view(self.varying, count, -1).transpose(0, 1)
        slopes, steps = slopes.flatten(1), solution[self.varying * count :]

        def step(rows: slice, of: Balance = self) -> Tensor:
            result = (of.features[rows].double() @ slopes).unflatten(1, (self.varying, -1))
            if len(steps):
                result, shift = of.directions(rows) @ steps, result
                result[:, : self.varying] += shift
            if self.absorbed is not None:
                result[:, 0] += self._factors.spread(levels, rows)
            return result

        return step, solution[: self.varying * count]

    @cached_property
    def _root(self) -> Tensor:
        return self._factor(self.penalty)

    def _factor(self, penalty: float) -> Tensor:
        system, slopes = self._system.clone(), self.varying * self.features.shape[1]
        # The second term outweighs the rounding of float32 products.
        system.diagonal()[:slopes] += penalty + 1e-6 * self.weights.sum()
        return inverse_root(system)

    @cached_property
    def _system(self) -> Tensor:
        n, count = self.features.shape
        v = self.varying
        first, second = torch.triu_indices(v, v, device=self.features.device)

        def moments(rows: slice) -> tuple[Tensor, ...]:
            phi, directions = self.features[rows], self.directions(rows)
            h = self.hessians(rows) * self.weights[rows, None, None]
            pulled = h @ directions
            cross = phi.T.double() @ pulled[:, :v].flatten(1)
            # Most of a product may cancel against the effects, which float32 would not bear.
            phi = phi if self.absorbed is None else phi.double()
            grams = _weighted_grams(phi, h[:, first, second].to(phi))
            return grams, cross, _total(directions, pulled)

        grams, cross, corner = sum_chunks(
            moments, n, count + self.hessians(slice(0, 1)).numel() // 4
        )
        blocks = grams.new_empty(v, v, count, count)
        blocks[first, second] = blocks[second, first] = grams
        main = blocks.transpose(1, 2).reshape(v * count, v * count)
        cross = cross.view(count, v, len(corner)).transpose(0, 1).flatten(0, 1)
        system = torch.cat([torch.cat([main, cross], 1), torch.cat([cross.T, corner], 1)])
        return system if self.absorbed is None else system - self._responses[1]

    @cached_property
    def _factors(self) -> Factors:
        assert self.absorbed is not None
        width = self.hessians(slice(0, 1)).numel()
        information = join_chunks(
            lambda rows: self.hessians(rows)[:, 0, 0], len(self.weights), width
        )
        return Factors(self.absorbed, self.weights * information)

    @cached_property
    def _responses(self) -> tuple[Tensor, Tensor]:
        """How far each effect falls as each unknown rises, and what that takes from the system."""

        def pulls(rows: slice) -> Tensor:
            first = self.hessians(rows)[:, :1]
            slopes = first[:, 0, : self.varying, None] * self.features[rows, None]
            return torch.cat([slopes.flatten(1), (first @ self.directions(rows))[:, 0]], 1)

        sums = self._by_level(pulls)
        responses = self._factors.solve(sums, 1e-9 * float(self.weights.sum()))
        return responses, responses.T @ sums

    def _by_level(self, values: Matrices) -> Tensor:
        """Return the weighted sums of `values` (b, k) in each level of the absorbed factors."""
        totals = self._factors.sums(0 * values(slice(0, 1)), slice(0, 1))
        for rows in even_slices(len(self.weights), max(2**19 // totals.shape[1], 128)):
            self._factors.add(totals, values(rows) * self.weights[rows, None], rows)
        return totals


def _total(left: Tensor, right: Tensor) -> Tensor:
    """Return Σᵢ leftᵢ′ rightᵢ."""
    return left.flatten(0, 1).T @ right.flatten(0, 1)


def _weighted_grams(phi: Tensor, weights: Tensor) -> Tensor:
    """Return Σᵢ wᵢ φᵢφᵢ′, shape (k, F, F), for each column of `weights` (b, k)."""
    count = phi.shape[1]
    if weights.shape[1] > count:
        grams = weights.T @ (phi[:, :, None] * phi[:, None]).flatten(1)
        return grams.view(-1, count, count).double()
    grams = phi.new_zeros(weights.shape[1], count, count)
    for rows in even_slices(len(phi), 1024):
        features, scales = phi[rows].T.contiguous(), weights[rows].T.contiguous()[:, None]
        # Each band of features meets only itself and those after it.
        for band in even_slices(count, max(256 // len(grams), 8)):
            grams[:, band, band.start :] += scales * features[band] @ features[band.start :].T
    return (grams.triu() + grams.triu(1).mT).double()
