"""The fit with W: cross-fitted θ(W), and debiased averages."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.inference.correction import corrected
from smdml.inference.crossfitting import MOST_REPEATS, CrossFitting
from smdml.inference.estimate import Estimate
from smdml.inference.fit import Fit, dual_basis
from smdml.inference.jumps import find_jumps
from smdml.inference.partition import Partition
from smdml.inference.sampling import Sampling
from smdml.inference.split import Split
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Optimum
from smdml.likelihood.quantity import Target
from smdml.network.scaling import Scaling
from smdml.numerics import own_threads, to_device


@dataclass(frozen=True)
class DebiasedFit(Fit):
    """θ(W) from networks, with every average corrected. `settings` has no choice left open."""

    settings: CrossFitting
    scaling: Scaling
    splits: tuple[Split, ...]

    @classmethod
    @own_threads()
    def train(
        cls,
        optimum: Optimum,
        likelihood: Likelihood,
        constraints: Constraints,
        sampling: Sampling,
        w: Tensor,
        settings: CrossFitting,
        tick: Callable[[], object] = lambda: None,
    ) -> DebiasedFit:
        """Fit θ(W) from the classical `optimum`. `w` is (d, n); `tick` is called as work is done.

        At least one parameter must vary. Raises a DataError if rows or clusters are too few.
        """
        by_default, settings = settings.n_rep is None, settings.settled(sampling, constraints)
        coordinates = Coordinates.around(optimum, constraints, sampling.weights)
        scaling = Scaling.of(w, find_jumps(w, likelihood, coordinates))
        inputs = to_device((likelihood, sampling, scaling(w), coordinates), settings.device)
        splits = _cross_fit(*inputs, settings, tick)
        found = _average(splits, inputs[1], _parameters, None, True)
        if by_default and len(splits) < MOST_REPEATS and _hangs_on_one_unit(inputs[1], found[1]):
            settings = replace(settings, n_rep=MOST_REPEATS)
            splits += _cross_fit(*inputs, settings, tick, skip=len(splits))
            found = _average(splits, inputs[1], _parameters, None, True)
        splits, (estimate, influence) = to_device((splits, found), "cpu")
        theta = _theta(splits)
        llf = float(likelihood.profiled(theta).loglikeobs(theta) @ likelihood.weights)
        # A fixed parameter is its value exactly, not a mean of it that has been rounded.
        free, origin = torch.from_numpy(~constraints.fixed), coordinates.origin
        value, plugin = (part.where(free, origin) for part in (estimate.value, estimate.plugin))
        estimate = Estimate(value, plugin, estimate.root * free[:, None])
        fit = cls(
            likelihood, constraints, sampling, optimum, estimate, llf, settings, scaling, splits
        )
        vars(fit).update(theta=theta, influence=influence)
        return fit

    @cached_property
    @own_threads()
    def theta(self) -> Tensor:
        return _theta(self.splits)

    @cached_property
    @own_threads()
    def influence(self) -> Tensor:
        return _average(self.splits, self.sampling, _parameters, None, True)[1]

    @property
    def folds(self) -> Tensor:
        """Each row's fold in the first split, shape (n,); −1 where its repeats lie in several."""
        return self.splits[0].partition.row_folds()

    @own_threads()
    def overlap(self) -> Tensor:
        """Return the information on each parameter at Wᵢ, as a share of its average: (p, n).

        It is 1 for a parameter that does not vary.
        """
        return _mean([split.partition.collect(split.overlap()) for split in self.splits])

    @own_threads()
    def predict_theta(self, w: Tensor) -> Tensor:
        """Return θ (p, n) at new `w` (d, n), averaged over all the networks."""
        x = self.scaling(w)
        return _mean([split.networks.predict(x) for split in self.splits])

    @own_threads()
    def average(self, f: Target, basis: Tensor | None = None, of_w: bool = False) -> Estimate:
        return _average(self.splits, self.sampling, f, basis, of_w or basis is None)[0]


def _cross_fit(
    likelihood: Likelihood,
    sampling: Sampling,
    x: Tensor,
    coordinates: Coordinates,
    settings: CrossFitting,
    tick: Callable[[], object],
    skip: int = 0,
) -> tuple[Split, ...]:
    from joblib import Parallel, delayed

    assert settings.n_folds and settings.n_rep
    rngs = np.random.default_rng(settings.seed).spawn(settings.n_rep)[skip:]
    partitions = (Partition.deal(sampling, settings.n_folds, rng) for rng in rngs)
    rest = likelihood, sampling, x, coordinates, settings.network, tick
    return tuple(Parallel(settings.n_jobs)(delayed(Split.train)(one, *rest) for one in partitions))


def _hangs_on_one_unit(sampling: Sampling, influence: Tensor) -> bool:
    """Say whether one row or cluster gives a quarter of a variance, so that its fold matters."""
    terms = sampling.root(influence).square()
    return bool((terms.amax(1) > 0.25 * terms.sum(1)).any())


def _theta(splits: Sequence[Split]) -> Tensor:
    return _mean([split.partition.collect(split.theta) for split in splits])


def _average(
    splits: Sequence[Split], sampling: Sampling, f: Target, basis: Tensor | None, of_w: bool
) -> tuple[Estimate, Tensor]:
    """Return the estimate and its centred influence values (k·q, n), averaged over the splits."""
    basis, dual = dual_basis(basis, sampling)
    plugins, estimates, doubts, total = [], [], [], basis.new_zeros(())
    for split in splits:
        terms, doubt = corrected(split, f, dual, of_w)
        value, correction, remainder = map(split.partition.collect, terms)
        doubts.append(doubt / math.sqrt(len(splits)))
        plugins.append(sampling.mean(value))
        estimates.append(plugins[-1] + sampling.mean(correction + remainder))
        total = total + value + correction
    estimate, count = _mean(estimates), len(splits)
    fitted = estimate.view(len(basis), -1).T @ basis
    influence = total / count - (dual[:, None] * fitted).flatten(0, 1)
    # What other splits would have given is one more source of noise.
    spread = (torch.stack(estimates, 1) - estimate[:, None]) / math.sqrt(max(count**2 - count, 1))
    influence = influence - sampling.mean(influence)[:, None]
    root = torch.cat([sampling.root(influence), spread, *doubts], 1)
    return Estimate(estimate, _mean(plugins), root), influence


def _parameters(theta: Tensor, rows: slice | Tensor) -> Tensor:
    return theta


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)
