"""``cov_type`` and ``cov_kwds``: how the rows were drawn, and which small-sample factors apply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from smdml.design import Column, Design
from smdml.design.absorption import parameters_absorbed
from smdml.design.clusters import clusters
from smdml.design.columns import ColumnLike
from smdml.design.inputs import FREQ_WEIGHTS, WEIGHTS, one_or_several
from smdml.design.lookups import fetch
from smdml.design.raw import nests
from smdml.design.wording import count
from smdml.exceptions import DataError, SpecificationError
from smdml.inference.sampling import Sampling
from smdml.likelihood.likelihood import Likelihood

_KINDS = {"nonrobust": "nonrobust", "hc0": "HC0", "hc1": "HC1", "cluster": "cluster"}
_KEYWORDS = ("groups", "strata", "jackknife")


@dataclass(frozen=True)
class Errors:
    """The `kind` of covariance, with any `groups` and `strata` on the design's rows.

    `jackknife` is None where the user has left it to the fit.
    """

    kind: str
    groups: tuple[Column, ...] = ()
    strata: Column | None = None
    jackknife: bool | None = None

    @classmethod
    def read(
        cls, design: Design, cov_type: str, cov_kwds: Mapping[str, ColumnLike], unit: Column | None
    ) -> Errors:
        """Check the keywords of ``fit``. The model's own `unit` is the cluster if none is named."""
        if (kind := _KINDS.get(str(cov_type).lower())) is None:
            raise SpecificationError(f"cov_type={cov_type!r} is none of {list(_KINDS.values())}.")
        if kind == "nonrobust" and (cause := needs_sandwich(design)):
            raise SpecificationError(
                f'cov_type="nonrobust" is not valid with {cause}. Use "HC0" or "cluster".'
            )
        if unknown := [key for key in cov_kwds if key not in _KEYWORDS]:
            raise SpecificationError(f"cov_kwds takes only {list(_KEYWORDS)}, not {unknown}.")
        named, layers = one_or_several(cov_kwds.get("groups")), cov_kwds.get("strata")
        groups = [fetch(design, what, "groups") for what in named]
        strata = None if layers is None else fetch(design, layers, "strata")
        if kind == "cluster" and not groups and (unit is not None or strata is not None):
            groups = [Column("row", np.arange(len(design))) if unit is None else unit]
        if (kind == "cluster") != bool(groups) or (cov_kwds and kind != "cluster"):
            raise SpecificationError(
                'cov_type="cluster" and cov_kwds={"groups": a column name or an array} go '
                "together: give both or neither."
            )
        jackknife = cov_kwds.get("jackknife")
        if not isinstance(jackknife, bool | None):
            raise SpecificationError(f'"jackknife" must be True or False, not {jackknife!r}.')
        if len(groups) + (strata is not None) + bool(jackknife) > 2:
            raise SpecificationError(
                'cov_kwds takes two columns in "groups", or one with "strata" or "jackknife".'
            )
        return cls(kind, tuple(groups), strata, jackknife)

    @property
    def labels(self) -> list[Column]:
        """The columns that a row needs in order to be fitted."""
        return [*self.groups, *([] if self.strata is None else [self.strata])]

    def take(self, rows: np.ndarray) -> Errors:
        """Return the same on some of the rows."""
        strata = None if self.strata is None else self.strata.take(rows)
        return replace(self, groups=tuple(own.take(rows) for own in self.groups), strata=strata)

    def keeping_whole(self, unit: Column) -> Errors:
        """Return a sandwich that never splits a `unit`, whose rows have one score between them."""
        if self.kind != "nonrobust" and not self.groups:
            return replace(self, kind="cluster", groups=(unit,))
        for column in self.groups:
            if not nests(column.values, unit.factorized().values):
                raise DataError(
                    f"{column.name!r} varies within {unit.name!r}, whose rows form one term of the "
                    "likelihood. Cluster on that unit, or on something that holds whole units."
                )
        return self

    def sampling(
        self, design: Design, likelihood: Likelihood, free: int, least_squares: bool, with_w: bool
    ) -> tuple[Sampling, np.ndarray | None]:
        """Return the sampling of a model with so many `free` parameters, and its clusters' ids."""
        weights, given = likelihood.weights, design.columns.get(FREQ_WEIGHTS.name)
        counts = torch.ones_like(weights) if given is None else torch.tensor(given)
        found = clusters(self.groups, self.strata, design) if self.groups else None
        one_way = len(self.labels) == 1
        jackknife = one_way and (with_w if self.jackknife is None else self.jackknife)
        sampling = Sampling(weights, counts, jackknife=jackknife)
        if found is not None:
            codes = [*found.codes, None][:2] + [found.strata]
            first, second, strata = (x if x is None else torch.tensor(x).long() for x in codes)
            sampling = replace(sampling, clusters=first, crossed=second, strata=strata)
        absorbed = parameters_absorbed(design, found.codes if found else [])
        inflation = self._inflation(sampling, free, absorbed, least_squares, with_w)
        return replace(sampling, inflation=inflation), None if found is None else found.ids

    def _inflation(
        self, sampling: Sampling, free: int, absorbed: int, least_squares: bool, with_w: bool
    ) -> float:
        """Return the factor of HC1, or the one that is the custom in least squares."""
        n, k, custom = float(sampling.counts.sum()), free + absorbed, least_squares and not with_w
        if (custom or self.kind == "HC1") and n <= k:
            raise DataError(
                f"{count(n)} are too few for {count(k, 'coefficient')} and their errors."
            )
        if self.kind == "HC1" or (custom and self.kind == "nonrobust"):
            return n / (n - k)
        if with_w and absorbed:
            # Out of fold or not, the residuals have been fitted by the effects.
            return (n - 1) / (n - absorbed)
        scaled = custom and self.groups and self.strata is None and not sampling.jackknife
        return (n - 1) / (n - k) if scaled else 1.0


def needs_sandwich(design: Design) -> str | None:
    """Return what, if anything, rules out the covariance from the information alone."""
    return "W" if design.w_names else "sampling weights" if WEIGHTS.name in design.columns else None
