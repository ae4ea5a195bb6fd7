"""The estimator with W: cross-fitted networks for θ(W), and debiased averages."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from smdml.estimators import averages
from smdml.estimators.base import Estimation, Estimator, Specification, Tick
from smdml.estimators.classical import Newton, from_one_start
from smdml.estimators.review import binding_bounds
from smdml.estimators.spreads import vanishing_spreads
from smdml.exceptions import DataError, SpecificationError
from smdml.inference.coordinates import Coordinates
from smdml.inference.correction import Correction
from smdml.inference.crossfitting import Average, CrossFit
from smdml.inference.debiased import DebiasedFit, Predictor, UnitValues
from smdml.inference.expansions import find_expansions
from smdml.inference.inverse import InverseNetworks
from smdml.inference.nuisances import HeldOut, Nuisances, Units
from smdml.inference.partition import Partition
from smdml.inference.sampling import Sampling
from smdml.inference.signals import Signals
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.newton import Optimum
from smdml.likelihood.quantity import parameters
from smdml.network.scaling import Scaling
from smdml.network.settings import Network
from smdml.network.training import Trainer
from smdml.numerics import own_threads, to_device
from smdml.tuning import Tuning

MAX_PARAMETERS = 200


@dataclass(frozen=True, kw_only=True)
class Debiased(Estimator):
    """Networks that start from the `classical` estimate. None leaves a setting to the data."""

    classical: Newton = Newton()
    seed: int = 0
    n_folds: int | None = None
    n_rep: int | None = None
    network: Network = Network()
    device: str = "cpu"
    n_jobs: int | None = None
    tuning: Tuning = Tuning()
    label = "Debiased ML"

    def __call__(self, specification: Specification, tick: Tick = lambda: None) -> Estimation:
        specification, optimum, findings = self.classical.maximum(specification)
        while specification.constraints.varying.any():
            settled, fit = self._train(specification, optimum, tick)
            binding, inside = averages.crossed_bounds(fit, specification)
            if not binding.any():
                averages.refuse_unsound(fit, specification, self.tuning)
                return Estimation(settled, averages.reported(fit, self.tuning), tuple(findings))
            findings += binding_bounds(binding, inside, specification.parameters)
            held = specification.constraints.holding(binding, inside)
            specification = replace(specification, constraints=held, search=from_one_start)
            again = replace(self.classical, start=optimum.theta)
            specification, optimum, _ = again.maximum(specification)
        return self.classical.finish(specification, optimum, findings)

    def reseeded(self, seed: int) -> Debiased:
        return replace(self, seed=seed)

    @property
    def facts(self) -> list[tuple[str, str]]:
        repeats = f" x {self.n_rep}" if self.n_rep != 1 else ""
        return [("Folds", f"{self.n_folds}{repeats}"), ("Seed", str(self.seed))]

    def _sizes(self, specification: Specification) -> tuple[int, int]:
        """Return the numbers of folds and of repeats, or refuse data that cannot bear them."""
        sampling, size = specification.sampling, int((~specification.constraints.fixed).sum())
        if size > MAX_PARAMETERS:
            raise SpecificationError(
                f"The model has {size} parameters, and a fit with W takes at most "
                f"{MAX_PARAMETERS}. Move controls behind the bar, where they cost no parameter, "
                "and name fixed effects in absorb= or mundlak=."
            )
        many, few = self.tuning.few_folds
        usual = few if _independent_rows(sampling, self.tuning) >= many else self.tuning.folds
        folds, rows = self.n_folds or usual, int(sampling.counts.sum())
        if rows < (needed := 5 * max(folds, size)):
            raise DataError(
                f"{rows} observations are too few for {folds} folds and {size} parameters: "
                f"a fit with W needs at least {needed}. Leave out '| W' for the classical fit."
            )
        if sampling.effective_size < needed / 2:
            raise DataError(
                f"The weights, {specification.design.raw.keywords['weights'].name!r}, are so "
                f"uneven that {rows} observations count as {sampling.effective_size:.1f}, too few "
                "to learn θ(W). Correct or cap the largest: one may be a code for a missing value."
            )
        draws = min(rows, self.tuning.cluster_rows * (sampling.n_clusters or rows))
        repeats = min(max(self.tuning.repeated_rows // draws, 1), self.tuning.repeats)
        return min(folds, sampling.n_clusters or folds), self.n_rep or repeats

    @own_threads()
    def _train(
        self, specification: Specification, optimum: Optimum, tick: Tick
    ) -> tuple[Debiased, DebiasedFit]:
        from joblib import Parallel, delayed

        (folds, repeats), tuning = self._sizes(specification), self.tuning
        likelihood, sampling = specification.likelihood, specification.sampling
        w, constraints = torch.from_numpy(specification.design.w), specification.constraints
        coordinates = Coordinates.around(optimum, constraints, sampling.weights)
        signals = Signals.of(likelihood.compact, coordinates, len(w), tuning)
        expansions = find_expansions(w, signals, sampling, tuning) if tuning.expansions else []
        scaling = Scaling.of(w, expansions, tuning)
        units = to_device(Units(likelihood.compact, scaling(w), sampling), self.device)
        shared = *to_device((coordinates, signals), self.device), self.network, tuning, tick

        def repeated(working: CrossFit, count: int) -> CrossFit:
            rngs = np.random.default_rng(self.seed).spawn(count)[len(working.splits) :]
            partitions = (Partition.deal(units.sampling, folds, rng) for rng in rngs)
            jobs = (delayed(_split)(units, one, *shared) for one in partitions)
            splits, prepared = zip(*Parallel(self.n_jobs)(jobs), strict=True)
            return CrossFit(units, working.splits + splits, tuning, [*working.prepared, *prepared])

        working = CrossFit(units, ())
        while repeats > len(working.splits):
            working = repeated(working, repeats)
            average = working.average(parameters(), emphasis=units.likelihood.emphasis)
            given = working.theta(), average.statistic, constraints, sampling.unit
            if vanishing_spreads(units.likelihood, *given).any():
                break
            repeats = self.n_rep or _wanted_splits(
                working, average, specification.parameters.shown.tolist()
            )
        first = working.splits[0].partition
        values = UnitValues(
            working.theta(), average.influence, working.overlap(), first.row_folds()
        )
        found, values, working = to_device((average.statistic, values, working), "cpu")
        # A fixed parameter is its value exactly, not a mean of it that has been rounded.
        free, origin = torch.from_numpy(~constraints.fixed), coordinates.origin
        value, plugin = (part.where(free, origin) for part in (found.value, found.plugin))
        root, lost = found.root * free[:, None], ~found.sound & free
        found = replace(found, value=value, plugin=plugin, root=root, lost=lost)
        predictor = Predictor(scaling, tuple(split.theta for split in working.splits))
        common = likelihood, constraints, sampling, optimum, found, likelihood.value(values.theta)
        settled = replace(self, n_folds=folds, n_rep=len(working.splits))
        return settled, DebiasedFit(*common, predictor, values, working)


@own_threads()
def _split(
    units: Units,
    partition: Partition,
    coordinates: Coordinates,
    signals: Signals,
    settings: Network,
    tuning: Tuning,
    tick: Tick,
) -> tuple[Nuisances, Correction]:
    """Screen the inputs, train θ(W), then Λ(W)⁻¹ at the out-of-fold θ̂, and prepare to correct."""
    pieces, weights = units.pieces(partition), partition.weights
    irrelevance = signals.irrelevance(pieces.x, partition, pieces.sampling, tuning)
    relative, size = (weights / weights.mean()).float(), float(weights.sum())
    generator = torch.Generator(weights.device).manual_seed(partition.seed)
    given = pieces.x, irrelevance, relative, size, partition.folds
    large = _independent_rows(units.sampling, tuning) >= tuning.large_rows
    trainer = Trainer(*given, generator, tick, tuning, pieces.likelihood.groups, large)
    networks = ThetaNetworks.train(trainer, pieces.likelihood, coordinates, settings)
    held_out = HeldOut.of(pieces, partition, networks)
    inverse = InverseNetworks.train(trainer, held_out.information, coordinates, held_out.absorbed)
    if not tuning.local_information:
        inverse = replace(inverse, scale=0.0)
    return Nuisances(partition, networks, inverse), Correction.of(held_out, inverse, tuning)


def _independent_rows(sampling: Sampling, tuning: Tuning) -> float:
    """Return how many distinct, equally weighted and independent rows the sample is worth."""
    rows = len(sampling.weights)
    # Rounding must not put equal weights below a threshold.
    return min(
        rows, sampling.effective_size + 0.5, tuning.cluster_rows * (sampling.n_clusters or rows)
    )


def _wanted_splits(working: CrossFit, average: Average, shown: list[bool]) -> int:
    """Return how many splits the averages that are `shown` call for.

    One split cannot show how much it matters. But it does where an average is lost, where one unit
    dominates a variance, and where much of a variance is due to poor overlap.
    """
    tuning, count, found = working.tuning, len(working.splits), average.statistic
    if (~found.sound | (average.splitting > tuning.split_share * found.variance))[shown].any():
        return min(max(2 * count, tuning.repeats), tuning.most_repeats)
    terms = working.units.sampling.root(average.influence).square()
    dominated = terms.amax(1) > tuning.dominant_share * terms.sum(1)
    extrapolated = average.sampling < (1 - tuning.split_share) * found.variance
    return tuning.repeats if (dominated | extrapolated)[shown].any() else count
