"""A control function: the residuals of linear first stages enter another likelihood's index.

θ holds the outcome's parameters β, the coefficients ρ of the residuals, and the first stages' π.
Each stage has its own score, and the outcome's takes the residuals as given. So the derivative of
the stacked scores is triangular: the stages' own information, and a `coupling` of (β, ρ) to π.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.families.tastes import Tastes
from smdml.likelihood.absorbed import AbsorbedLikelihood
from smdml.likelihood.factors import Segments
from smdml.likelihood.indices import IndexBlock, Indices
from smdml.likelihood.information import Information
from smdml.likelihood.likelihood import Batches, Edge, Likelihood
from smdml.likelihood.rows import extended, plain, regressors, with_indices, with_outcome
from smdml.likelihood.staged import StagedInformation
from smdml.numerics import for_batches, sum_chunks, take_rows


@dataclass(frozen=True)
class ControlFunction(Likelihood):
    """The `second` stage, with the residual of each `first` stage as one more regressor.

    Attributes
    ----------
    second
        The outcome's likelihood without the residuals. Its value, with them, is this one's.
    first
        A normal likelihood for each endogenous column, with an index for each alternative.
    controls
        The position in θ of each residual's coefficient.
    slots
        Where each endogenous column stands among the regressors of `second`.
    excluded
        Where each instrument stands among the parameters of a first stage.
    structural
        Whether outcomes leave the residuals out, as in two-stage least squares.
    """

    second: Likelihood
    first: tuple[Likelihood, ...]
    controls: tuple[int, ...]
    slots: tuple[int, ...]
    excluded: tuple[int, ...]
    structural: bool

    @property
    def weights(self) -> Tensor:  # type: ignore[override]
        return self.second.weights

    @property
    def family(self) -> Family:  # type: ignore[override]
        return self.second.family

    @property
    def canonical(self) -> bool:
        return self.second.canonical

    @property
    def tastes(self) -> Tastes | None:
        return self.second.tastes

    @property
    def groups(self) -> Tensor | None:
        return self.second.groups

    @property
    def absorbed(self) -> Tensor | None:
        return self.second.absorbed

    @property
    def estimates_effects(self) -> bool:  # type: ignore[override]
        return self.second.estimates_effects

    @property
    def stages(self) -> Tensor:
        """Each parameter's stage, (p,): 0 for the outcome's, and e for the e-th first stage."""
        stages = self.weights.new_zeros(plain(self.second).indices.size, dtype=torch.long)
        for number, stage in enumerate(self.first, 1):
            stages[regressors(stage).positions] = number
        return stages

    @property
    def instruments(self) -> Tensor:
        """The position in θ of each instrument's coefficient in each first stage, (e, k)."""
        return (self.stages > 0).nonzero().view(len(self.first), -1)[:, list(self.excluded)]

    @property
    def endogenous(self) -> Tensor:
        """The positions in θ of the endogenous columns' coefficients."""
        return regressors(self.second).positions[:, list(self.slots)].unique()

    def map(self, change: Callable[[Tensor], Tensor]) -> ControlFunction:
        first = tuple(stage.map(change) for stage in self.first)
        return replace(self, second=self.second.map(change), first=first)

    def with_family(self, family: Family) -> ControlFunction:
        return replace(self, second=self.second.with_family(family))

    def residuals(self, theta: Tensor) -> Tensor:
        """Return the first stages' residuals, (m, e, n): zero for an alternative not on offer."""
        near = (plain(stage.around(theta)) for stage in self.first)
        return torch.stack([stage.y - stage.indices(theta) for stage in near], 1)

    def given(self, theta: Tensor) -> Likelihood:
        """Return the outcome's likelihood, with the residuals at `theta` taken as data."""
        return extended(self.second, self._controls(self.residuals(theta.detach())))

    def probed(self, theta: Tensor, slopes: Tensor | None = None) -> tuple[Likelihood, Tensor]:
        """Return `given` with the first stages' regressors too, and a θ that leaves them idle.

        They take the positions of π, each stage's times its `slopes` (e,) or (e, n). At slopes of
        −ρ, the index moves with them as it does with π.
        """
        blocks = [regressors(stage.around(theta)) for stage in self.first]
        if slopes is not None:
            pairs = zip(blocks, slopes, strict=True)
            blocks = [replace(block, values=block.values * slope) for block, slope in pairs]
        idle = (self.stages > 0).view(-1, *[1] * (theta.ndim - 1))
        return extended(self.given(theta), *blocks), theta.masked_fill(idle, 0)

    def loglikeobs(self, theta: Tensor) -> Tensor:
        return self.given(theta).loglikeobs(theta)

    def score_obs(self, theta: Tensor) -> Tensor:
        return sum((own.score_obs(theta) for own in self.first), self.given(theta).score_obs(theta))

    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        """The value is the outcome's, and the Hessian has a block for each stage."""
        value, gradient, hessian = self._summed(lambda part: part.given(theta).totals(theta))
        for stage in self.first:
            _, slope, curvature = stage.totals(theta)
            gradient, hessian = gradient + slope, hessian + curvature
        return value, gradient, hessian

    def _summed(self, work: Callable[[ControlFunction], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        """Add up `work` over chunks of rows, whose wider regressors then stay in the cache."""
        if self.groups is not None:
            return work(self)
        width = 4 * regressors(self.second).positions.numel()
        return sum_chunks(lambda rows: work(self[rows]), len(self), width)

    def carried(self, theta: Tensor, bread: Tensor, steps: Tensor) -> Tensor:
        return steps - bread @ (bread.T @ self.coupling(theta)) @ steps

    def model_root(self, theta: Tensor, bread: Tensor) -> Tensor:
        """That of Murphy and Topel. The first stages are correlated as their residuals are."""
        residuals = (self.residuals(theta) * self.weights.sqrt()).transpose(0, 1).flatten(1)
        residuals = residuals / residuals.norm(dim=1, keepdim=True)
        values, vectors = torch.linalg.eigh(residuals @ residuals.T)
        size = int((self.stages > 0).sum())
        identity = torch.eye(size // len(values), dtype=theta.dtype)
        mixing = torch.kron((vectors * values.clamp_min(0).sqrt()).contiguous(), identity)
        root = torch.cat([bread[:, :-size], bread[:, -size:] @ mixing], 1)
        return self.carried(theta, bread, root)

    def coupling(self, theta: Tensor) -> Tensor:
        """Return minus the derivative (p, p) of the outcome's total score in π.

        A residual is a regressor too, which adds the instruments' product with the score. Least
        squares has always left that term out: it has mean zero.
        """
        idle = theta.masked_fill(self.stages > 0, 0)
        _, gradient, hessian = self._summed(lambda part: part.probed(theta)[0].totals(idle))
        stages, coupling = self.stages, torch.zeros_like(hessian)
        for number, control in enumerate(self.controls, 1):
            own = stages == number
            coupling[:, own] = theta[control] * hessian[:, own] * (stages == 0)[:, None]
            coupling[control] += gradient * own * (not self.structural)
        return coupling

    def expected_information(self, theta: Tensor) -> StagedInformation:
        probed, idle = self.probed(theta, -theta[list(self.controls)])
        return self._staged(probed.expected_information(idle), theta)

    def observed_information(self, theta: Tensor) -> StagedInformation:
        probed, idle = self.probed(theta, -theta[list(self.controls)])
        return self._staged(probed.observed_information(idle), theta)

    def _staged(self, outcome: Information, theta: Tensor) -> StagedInformation:
        first = tuple(stage.expected_information(theta) for stage in self.first)
        return StagedInformation(outcome.inner, outcome.indices, first, self.stages)

    def score_and_curvature(self, theta: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        """Each first stage is curved along its own first parameter, whatever the `direction`."""
        score, curvature = self.given(theta).score_and_curvature(theta, direction)
        for stage in self.first:
            along = torch.zeros_like(direction).index_fill_(
                0, regressors(stage).positions[:1, 0], 1
            )
            own = stage.score_and_curvature(theta, along)
            score, curvature = score + own[0], curvature + own[1]
        return score, curvature

    def starting_equations(self, theta: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError("The stages are maximised in turn.")

    def batches(self, theta: Tensor, x: Tensor) -> Batches:
        """Add up the stages. The outcome does not pull on π, as it would in a joint likelihood."""
        several = self.absorbed is not None and len(self.absorbed) > 1
        single = (self._with_further_effects(theta, x) if several else self).map(for_batches)

        def loglike(theta: Tensor, rows: Tensor) -> Tensor:
            runs = None if self.groups is None else Segments.runs(take_rows(self.groups, rows))
            total, residuals = theta.new_zeros(()), []
            for stage in (plain(own)[rows] for own in single.first):
                eta = stage.indices(theta)
                if runs is not None:
                    eta = eta + runs.means((stage.y - eta).detach(), stage.weights)
                total = total + stage.family.loglike(stage.y, eta)
                residuals.append(stage.y - eta.detach())
            second = extended(plain(single.second)[rows], self._controls(torch.stack(residuals, 1)))
            if runs is None:
                return total + second.loglikeobs(theta)
            return total + cast(AbsorbedLikelihood, self.second).within(second, theta, runs)

        return loglike

    def _with_further_effects(self, theta: Tensor, x: Tensor) -> ControlFunction:
        """Return the likelihood with the effects of all factors but the first in its offsets."""
        stages = [cast(AbsorbedLikelihood, own) for own in (self.given(theta), *self.first)]
        offsets = [stage.further_effects(theta, x) for stage in stages]
        second, *first = (
            with_indices(stage, plain(stage).indices.plus(offset))
            for stage, offset in zip((self.second, *self.first), offsets, strict=True)
        )
        return replace(self, second=second, first=tuple(first))

    def around(self, theta: Tensor) -> Likelihood:
        if self.absorbed is None:
            return self
        given = self.given(theta)
        return self._near(theta, theta, given, given.around(theta))

    def with_effects(self, other: Likelihood, theta: Tensor) -> Likelihood:
        """At one θ (p,) the effects move with π too, to first order."""
        if self.absorbed is None:
            return other
        probed, idle = self.probed(theta, -theta[list(self.controls)])
        rows = extended(cast(ControlFunction, other).second, self._further(probed))
        return self._near(theta, idle, probed, probed.with_effects(rows, idle))

    def _further(self, wider: Likelihood) -> IndexBlock:
        """Return the regressors that a `wider` likelihood has beyond those of `second`."""
        block, count = regressors(wider), regressors(self.second).values.shape[1]
        return IndexBlock(block.values[:, count:], block.positions[:, count:])

    def _near(self, theta: Tensor, at: Tensor, wider: Likelihood, near: Likelihood) -> Likelihood:
        """Return both stages with their effects, given those that `wider` has `near` the θ `at`.

        Of its further regressors, only what the effects take from them is kept.
        """
        further, own = self._further(wider).values[0], regressors(self.second).values[0]
        indices = plain(near).indices.plus(0 * self.weights, torch.cat([0 * own, -further]))
        indices = indices.plus((indices(at) - indices(theta))[0])
        first = tuple(stage.around(theta) for stage in self.first)
        return replace(self, second=with_indices(near, indices), first=first)

    def effects_at(self, theta: Tensor, rows: Tensor) -> Tensor:
        return self.given(theta).effects_at(theta, rows)

    def draw(self, theta: Tensor, rng: np.random.Generator) -> ControlFunction:
        """Give each unit's residuals a random sign, and then draw the outcome."""
        change = -2 * self.residuals(theta) * torch.from_numpy(rng.random(len(self)) < 0.5)
        pairs = zip(self.first, change.unbind(1), strict=True)
        first = tuple(with_outcome(stage, plain(stage).y + own) for stage, own in pairs)
        indices = plain(self.second).indices
        block, *others = indices.blocks
        block = replace(block, values=block.values.index_add(1, torch.tensor(self.slots), change))
        second = with_indices(self.second, replace(indices, blocks=(block, *others)))
        drawn = replace(self, second=second, first=first).given(theta).draw(theta, rng)
        return replace(self, second=with_outcome(second, plain(drawn).y), first=first)

    def outcome(self, method: str, theta: Tensor, shift: Indices | None = None) -> Tensor:
        second = self.second
        if not self.structural:
            second = extended(second, self._controls(self.residuals(theta)))
        return second.outcome(method, theta, shift)

    def shift_to(self, other: ControlFunction) -> Indices:
        return self.second.shift_to(other.second)

    def profiled(self, theta: Tensor) -> ControlFunction:
        if not len(self):
            return self
        first = tuple(stage.profiled(theta) for stage in self.first)
        family = self.given(theta).profiled(theta).family
        return replace(self, second=self.second.with_family(family), first=first)

    def rescaling(self, before: ControlFunction) -> np.ndarray | None:
        pairs = zip((self.second, *self.first), (before.second, *before.first), strict=True)
        factors = [1 if new.family is old.family else new.rescaling(old) for new, old in pairs]
        return None if None in factors else np.array(factors)[self.stages.numpy()]

    def edges(self, theta: Tensor) -> list[Edge]:
        return self.second.edges(theta)

    def _controls(self, residuals: Tensor) -> IndexBlock:
        positions = torch.tensor(self.controls, device=residuals.device)
        return IndexBlock(residuals, positions.expand(len(residuals), -1))
