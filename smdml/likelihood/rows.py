"""Read and change the rows of an index likelihood, whether or not it has absorbed effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast

import torch
from torch import Tensor

from smdml.likelihood.absorbed import AbsorbedLikelihood
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import IndexBlock, Indices
from smdml.likelihood.likelihood import Likelihood

L = TypeVar("L", bound=Likelihood)


def plain(likelihood: Likelihood) -> IndexLikelihood:
    """Return the likelihood of the rows, without any absorbed effects."""
    inner = likelihood.plain if isinstance(likelihood, AbsorbedLikelihood) else likelihood
    return cast(IndexLikelihood, inner)


def regressors(likelihood: Likelihood) -> IndexBlock:
    """Return the block of a likelihood's first index, or of all its alternatives."""
    return plain(likelihood).indices.blocks[0]


def extended(likelihood: L, *further: IndexBlock) -> L:
    """Return the likelihood with the terms of `further` blocks added to those of its first."""
    indices = plain(likelihood).indices
    parts: Sequence[IndexBlock] = (indices.blocks[0], *further)
    values, positions = zip(*((part.values, part.positions) for part in parts), strict=True)
    block = IndexBlock(torch.cat(values, 1), torch.cat(positions, 1))
    return with_indices(likelihood, replace(indices, blocks=(block, *indices.blocks[1:])))


def with_indices(likelihood: L, indices: Indices) -> L:
    """Return the likelihood with other `indices`."""
    return _with_plain(likelihood, replace(plain(likelihood), indices=indices))


def with_outcome(likelihood: L, y: Tensor) -> L:
    """Return the likelihood of another outcome."""
    return _with_plain(likelihood, replace(plain(likelihood), y=y))


def _with_plain(likelihood: L, rows: IndexLikelihood) -> L:
    if isinstance(likelihood, AbsorbedLikelihood):
        return type(likelihood)(rows, likelihood.codes, likelihood.intercept)
    return cast(L, rows)
