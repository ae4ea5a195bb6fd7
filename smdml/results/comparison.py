"""Whether two fits rest on the same sample, so that their estimates have a joint covariance."""

from __future__ import annotations

import numpy as np
import torch

from smdml.design import Design
from smdml.design.wording import count
from smdml.exceptions import SpecificationError
from smdml.results.record import Record


def same_fit(one: Record, other: Record) -> bool:
    """Say whether the columns of both covariance roots stand for the same noise."""
    first, second = one.fit.coefficients, other.fit.coefficients
    if first is second:
        return True
    # Loaded copies of a fit are equal. Without its rows, each has columns of its own.
    for own in (one, other):
        own.model.design.require_data()
    same = torch.equal(first.value, second.value) and torch.equal(first.root, second.root)
    return same and np.array_equal(one.model.response.values, other.model.response.values, True)


def require_same_sample(one: Record, other: Record) -> None:
    """Raise unless both fits have the same rows, weights and clusters."""
    first, second = one.fit.sampling, other.fit.sampling
    rows = one.design.index, other.design.index
    if not rows[0].equals(rows[1]) or not _share_a_column(one.design, other.design):
        apart = len(rows[0].symmetric_difference(rows[1]))
        cause = f"{count(apart)} in only one" if apart else "but other data or another order"
        raise SpecificationError(
            f"These fits are on different rows ({len(rows[0]):,} and {len(rows[1]):,}, {cause}). "
            "Only estimates from one fit, or from fits on the same rows, have a joint covariance. "
            "Match the rows with subset=, or show the fits side by side with summary_col."
        )
    mine, theirs = (own.weights / own.weights.sum() for own in (first, second))
    if not (torch.allclose(mine, theirs, atol=0) and torch.equal(first.counts, second.counts)):
        raise SpecificationError("These fits have different weights. Give both the same.")
    for kind in ("clusters", "crossed", "strata"):
        a, b = getattr(first, kind), getattr(second, kind)
        if (a is None) != (b is None) or (a is not None and not torch.equal(a, b)):
            raise SpecificationError(
                "These fits have different clusters or strata. Give both the same cov_kwds."
            )
    if first.clusters is None and any(x.fit.likelihood.groups is not None for x in (one, other)):
        raise SpecificationError(
            'A unit\'s rows are not independent: fit both with cov_type="cluster" on that unit.'
        )


def _share_a_column(one: Design, other: Design) -> bool:
    """Say whether an outcome, or any variable that both use, is the same row by row."""
    if one.frame is not None and other.frame is not None:
        names = {name for x in (one, other) for name in x.raw.y}
        names &= {*one.frame.columns} & {*other.frame.columns}
        if any(one.frame[name].equals(other.frame[name]) for name in names):
            return True
    first, second = (
        {
            column.values.astype(float).tobytes()
            for column in (*design.raw.t.values(), *design.raw.w.values(), *design.outcomes)
            if np.ptp(column.values.astype(float))
        }
        for design in (one, other)
    )
    return bool(first & second)
