"""What is left of a fit without its rows: estimates, their covariance, and the networks."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from smdml.inference.debiased import DebiasedFit
from smdml.inference.estimate import Estimate
from smdml.inference.fit import Fit
from smdml.inference.partition import Partition
from smdml.inference.sampling import Sampling
from smdml.inference.split import Split


def without_rows(fit: Fit, *targets: Estimate) -> tuple[Fit, list[Estimate]]:
    """Return the fit, and `targets` of it, with nothing that has an entry a row or a cluster."""
    bare = replace(fit, likelihood=fit.likelihood.map(_no_rows), sampling=_totals(fit.sampling))
    if not isinstance(bare, DebiasedFit):
        return bare, list(targets)
    coefficients, *others = _condensed([fit.coefficients, *targets])
    splits = tuple(map(_networks_only, bare.splits))
    return replace(bare, coefficients=coefficients, splits=splits), others


def _no_rows(values: Tensor) -> Tensor:
    # A slice would keep all the rows alive in the memory that it shares.
    return values.new_empty(*values.shape[:-1], 0)


def _totals(sampling: Sampling) -> Sampling:
    """Return one row that stands for all, and has the last cluster's code."""
    last = None if sampling.clusters is None else sampling.clusters.max()[None]
    return Sampling(sampling.weights.sum()[None], sampling.counts.sum()[None], last)


def _condensed(estimates: list[Estimate]) -> list[Estimate]:
    """Trade roots with a column a row for triangular ones, with the same joint covariance."""
    root = torch.linalg.qr(Estimate.join(estimates).root.T, mode="r").R.T
    parts = root.split_with_sizes([len(estimate.value) for estimate in estimates])
    return [replace(own, root=part) for own, part in zip(estimates, parts, strict=True)]


def _networks_only(split: Split) -> Split:
    whole = split.partition
    folds = replace(whole.folds, codes=_no_rows(whole.folds.codes))
    return replace(
        split,
        partition=Partition(folds, None, None, _no_rows(whole.weights), whole.seed),
        likelihood=split.likelihood.map(_no_rows),
        x=_no_rows(split.x),
        features=_no_rows(split.features.T).T,
    )
