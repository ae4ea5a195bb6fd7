"""The balance of a control function, whose scores have a triangular derivative H.

The outcome's correction α₂′g₂ depends on the first stage's π(W). So it is itself a target of the
first stage, with the gradient −H₂₁′α₂, and that stage's correction completes ψ. Newton steps go
the other way: the first stage moves, and the outcome's follows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor

from smdml.inference.balance import Balance, Matrices, Outside, Step
from smdml.inference.regression import Regression
from smdml.numerics import cached_rows


@dataclass(frozen=True, kw_only=True)
class StagedBalance(Balance):
    """A symmetric balance for each of the `stages`, which list their coordinates, outcome first.

    With `given_w`, a first stage's α starts from Λ(W)⁻¹ = `root` · `root`′ times the mean given W
    of what the outcome hands on to it.
    """

    stages: list[Tensor]
    root: Matrices
    given_w: Regression | None

    def __call__(
        self, alpha: Matrices, gradient: Matrices, outside: Outside = None
    ) -> tuple[Matrices, Tensor]:
        (outcome, *firsts), beyond = self.stages, iter(self._by_stage(outside))
        found = [self._balances[0](_part(alpha, outcome), _part(gradient, outcome), next(beyond))]
        for own, balance in zip(firsts, self._balances[1:], strict=True):
            handed = self._cached(_product(self._block(outcome, own), found[0][0], True))
            start = _part(alpha, own)
            if self.given_w is not None:
                root = _block(self.root, own, own[: balance.varying])
                mean = _product(root, _product(root, self.given_w(handed), True))
                start = self._cached(_less(start, mean))
            found.append(balance(start, _less(_part(gradient, own), handed), next(beyond)))
        alphas, imbalances = zip(*found, strict=True)
        return self._joined(list(alphas)), torch.cat(imbalances, 1)

    def step(
        self,
        residual: Matrices,
        penalty: float | None = None,
        effects: bool = False,
        outside: Outside = None,
    ) -> tuple[Step, Tensor]:
        assert outside is None, "A gradient on other rows goes to each stage's own balance."
        outcome, *firsts = self.stages
        left, found = _part(residual, outcome), []
        for own, balance in zip(firsts, self._balances[1:], strict=True):
            found.append(balance.step(_part(residual, own), penalty, effects))
            left = _less(left, _product(self._block(outcome, own), found[-1][0]))
        steps, slopes = zip(self._balances[0].step(left, penalty, effects), *found, strict=True)

        def step(rows: slice, of: StagedBalance = self) -> Tensor:
            pairs = zip(steps, of._balances, strict=True)
            return self._joined([partial(own, of=balance) for own, balance in pairs])(rows)

        return step, torch.cat(slopes)

    def _by_stage(self, outside: Outside) -> list[Outside]:
        if outside is None:
            return [None] * len(self.stages)
        pairs = zip(cast(StagedBalance, outside[0])._balances, self.stages, strict=True)
        return [(balance, _part(outside[1], own)) for balance, own in pairs]

    @cached_property
    def _balances(self) -> list[Balance]:
        balances = []
        for own in self.stages:
            constants = own[own >= self.varying] - self.varying
            parts = self._block(own, own), _block(self.directions, own, constants), self.weights
            varying = len(own) - len(constants)
            balances.append(Balance(self.features, *parts, varying, self.penalty, self.absorbed))
        return balances

    def _block(self, above: Tensor, beside: Tensor) -> Matrices:
        return _block(self.hessians, above, beside)

    def _cached(self, matrices: Matrices) -> Matrices:
        return cached_rows(matrices, len(self.weights), matrices(slice(0, 1)).numel() + 32)

    def _joined(self, parts: list[Matrices]) -> Matrices:
        order = torch.cat(self.stages).argsort()
        return lambda rows: torch.cat([part(rows) for part in parts], 1).index_select(1, order)


def _part(matrices: Matrices, own: Tensor) -> Matrices:
    return lambda rows: matrices(rows).index_select(1, own)


def _block(matrices: Matrices, above: Tensor, beside: Tensor) -> Matrices:
    return lambda rows: matrices(rows)[:, above[:, None], beside]


def _product(left: Matrices, right: Matrices, transposed: bool = False) -> Matrices:
    return lambda rows: (left(rows).mT if transposed else left(rows)) @ right(rows)


def _less(one: Matrices, other: Matrices) -> Matrices:
    return lambda rows: one(rows) - other(rows)
