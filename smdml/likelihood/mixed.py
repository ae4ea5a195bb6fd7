"""The mixed logit's likelihood: each person's choices, integrated over that person's tastes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from smdml.families.choice import LogitChoice
from smdml.families.tastes import MixedChoice, Tastes
from smdml.likelihood.histories import Histories
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import IndexBlock, Indices
from smdml.likelihood.information import Information
from smdml.likelihood.likelihood import Batches
from smdml.likelihood.mixtures import mixture, population_mean, regressors
from smdml.likelihood.posterior import Posterior, sites_at
from smdml.numerics import inverse_root, map_threads
from smdml.tuning import Simulation

T = TypeVar("T")
#: So many draws take the memory that the search for a site does.
_SITE_WIDTH = 8


@dataclass(frozen=True)
class MixedLikelihood(IndexLikelihood):
    """Σₚ weightₚ · log ∫ Πₜ P(yₚₜ | ξ) φ(ξ) dξ, over the people p.

    The units are cases, each of which takes an equal share of its person's term. So any subset of
    them is evaluated on its people's whole `histories`, at the mean of their cases' θ.

    Attributes
    ----------
    indices
        The utilities, which are linear in the coefficients and not in θ.
    cases
        (n,): each unit's place in the histories. Unless this is a `panel`, each is a person.
    sites
        Those of every person; None fits them afresh at each θ.
    seed, dtype
        Which lattice of draws is used, and the precision of the sums over it.
    money
        The coefficient, if any, by whose negative each draw's outcome is divided.
    """

    family: MixedChoice
    histories: Histories
    cases: Tensor
    panel: bool
    sites: Tensor | None = None
    seed: int = 0
    dtype: torch.dtype = torch.float64
    money: int | None = None

    @property
    def plain(self) -> IndexLikelihood:
        """The units' conditional logit, in the coefficients."""
        return IndexLikelihood(LogitChoice(), self.y, self.indices, self.weights)

    @cached_property
    def owners(self) -> Tensor:
        """Each unit's person, (n,)."""
        return self.histories.owners[self.cases]

    @property
    def canonical(self) -> bool:
        return False

    @property
    def tastes(self) -> Tastes:
        return self.family.tastes

    @property
    def groups(self) -> Tensor | None:
        return self.owners if self.panel else None

    @property
    def sharing(self) -> float:
        return float((1 / self._shares).mean())

    @property
    def emphasis(self) -> Tensor | None:
        lengths = self.histories.lengths
        return None if (lengths == lengths[:1]).all() else self._shares

    def map(self, change: Callable[[Tensor], Tensor]) -> MixedLikelihood:
        y, weights, cases = map(change, (self.y, self.weights, self.cases))
        mapped = replace(self, y=y, indices=self.indices.map(change), weights=weights, cases=cases)
        if len(mapped):
            return mapped
        return replace(mapped, histories=self.histories.without_rows(), sites=None)

    def with_draws(self, count: int) -> MixedLikelihood:
        """Return the likelihood with another number of draws."""
        return replace(self, family=replace(self.family, draws=count))

    def around(self, theta: Tensor) -> MixedLikelihood:
        """Return the likelihood with its sites fitted at `theta`, and so smooth in θ."""
        (people, _), theta, size = self._people, self._own(theta), len(self.tastes.random)

        def fitted(places: Tensor) -> Tensor:
            near = None if self.sites is None else self.sites[people[places]]
            menus = self.histories.menus(people[places], torch.float32)
            return sites_at(self.tastes, menus, theta[places], near)

        chunks = self.histories.chunks(people, _SITE_WIDTH)
        sites = theta.new_zeros(len(self.histories.lengths), size, size + 1)
        sites[people[torch.cat(chunks)]] = torch.cat(list(map_threads(fitted, chunks)))
        return replace(self, sites=sites)

    def loglikeobs(self, theta: Tensor) -> Tensor:
        count = self.family.draws
        return self._to_cases(self._by_person(lambda own, at: own.loglike(at, count), theta, count))

    def score_obs(self, theta: Tensor) -> Tensor:
        return self._to_cases(self._scores(theta)[:, 1:])

    def slopes(self, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-likelihood, its gradient, and the sum of the people's squared scores."""
        found = self._scores(theta)
        weighted = found * self._weights[:, None]
        return weighted[:, 0].sum(), weighted[:, 1:].sum(0), weighted[:, 1:].T @ found[:, 1:]

    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        value, gradient, _ = self.slopes(theta)
        return value, gradient, self.hessian(theta)

    def hessian(self, theta: Tensor) -> Tensor:
        """Return the Hessian of the weighted log-likelihood, at one θ (p,)."""
        work, draws = self._hessians(theta)
        found = self._each(work, theta, draws)
        return torch.stack([torch.tensordot(self._weights[at], own, 1) for at, own in found]).sum(0)

    def observed_information(self, theta: Tensor) -> Information:
        own = replace(self, dtype=torch.float32) if self.family.rough else self
        work, draws = own._hessians(theta)
        return self._information(-own._by_person(work, theta, draws))

    def expected_information(self, theta: Tensor) -> Information:
        """Average the squared score over sequences of choices that are drawn from the model."""
        tastes, count, draws = self.tastes, Simulation.sequences, self._few_draws

        def squares(own: Posterior, at: Tensor) -> Tensor:
            generator = torch.Generator().manual_seed(int(own.keys[0]))
            normal = torch.randn(len(at), len(tastes.random), count, generator=generator).to(at)
            latent = tastes.means(at) + tastes.loadings(at) @ normal
            menus = own.menus.simulated(tastes.coefficients(latent), generator)
            at, keys = at.repeat_interleave(count, 0), torch.arange(len(menus.gaps)).to(own.keys)
            drawn = Posterior(tastes, menus, sites_at(tastes, menus, at), keys)
            scores = _derivatives(drawn, at, draws)[1].view(len(own.keys), count, -1)
            return scores.mT @ scores / count

        single = replace(self, dtype=torch.float32)
        return self._information(single._by_person(squares, theta, count * draws))

    def score_and_curvature(self, theta: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        def both(own: Posterior, at: Tensor) -> Tensor:
            _, scores, pulled = _derivatives(own, at, self._hessian_draws, direction[None])
            return torch.stack([scores, -pulled[:, 0]], 1)

        scores, pulled = self._to_cases(self._by_person(both, theta, self._hessian_draws))
        return scores, pulled

    def batches(self, theta: Tensor, x: Tensor) -> Batches:
        sites, histories, count = self.around(theta).sites, self.histories, self._few_draws
        assert sites is not None

        def loglike(theta: Tensor, rows: Tensor) -> Tensor:
            people, runs = self.owners[rows], torch.arange(len(rows), device=rows.device)
            if self.panel:
                people, runs = people.unique_consecutive(return_inverse=True)
            at, chunks = _group_means(theta.double(), runs), histories.chunks(people, count)
            parts = []
            for places in chunks:
                keys = people[places]
                own = Posterior(
                    self.tastes, histories.menus(keys, torch.float32), sites[keys], keys
                )
                parts.append(own.loglike(at[places], count) / histories.lengths[keys])
            return torch.cat(parts)[torch.cat(chunks).argsort()[runs]].float()

        return loglike

    def starting_equations(self, theta: Tensor) -> tuple[Tensor, ...]:
        """There is no guess but `theta`: the search starts from the conditional logit."""
        return torch.zeros_like(theta), torch.eye(len(theta), dtype=theta.dtype)

    def draw(self, theta: Tensor, rng: np.random.Generator) -> MixedLikelihood:
        tastes, at = self.tastes, self._own(theta)
        normal = torch.from_numpy(rng.standard_normal((len(at), len(tastes.random), 1)))
        coefficients = tastes.coefficients(tastes.means(at) + tastes.loadings(at) @ normal)
        y = self.plain.draw(coefficients[self._people[1], :, 0].T, rng).y
        return replace(self, y=y, histories=replace(self.histories, y=y), sites=None)

    def outcome(self, method: str, theta: Tensor, shift: Indices | None = None) -> Tensor:
        parts = self.plain, shift, method, self.money
        return population_mean(self.tastes, theta, self.cases, *parts)

    def posterior_means(self, theta: Tensor) -> Tensor:
        """Return the mean of each person's tastes given their choices, (m, K)."""

        def means(own: Posterior, at: Tensor) -> Tensor:
            latent, terms = own.draws(at, self._personal_draws)
            return (self.tastes.values(latent) * terms.softmax(1)[:, None]).sum(2)

        return self._by_person(means, theta, self._personal_draws)

    def posterior_outcome(
        self, method: str, theta: Tensor, cases: IndexLikelihood, people: Tensor
    ) -> Tensor:
        """Return an outcome (q, ·) of any `cases`, given the fitted choices of their `people`."""
        x, draws = regressors(cases), self._personal_draws

        def outcomes(own: Posterior, at: Tensor) -> list[tuple[Tensor, Tensor]]:
            (latent, terms), (keys, order) = own.draws(at, draws), own.keys.sort()
            coefficients, weights, found = self.tastes.coefficients(latent), terms.softmax(1), []
            for rows in torch.isin(people, keys).nonzero()[:, 0].split(len(keys)):
                owner = order[torch.searchsorted(keys, people[rows])]
                given = coefficients[owner], weights[owner]
                found.append((rows, mixture(cases[rows], x[rows], method, *given)))
            return found

        found = [part for _, parts in self._each(outcomes, theta, draws) for part in parts]
        rows, values = zip(*found, strict=True)
        return torch.cat(values, 1)[:, torch.cat(rows).argsort()]

    def without_regressors(self) -> IndexLikelihood:
        return self.plain.without_regressors()

    def _by_person(
        self, work: Callable[[Posterior, Tensor], Tensor], theta: Tensor, draws: int
    ) -> Tensor:
        """Join ``work(posterior, θ (b, p))``, which takes so many `draws`, person by person."""
        places, parts = zip(*self._each(work, theta, draws), strict=True)
        return torch.cat(parts)[torch.cat(places).argsort()]

    def _each(
        self, work: Callable[[Posterior, Tensor], T], theta: Tensor, draws: int
    ) -> Iterator[tuple[Tensor, T]]:
        """Yield the places of each chunk's people, and what `work` finds for them."""
        sites = (self if self.sites is not None else self.around(theta.detach())).sites
        people, at = self._people[0], self._own(theta)
        assert sites is not None

        def run(places: Tensor) -> tuple[Tensor, T]:
            keys = people[places]
            menus = self.histories.menus(keys, self.dtype)
            return places, work(
                Posterior(self.tastes, menus, sites[keys], keys, self.seed), at[places]
            )

        return map_threads(run, self.histories.chunks(people, draws))

    def _scores(self, theta: Tensor) -> Tensor:
        """Return each person's log-likelihood and then score, (m, 1 + p)."""

        def joined(own: Posterior, at: Tensor) -> Tensor:
            value, scores, _ = _derivatives(own, at, self.family.draws)
            return torch.cat([value[:, None], scores], 1)

        return self._by_person(joined, theta, self.family.draws)

    def _hessians(self, theta: Tensor) -> tuple[Callable[[Posterior, Tensor], Tensor], int]:
        """Return the work that gives each person's Hessian, (b, p, p), and the draws that it takes.

        A draw with huge coefficients makes a choice certain, or impossible: a cliff in θ. Second
        derivatives see only those cliffs that θ stands on. Long differences of scores see them all.
        """
        draws, strides = self._hessian_draws, None
        if self.family.rough:
            draws = Simulation.difference_draws(self.family.draws)
            strides = self.with_draws(draws)._strides(theta)

        def work(own: Posterior, at: Tensor) -> Tensor:
            if strides is None:
                found = _derivatives(own, at, draws, torch.eye(at.shape[1]).to(at))[2]
            else:
                ends = [_derivatives(own, at + step, draws)[1] for step in (*strides, *-strides)]
                ahead, behind = torch.stack(ends, 1).chunk(2, 1)
                found = strides.inverse() @ (ahead - behind) / 2
            return (found + found.mT) / 2

        return work, draws

    def _strides(self, theta: Tensor) -> Tensor:
        """Return p steps (p, p), each a few standard errors long by the scores' outer product."""
        outer, tastes = self.slopes(theta)[2] / self._weights.mean(), self.tastes
        # At a spread of zero, its score and those of its correlations vanish.
        (length, spread, correlation), least = Simulation.strides, 1e-3 * outer.diagonal()
        least[tastes.spreads] = outer.diagonal()[list(tastes.random)] / spread**2
        least[tastes.spreads.stop :] = 1 / correlation**2
        return length * inverse_root(outer + least.where(least > 0, 1).diag()).T

    @property
    def _hessian_draws(self) -> int:
        return Simulation.hessian_draws(len(self.tastes.random), self.family.draws)

    @property
    def _personal_draws(self) -> int:
        """One person's posterior has no others to average its error out."""
        return max(self.family.draws, Simulation.outcome_draws(len(self.tastes.random)))

    @property
    def _few_draws(self) -> int:
        return Simulation.few_draws(len(self.tastes.random), self.family.draws)

    @cached_property
    def _people(self) -> tuple[Tensor, Tensor]:
        """The codes of the units' people, and each unit's place among them."""
        if self.panel:
            return self.owners.unique(return_inverse=True)
        return self.owners, torch.arange(len(self.owners), device=self.owners.device)

    @cached_property
    def _shares(self) -> Tensor:
        return 1 / self.histories.lengths[self.owners].double()

    @cached_property
    def _weights(self) -> Tensor:
        return self._people[1].bincount(self.weights * self._shares)

    def _own(self, theta: Tensor) -> Tensor:
        """Return each person's θ, (m, p)."""
        people, places = self._people
        return theta.expand(len(people), -1) if theta.ndim == 1 else _group_means(theta, places)

    def _to_cases(self, values: Tensor) -> Tensor:
        """Share out the people's `values` (m, ...) among their cases, (..., n)."""
        return values[self._people[1]].movedim(0, -1) * self._shares

    def _information(self, matrices: Tensor) -> Information:
        places, shares, size = self._people[1], self._shares, matrices.shape[1]
        block = IndexBlock.of_parameters(list(range(size)), len(self))
        indices = Indices((block,), size).map(lambda values: values.to(matrices.device))
        return Information(lambda r: matrices[places[r]].movedim(0, -1) * shares[r], indices)


def _group_means(theta: Tensor, places: Tensor) -> Tensor:
    """Return the mean (m, p) of `theta` (p, n) at each of the m `places` that the units have."""
    sizes = places.bincount()
    return theta.new_zeros(len(sizes), len(theta)).index_add(0, places, theta.T) / sizes[:, None]


def _derivatives(
    posterior: Posterior, theta: Tensor, draws: int, directions: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each person's log-likelihood, score, and Hessian times `directions` (k, p)."""
    with torch.enable_grad():
        theta = theta.detach().clone().requires_grad_()
        if second := directions is not None:
            draws = min(draws, posterior.menus.most_draws)
        value = posterior.loglike(theta, draws)
        (scores,) = torch.autograd.grad(value.sum(), theta, create_graph=second)
        slopes = () if directions is None else (scores.sum(0) @ way for way in directions)
        rows = [torch.autograd.grad(slope, theta, retain_graph=True)[0] for slope in slopes]
    return value.detach(), scores.detach(), torch.stack(rows, 1) if rows else scores[:, :0]
