"""Clusters and strata, which are named when the model is fitted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from smdml.design.assembly import assemble
from smdml.design.columns import Column
from smdml.design.design import Design
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, IdentificationError

_NESTED_ROWS = 0.2


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each row's `codes` in one or two dimensions, the first one's `ids`, and any `strata`."""

    codes: list[np.ndarray]
    ids: np.ndarray
    strata: np.ndarray | None = None


def with_labels(design: Design, labels: Iterable[Column]) -> Design:
    """Return the design of the rows that have all these `labels`."""
    if not (gaps := {own.name: own.missing for own in labels if own.missing is not None}):
        return design
    return assemble(design.recipe, replace(design.raw, gaps=gaps), design.dropped)


def rows_among(kept: Design, design: Design) -> np.ndarray:
    """Return the position in `design` of each row that was `kept` of it."""
    if design.raw.source.cases is not None:
        return design.index.get_indexer(kept.index)
    return np.searchsorted(design.raw.source.rows, kept.raw.source.rows)


def clusters(groups: Sequence[Column], strata: Column | None, design: Design) -> Clusters:
    """Number the clusters. Within `strata`, a label is read within its stratum."""
    groups, layers = [column.merged().factorized() for column in groups], None
    if strata is not None:
        strata = strata.merged().factorized()
        groups, layers = [_within(groups[0], strata)], strata.values
    for column in groups:
        if not column.values.any():
            raise DataError(f"{column.name!r} forms a single cluster; clustered errors need many.")
    _check_nesting(design, groups[0])
    return Clusters([column.values for column in groups], np.asarray(groups[0].levels), layers)


def in_one_cluster(marked: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether some rows are `marked`, and all of them lie in one cluster."""
    return bool(marked.any() and not np.ptp(codes[marked]))


def _within(units: Column, strata: Column) -> Column:
    assert units.levels is not None and strata.levels is not None
    pairs, codes = np.unique(strata.values * len(units.levels) + units.values, return_inverse=True)
    stratum, unit = np.divmod(pairs, len(units.levels))
    if len(lonely := strata.levels[np.bincount(stratum) == 1]):
        raise DataError(
            f"{strata.name!r} has {count(len(lonely), 'level')} with a single unit of "
            f"{units.name!r} ({listing(lonely)}), and one unit shows no variance. Merge each such "
            "stratum with a similar one."
        )
    labels = zip(strata.levels[stratum], units.levels[unit], strict=True)
    return Column(units.name, codes, "category", pd.Index([f"{a}: {b}" for a, b in labels]))


def _check_nesting(design: Design, groups: Column) -> None:
    """Refuse a category of W whose levels lie within one cluster each, in much of the data.

    Folds hold out whole clusters, so no network that predicts a row has seen such a level.
    """
    unseen, terms = np.zeros(len(design), bool), dict[str, int]()
    owners = {name: term for term, names in design.w_terms.items() for name in names}
    for name, values in zip(design.w_names, () if design.w is None else design.w, strict=True):
        if in_one_cluster(rows := values != 0, groups.values):
            unseen |= rows
            terms[owners[name]] = terms.get(owners[name], 0) + int(rows.sum())
    if unseen.mean() > _NESTED_ROWS:
        raise IdentificationError(
            f"{listing(sorted(terms, key=lambda term: -terms[term]), 3)} in W: {unseen.mean():.0%} "
            f"of the data have a level that lies within one cluster of {groups.name!r}. Its effect "
            "cannot be learnt from other clusters, so it would not be controlled for. For fixed "
            "effects, take it out of W and name it in absorb= or mundlak=."
        )
