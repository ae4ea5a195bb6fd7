"""The fit with W: a stable record of its answers, beside the working state that gave them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from smdml.inference.crossfitting import CrossFit
from smdml.inference.fit import Fit
from smdml.inference.statistic import Statistic
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.quantity import Table, Target, parameters
from smdml.network.scaling import Scaling
from smdml.numerics import even_slices, map_threads, mean_of, no_rows, own_threads

#: A block of a table holds about so many derivatives, and at least so many for each row.
_BLOCK_VALUES, _BLOCK_WIDTH = 2**22, 400


@dataclass(frozen=True)
class Predictor:
    """θ at any W, from the `networks` of each split. It holds every constant that it uses."""

    scaling: Scaling
    networks: tuple[ThetaNetworks, ...]

    @own_threads()
    def __call__(self, w: Tensor) -> Tensor:
        """Return θ (p, n) at `w` (d, n), averaged over all the networks."""
        x = self.scaling(w)
        return mean_of([networks.predict(x) for networks in self.networks])


@dataclass(frozen=True)
class UnitValues:
    """What a fit with W says of each unit.

    Attributes
    ----------
    theta, influence
        (p, n): the out-of-fold θ̂, and the influence on the coefficients.
    overlap
        (p, n): the information on each parameter at Wᵢ, as a share of its average.
    folds
        (n,): the fold in the first split; −1 where a row's repeats lie in several.
    """

    theta: Tensor
    influence: Tensor
    overlap: Tensor
    folds: Tensor


@dataclass(frozen=True)
class DebiasedFit(Fit):
    """θ(W) from networks, with every average corrected.

    Only new targets need `working`, which is None once the data have been removed.
    `anchored` says that it may not give the `coefficients`: they come from a file, and so perhaps
    from an earlier correction, or they were adjusted.
    """

    predictor: Predictor
    values: UnitValues
    working: CrossFit | None
    anchored: bool = False

    @property
    def theta(self) -> Tensor:
        return self.values.theta

    @property
    def influence(self) -> Tensor:
        return self.values.influence

    @property
    @own_threads()
    def features(self) -> Tensor:
        assert self.working is not None
        first = self.working.corrections[0]
        return first.held_out.partition.collect(first.given_w.features.T.double()).T

    def theta_at(self, w: Tensor) -> Tensor:
        return self.predictor(w)

    def moved(self, steps: Tensor) -> Tensor:
        coordinates = self.predictor.networks[0].coordinates
        return self.constraints.squash(
            self.coefficients.value[:, None] + steps, coordinates.softness
        )

    @own_threads()
    def average(
        self,
        f: Target,
        basis: Tensor | None = None,
        of_w: bool = False,
        emphasis: Tensor | None = None,
    ) -> Statistic:
        average = partial(self._debiased, basis=basis, of_w=of_w, emphasis=emphasis)
        found = self._in_blocks(average, f, 1 if basis is None else len(basis))
        if not self.anchored:
            return found
        # The target moves with the coefficients to the values that were reported.
        gradient = self.plugged_in(f, basis, emphasis)[1]
        parts = [found, self.coefficients, self._recomputed]
        gradient = gradient * (self.coefficients.sound & self._recomputed.sound)
        slopes = torch.cat([torch.eye(len(gradient), dtype=gradient.dtype), gradient, -gradient], 1)
        joined = Statistic.join(parts)
        value, plugin, root = (slopes @ part for part in (joined.value, joined.plugin, joined.root))
        return replace(found, value=value, plugin=plugin, root=root)

    def _debiased(
        self, f: Target, basis: Tensor | None, of_w: bool, emphasis: Tensor | None
    ) -> Statistic:
        assert self.working is not None
        return self.working.average(f, basis, of_w or basis is None, emphasis).statistic

    def _in_blocks(
        self, average: Callable[[Target], Statistic], f: Target, groups: int
    ) -> Statistic:
        """Average a large table in blocks, for each of which G and α can be kept in memory."""
        if not isinstance(f, Table):
            return average(f)
        size, n = self.theta.shape
        width = len(f.parts[0](self.theta[:, :1], slice(0, 1))) * size * groups
        most = max(_BLOCK_VALUES // (n * width), -(-_BLOCK_WIDTH // width))
        first, *rest = (Table(f.parts[block]) for block in even_slices(len(f.parts), most))
        if not rest:
            return average(first)
        # The first prepares what all share. Threads then take whole blocks, if those are small.
        spread = map_threads if n * width * most <= 2 * _BLOCK_VALUES else map
        blocks = [average(first), *spread(average, rest)]
        places = torch.arange(sum(sizes := [len(own.value) for own in blocks])).split(sizes)
        return Statistic.join(blocks)[
            torch.cat([own.view(groups, -1) for own in places], 1).ravel()
        ]

    @cached_property
    def _recomputed(self) -> Statistic:
        """The coefficients as the present correction gives them."""
        assert self.working is not None
        return self.working.average(parameters(), emphasis=self.likelihood.emphasis).statistic

    def without_rows(self, *targets: Statistic) -> tuple[Fit, list[Statistic]]:
        # A root has a column for each unit. A triangular one gives the same joint covariance.
        statistics = [self.coefficients, *targets]
        joined = Statistic.join(statistics).compressed()
        rows = torch.arange(len(joined.value)).split([len(own.value) for own in statistics])
        first, *rest = (joined[own] for own in rows)
        values = UnitValues(*map(no_rows, vars(self.values).values()))
        bare = replace(self, coefficients=first, values=values, working=None)
        return Fit.without_rows(bare)[0], rest
