"""Learn θ for each fold from the folds behind it, so that decisions can be made and then judged.

Ordinary cross-fitting learns fold A's decision from fold B, and B's from A. Where there is little
to learn, their errors are then correlated, and intervals too narrow. In a circle of folds that each
learn from the half behind them, no two learn from each other.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from smdml.inference.crossfitting import CrossFit
from smdml.inference.debiased import DebiasedFit
from smdml.inference.expansions import find_expansions
from smdml.inference.fit import Fit, dual_basis
from smdml.inference.partition import Partition
from smdml.inference.signals import Signals
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Target, target_gradient
from smdml.network.folds import OneWayFolds
from smdml.network.scaling import Step
from smdml.network.settings import Network
from smdml.network.training import Trainer
from smdml.numerics import own_threads, sum_chunks
from smdml.tuning import Tuning

#: An irrelevance at which the lasso keeps an input out of a network altogether.
_BARRED = 1e12


@dataclass(frozen=True)
class OneWay:
    """A `partition` into one-way folds, and the `theta` (p, m) that each piece has from behind.

    The m pieces are the rows, unless frequency weights spread a row over several folds.
    """

    partition: Partition
    theta: Tensor

    @classmethod
    @own_threads()
    def of(cls, fit: Fit, w: Tensor | None, settings: Network, seed: int) -> OneWay:
        """Deal the folds, and learn θ: by networks of `w` (d, n), or else by a Newton step."""
        if isinstance(known := fit.learnt.get(seed), cls):
            return known
        sampling, rng = fit.sampling, np.random.default_rng([seed, 1])
        count = min(Tuning().one_way_folds, sampling.n_clusters or len(sampling.weights))
        count -= 1 - count % 2
        dealt = Partition.deal(sampling, count, rng)
        partition = replace(dealt, folds=(folds := OneWayFolds(dealt.folds.codes, count)))
        if isinstance(fit, DebiasedFit) and w is not None:
            theta = _from_networks(fit, w, partition, settings)
        else:
            sums, sizes = map(folds.training_sums, _fold_sums(fit, partition))
            theta = (fit.coefficients.value + sums / sizes[:, None]).T[:, folds.codes]
            theta = _inside(fit, theta)
        fit.learnt[seed] = found = cls(partition, theta)
        return found

    @property
    def rows(self) -> Tensor:
        """The row of each piece."""
        rows = self.partition.rows
        return torch.arange(self.theta.shape[1]) if rows is None else rows

    def on_pieces(self, f: Target) -> Target:
        """Return a target of the rows as one of the pieces."""
        return lambda theta, pieces: f(theta, self.partition.source(pieces))

    def layers(self) -> tuple[Tensor, Tensor]:
        """Return each piece's place in its row, (m,), and each row's piece in each place, (l, n).

        A row that has too few pieces repeats its last.
        """
        sizes = self.rows.bincount()
        starts, places = sizes.cumsum(0) - sizes, torch.arange(int(sizes.max()))[:, None]
        return torch.arange(len(self.rows)) - starts[self.rows], starts + places.minimum(sizes - 1)

    def of_rows(self, values: Tensor) -> Tensor:
        """Return, of the pieces' `values` (m,), that of each row's largest."""
        pieces = self.layers()[1]
        return values[pieces.gather(0, self.partition.weights[pieces].argmax(0, keepdim=True))[0]]

    @own_threads()
    def average(self, fit: Fit, f: Target, basis: Tensor | None, of_w: bool) -> Statistic:
        """Estimate E[f] as `Fit.average` does, for an f of the pieces with their decisions."""
        if not isinstance(fit, DebiasedFit):
            (value, slopes), whole = self._plugged_in(fit, f, basis), fit.coefficients
            total = slopes.sum(0)
            lost = (total[:, ~whole.sound] != 0).any(1)
            pooled = Statistic(value, value, total @ whole.root, lost, whole.subtracted)
            return self._by_fold(fit, pooled, slopes)
        found = self._debiased(fit, f, basis, of_w)
        if not (held := fit.constraints.shared).any():
            return found
        # The correction pools all folds for a constant parameter, which the others move with.
        coordinates = fit.predictor.networks[0].coordinates
        axes, slopes = (
            coordinates.axes[:, coordinates.varying :],
            self._plugged_in(fit, f, basis)[1],
        )
        moves = torch.zeros(len(held), len(held), dtype=axes.dtype)
        moves[:, held.tolist()] = axes @ torch.linalg.pinv(axes[held.tolist()])
        return self._by_fold(fit, found, slopes @ moves)

    def _debiased(self, fit: DebiasedFit, f: Target, basis: Tensor | None, of_w: bool) -> Statistic:
        if (shares := self.partition.shares) is None:
            return fit.average(f, basis, of_w)
        assert fit.working is not None
        pieces = None if basis is None else self.partition.take(basis)
        found = _on_pieces(fit.working, self.partition).average(f, pieces, of_w or basis is None)
        # Other targets have a column a row. What the pieces of a row differ by comes last.
        own, others = found.statistic.root.tensor_split([len(shares)], 1)
        by_row = self.partition.collect(own / shares.sqrt())
        within = own - self.partition.take(by_row) * shares.sqrt()
        return replace(found.statistic, root=torch.cat([by_row, others, within], 1))

    def _plugged_in(self, fit: Fit, f: Target, basis: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the projection of f at θ̂, and each fold's part (K, ·, p) in its slope."""
        partition, theta = self.partition, fit.theta
        shares = partition.take(dual_basis(basis, fit.sampling)[1]) * partition.weights
        shares = shares / partition.weights.sum()

        def moments(pieces: slice) -> tuple[Tensor, Tensor]:
            own = shares[:, pieces]
            value, gradient = target_gradient(f, theta[:, partition.source(pieces)], pieces)
            by_fold = partition.folds.indicators(pieces).permute(2, 1, 0) * own
            return (own @ value.T).ravel(), torch.einsum("fkb,qpb->fkqp", by_fold, gradient)

        value, slopes = sum_chunks(moments, shares.shape[1], len(theta) * partition.folds.count)
        return value, slopes.flatten(1, 2)

    def _by_fold(self, fit: Fit, pooled: Statistic, slopes: Tensor) -> Statistic:
        """Judge each fold's decision at that fold's own estimate of θ, not at the `pooled` one.

        A fold's estimate has the whole sample's covariance, over its share of the sample.
        """
        sums, sizes = _fold_sums(fit, self.partition)
        apart = slopes - sizes[:, None, None] * slopes.sum(0)
        value = pooled.value + torch.einsum("fqp,fp->q", apart, sums / sizes[:, None])
        errors = fit.coefficients.variance.sqrt().clamp_min(1e-150)
        variances, axes = torch.linalg.eigh(fit.coefficients.covariance / errors / errors[:, None])
        root = errors[:, None] * axes * variances.clamp_min(0).sqrt()
        further = apart @ root / sizes[:, None, None].sqrt()
        return replace(pooled, value=value, root=torch.cat([pooled.root, *further], 1))


def _fold_sums(fit: Fit, partition: Partition) -> tuple[Tensor, Tensor]:
    """Return each fold's part (K, p) in the mean influence, and its share (K,) of the weight."""
    shares = partition.folds.indicators(slice(None))[:, 0].T * partition.weights
    shares = shares / shares.sum()
    return shares @ partition.take(fit.influence).T, shares.sum(1)


def _inside(fit: Fit, theta: Tensor) -> Tensor:
    limits = fit.constraints
    return theta.clamp(
        torch.from_numpy(limits.low)[:, None], torch.from_numpy(limits.high)[:, None]
    )


def _from_networks(fit: DebiasedFit, w: Tensor, partition: Partition, settings: Network) -> Tensor:
    """Train a network for each fold. They share no stopping time, no level and no constant."""
    assert fit.working is not None
    units, tuning, folds = fit.working.units, fit.working.tuning, partition.folds
    coordinates = fit.working.splits[0].theta.coordinates
    signals = Signals.of(units.likelihood, coordinates, len(units.x), tuning)
    # A user's module cannot be kept from an input, so it gets no step.
    steps = {} if settings.module else _own_steps(fit.working, w, partition, signals)
    kept = (own for own in fit.predictor.scaling.expansions if not isinstance(own, Step))
    x = replace(fit.predictor.scaling, expansions=(*kept, *steps))(w)
    pieces = replace(units, x=x).pieces(partition)
    irrelevance = signals.irrelevance(pieces.x, partition, pieces.sampling, tuning)
    for row, owners in enumerate(steps.values(), len(x) - len(steps)):
        irrelevance[[k for k in range(folds.count) if k not in owners], :, row] = _BARRED
    weights, size = partition.weights, float(partition.weights.sum())
    # The lasso is set for networks that train on the share of the rows that the fit's own do.
    seen = size * (folds.count // 2 / folds.count) / (1 - 2 / tuning.folds)
    given = pieces.x, irrelevance, (weights / weights.mean()).float(), seen, folds
    generator = torch.Generator().manual_seed(partition.seed)
    trainer = Trainer(*given, generator, lambda: None, tuning, pieces.likelihood.groups)
    loglike = pieces.likelihood.batches(coordinates.origin, pieces.x)
    stepped, varying = coordinates.single(tuning.output_scale), coordinates.varying
    batch = trainer.batch_size(coordinates.size)

    def loss(outputs: Tensor, rows: Tensor) -> Tensor:
        if varying < len(outputs):
            held = outputs[varying:].unflatten(1, (-1, batch))
            outputs = torch.cat([outputs[:varying], held.mean(2).repeat_interleave(batch, 1)])
        return -loglike(stepped.theta(outputs), rows)

    checks, power = tuning.decision_checks
    course = trainer.course(loss, coordinates.size, settings)
    stack = next(islice(course, round(checks * (size / 4000) ** power), None))
    outputs = folds.out_of_fold(stack, pieces.x).double()
    constants = stack.each(pieces.x[:, :: 1 + len(weights) // 2000])[:, varying:].mean(2)
    outputs[varying:] = constants.T[:, folds.codes]
    return coordinates.theta(tuning.output_scale * outputs)


def _own_steps(
    working: CrossFit, w: Tensor, partition: Partition, signals: Signals
) -> dict[Step, list[int]]:
    """Return the steps in W that each network's own rows show, and the networks that have each.

    The fit's steps were chosen with all the outcomes, so a false one would pass for a finding.
    """
    sampling, found = working.units.sampling, dict[Step, list[int]]()
    tuning = replace(working.tuning, jump_evidence=working.tuning.decision_jump_evidence)
    for k, seen in enumerate(partition.folds.trains_on(slice(None))):
        counts = (sampling.counts * partition.collect(seen[None].double())[0]).round()
        if counts[:: signals.stride].sum() >= 2 * tuning.smooth_degree:
            for own in find_expansions(w, signals, replace(sampling, counts=counts), tuning):
                if isinstance(own, Step):
                    found.setdefault(own, []).append(k)
    return found


def _on_pieces(working: CrossFit, partition: Partition) -> CrossFit:
    """Return the fit with the `partition`'s pieces as units, each dealt as its row was."""
    assert partition.rows is not None and partition.shares is not None
    splits = []
    for split in working.splits:
        old = split.partition
        assert old.rows is not None and old.shares is not None
        sizes = old.rows.bincount()[partition.rows]
        units = torch.repeat_interleave(sizes)
        starts = torch.searchsorted(old.rows, partition.rows) - (sizes.cumsum(0) - sizes)
        picked = starts[units] + torch.arange(len(units))
        folds = replace(old.folds, codes=old.folds.codes[picked])
        weights = old.weights[picked] * partition.shares[units]
        new = Partition(folds, units, old.shares[picked], weights, old.seed)
        splits.append(replace(split, partition=new))
    return CrossFit(working.units.pieces(partition), tuple(splits), working.tuning)
