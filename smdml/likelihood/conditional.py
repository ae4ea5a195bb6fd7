"""Fixed effects, conditioned out of a logit: each unit's outcomes, given how many are ones."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from smdml.families.binary import LocalLogit
from smdml.likelihood.absorbed import AbsorbedLikelihood
from smdml.likelihood.factors import Segments
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.likelihood import Likelihood
from smdml.numerics import even_slices, map_threads

#: The rows times the frequencies that are held at once.
_CHUNK_VALUES = 2**18


@dataclass(frozen=True)
class ConditionalLikelihood(AbsorbedLikelihood):
    """Chamberlain's likelihood: P(y) / P(Σy), in which a unit's effect cancels.

    A unit's rows have one weight. Each takes its own term of log P(y), and an equal share of the
    rest.
    """

    estimates_effects = False

    def within(self, plain: IndexLikelihood, theta: Tensor, groups: Segments) -> Tensor:
        return _loglike(plain, plain.indices(theta)[0], groups)

    def loglikeobs(self, theta: Tensor) -> Tensor:
        values = torch.empty_like(self.weights)
        for rows, groups in self._chunks():
            values[rows] = self.within(self.plain[rows], _at(theta, rows), groups)
        return values

    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        def totals(chunk: tuple[Tensor, Segments]) -> tuple[Tensor, ...]:
            part = self.plain[chunk[0]]
            with torch.enable_grad():
                at = theta.detach().requires_grad_()
                value = self.within(part, at, chunk[1]) @ part.weights
                (score,) = torch.autograd.grad(value, at, create_graph=True)
                rows = [torch.autograd.grad(own, at, retain_graph=True)[0] for own in score]
            return value.detach(), score.detach(), torch.stack(rows)

        parts = zip(*map_threads(totals, self._chunks()), strict=True)
        value, score, hessian = (torch.stack(same).sum(0) for same in parts)
        if self.intercept:
            information = self._linearised(theta)[1] * self.weights
            sums = self.plain.indices.total_pullback(information[None])
            hessian = hessian - sums[:, None] * sums / information.sum()
        return value, score, hessian

    def around(self, theta: Tensor) -> IndexLikelihood:
        """Return rows with the conditional scores, and a curvature that matches once demeaned."""
        (odds, information), indices = self._linearised(theta), self.plain.indices
        if theta.ndim == 1:
            indices = indices.plus(0 * odds, -self._projection(information * self.weights))
        pace = information / (odds.sigmoid() * (-odds).sigmoid())
        y = torch.stack([self.plain.y[0], pace, odds - pace * indices(theta)[0]])
        return IndexLikelihood(LocalLogit(), y, indices, self.weights)

    def with_effects(self, other: Likelihood, theta: Tensor) -> IndexLikelihood:
        """No effect is estimated, so there is none to add."""
        assert isinstance(other, IndexLikelihood)
        return other

    def draw(self, theta: Tensor, rng: np.random.Generator) -> ConditionalLikelihood:
        """Draw each unit again until it has as many ones as it had."""
        groups, old = Segments.of(self.groups), self.plain.y[0]
        chances = _centred(old, self.plain.indices(theta)[0], groups).sigmoid()
        y, wrong = old, torch.ones_like(old, dtype=torch.bool)
        while wrong.any():
            y = torch.where(wrong, (torch.from_numpy(rng.random(len(y))) < chances).double(), y)
            wrong = groups.spread(groups.sums(y - old)) != 0
        return type(self)(replace(self.plain, y=y[None]), self.codes, self.intercept)

    def _linearised(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-odds of each row's one, given its unit's total, and its information h.

        The unit's information is very nearly diag(h) − hh′/Σh, if h is chosen to give the right
        diagonal (Deville and Tillé, 2005). That is the form that fixed effects have elsewhere.
        """
        chances = self.plain.y[0].clone()
        for rows, groups in self._chunks():
            part = self.plain[rows]
            with torch.enable_grad():
                eta = part.indices(_at(theta.detach(), rows))[0].requires_grad_()
                chances[rows] -= torch.autograd.grad(_loglike(part, eta, groups).sum(), eta)[0]
        chances, units = chances.clamp(1e-14, 1 - 1e-14), Segments.of(self.groups)
        information = variances = chances * (1 - chances)
        for _ in range(8):
            share = information / units.spread(units.sums(information))
            information = variances / (1 - share).clamp_min(1e-3)
        return chances.logit(), information

    def _chunks(self) -> list[tuple[Tensor, Segments]]:
        """Return the rows of whole units, in chunks of units of like length."""
        sizes = self.groups.bincount()
        order = (sizes[self.groups] * len(sizes) + self.groups).argsort(stable=True)
        ends = sizes.sort().values.cumsum(0)
        most = _CHUNK_VALUES // _period(int(sizes.max()))
        stops = ends.new_tensor([part.stop for part in even_slices(len(order), most)])
        cuts = ends[torch.searchsorted(ends, stops)].unique()[:-1].tolist()
        return [(rows, Segments.runs(self.groups[rows])) for rows in order.tensor_split(cuts)]


def _at(theta: Tensor, rows: Tensor) -> Tensor:
    return theta if theta.ndim == 1 else theta[:, rows]


def _loglike(plain: IndexLikelihood, eta: Tensor, groups: Segments) -> Tensor:
    """Return each row's share of its unit's log-likelihood.

    P(Σy) comes from the characteristic function of the sum. The effect is set so that the total
    seen is about the likeliest one, and then nothing cancels or underflows, however long the unit.
    """
    y, sizes = plain.y[0], groups.sums(torch.ones_like(eta))
    eta = eta + (_centred(y, eta.detach(), groups) - eta.detach())
    period, chance = _period(int(sizes.max())), eta.sigmoid()
    angles = torch.arange(1, period // 2 + 1).to(eta)[:, None] * (2 * math.pi / period)
    real, imaginary = 1 + chance * (angles.cos() - 1), chance * angles.sin()
    size = groups.sums(0.5 * (real.square() + imaginary.square()).log())
    phase = groups.sums(torch.atan2(imaginary, real) - angles * y)
    total = (1 + 2 * (size.exp() * phase.cos()).sum(0)) / period
    return plain.family.loglike(plain.y, eta[None]) - groups.spread(total.log() / sizes)


def _period(length: int) -> int:
    """Return an odd number so large that a total this far from the likeliest never occurs."""
    return min(length + 1, math.ceil(4.5 * math.sqrt(length)) + 4) | 1


def _centred(y: Tensor, eta: Tensor, groups: Segments) -> Tensor:
    """Add to each unit's index an effect under which its expected total is near its own."""
    ones, sizes = groups.sums(y), groups.sums(torch.ones_like(y))
    effect = ((ones + 0.1) / (sizes + 0.2)).logit() - groups.sums(eta) / sizes
    low, high = torch.full_like(effect, -torch.inf), torch.full_like(effect, torch.inf)
    for attempt in range(100):
        chance = (eta + groups.spread(effect)).sigmoid()
        gap = ones - groups.sums(chance)
        if not (far := gap.abs() > 0.6).any():
            break
        low, high = effect.where(gap > 0, low), effect.where(gap < 0, high)
        step = gap / groups.sums(chance * (1 - chance)).clamp_min(1e-30)
        trial = effect + step.clamp(-(2.0**attempt), 2.0**attempt)
        effect = trial.where((low < trial) & (trial < high), (low + high) / 2).where(far, effect)
    return eta + groups.spread(effect)
