"""Learn θ for each fold from the folds behind it, so that decisions can be made and then judged.

Ordinary cross-fitting learns fold A's decision from fold B, and B's from A. Where there is little
to learn, their errors are then correlated, and intervals too narrow. In a circle of folds that each
learn from the half behind them, no two learn from each other.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from smdml.exceptions import DataError
from smdml.inference.crossfitting import CrossFit
from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit, dual_basis
from smdml.inference.learner import Learner
from smdml.inference.partition import Partition
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Target, target_gradient
from smdml.network.folds import OneWayFolds
from smdml.network.settings import Network
from smdml.numerics import own_threads, sum_chunks
from smdml.tuning import Tuning

_PROBED_ROWS = 5000


@dataclass(frozen=True)
class OneWay:
    """A `partition` into one-way folds, and the `theta` (p, m) that each piece has from behind.

    The m pieces are the rows, unless frequency weights spread a row over several folds. Where θ
    varies with W, the `learner` gives it for new rows.
    """

    partition: Partition
    theta: Tensor
    learner: Learner | None = None

    @classmethod
    @own_threads()
    def of(cls, fit: Fit, f: Target, w: Tensor | None, settings: Network, seed: int) -> OneWay:
        """Take the folds, and learn θ for a decision that rests on the target f.

        What need not follow `w` (d, n) takes one Newton step, on the folds behind.
        """
        partition = _partition(fit, np.random.default_rng([seed, 1]))
        folds = partition.folds
        sums, sizes = map(folds.training_sums, _fold_sums(fit, partition))
        steps, learner = (sums / sizes[:, None]).T[:, folds.codes], None
        if isinstance(fit, DebiasedFit) and w is not None and (needed := _needed(fit, f)).any():
            learner = Learner.train(fit, w, needed, partition, settings)
            steps[needed] = learner(partition.take(w), folds.codes)[needed]
        return cls(partition, fit.moved(steps), learner)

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


def _partition(fit: Fit, rng: np.random.Generator) -> Partition:
    """Put folds in a circle: with W, those of the fit's first split."""
    if isinstance(fit, DebiasedFit) and fit.working is not None:
        dealt = replace(fit.working.splits[0].partition, seed=int(rng.integers(2**62)))
    else:
        units = fit.sampling.n_clusters or len(fit.sampling.weights)
        dealt = Partition.deal(fit.sampling, min(Tuning.one_way_folds, units), rng)
    if (count := dealt.folds.count) < 3:
        raise DataError(
            f"A decision is learnt and judged on three folds or more, not {count}. That needs as "
            "many rows or clusters, and n_folds= no lower."
        )
    return replace(dealt, folds=OneWayFolds(dealt.folds.codes, dealt.folds.count))


def _fold_sums(fit: Fit, partition: Partition) -> tuple[Tensor, Tensor]:
    """Return each fold's part (K, p) in the mean influence, and its share (K,) of the weight."""
    shares = partition.folds.indicators(slice(None))[:, 0].T * partition.weights
    shares = shares / shares.sum()
    return shares @ partition.take(fit.influence).T, shares.sum(1)


def _needed(fit: DebiasedFit, f: Target) -> Tensor:
    """Mark the parameters (p,) that vary with W and that f depends on."""
    rows = torch.arange(0, len(fit.likelihood), 1 + len(fit.likelihood) // _PROBED_ROWS)
    sizes = target_gradient(f, fit.theta[:, rows], rows)[1].abs().amax((0, 2))
    sizes = sizes * fit.predictor.networks[0].coordinates.axes.norm(dim=1)
    return (sizes > 1e-8 * sizes.max()) & torch.from_numpy(fit.constraints.varying)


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
