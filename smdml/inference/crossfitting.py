"""The choices behind a fit with W, and their defaults."""

from __future__ import annotations

from dataclasses import dataclass, replace

from smdml.exceptions import DataError, SpecificationError
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.network.settings import Network

MAX_PARAMETERS = 200
MOST_REPEATS = 3
_FOLDS = 10


@dataclass(frozen=True)
class CrossFitting:
    """How θ(W) is trained. None leaves a choice to the data."""

    seed: int = 0
    n_folds: int | None = None
    n_rep: int | None = None
    network: Network = Network()
    device: str = "cpu"
    n_jobs: int | None = None

    def settled(self, sampling: Sampling, constraints: Constraints) -> CrossFitting:
        """Return the settings with every choice made, or refuse data that cannot bear them."""
        parameters = int((~constraints.fixed).sum())
        if parameters > MAX_PARAMETERS:
            raise SpecificationError(
                f"The model has {parameters} parameters, and a fit with W takes at most "
                f"{MAX_PARAMETERS}. Move controls behind the bar, where they cost no parameter."
            )
        folds = self.n_folds or _FOLDS
        rows = int(sampling.counts[sampling.weights > 0].sum())
        if rows < (needed := 5 * max(folds, parameters)):
            raise DataError(
                f"{rows} observations are too few for {folds} folds and {parameters} parameters: "
                f"a fit with W needs at least {needed}. Leave out '| W' for the classical fit."
            )
        folds = min(folds, sampling.n_clusters or folds)
        # In a small sample the split matters most, and repeating it costs least.
        repeats = self.n_rep or min(max(3000 // rows, 1), MOST_REPEATS)
        return replace(self, n_folds=folds, n_rep=repeats)
