"""Averages within groups, projections, and the user's own target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeAlias

import numpy as np
import torch
from patsy import EvalEnvironment
from torch import Tensor

from smdml.design import lookup, projection
from smdml.design.columns import ColumnLike
from smdml.design.wording import pick
from smdml.exceptions import DataError
from smdml.findings import Finding, caller_depth
from smdml.inference.fit import dual_basis
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Hinted, Target, parameters
from smdml.targets.context import Context, Quantities
from smdml.targets.instruments import guarded
from smdml.targets.user_data import UserData
from smdml.targets.user_functions import UserFunction, user_target

#: A column's name, a list of names, or a value for each row.
Groups: TypeAlias = ColumnLike | None

MAX_GROUPS = 200
_FEW_ROWS, _FEW_CLUSTERS = 30, 10


@dataclass(frozen=True)
class Grouping:
    """How a target is averaged: over everyone, or on a `basis` (k, n) with a label a row."""

    context: Context
    basis: Tensor | None = None
    of_w: bool = False
    labels: Sequence[str] = ()
    findings: Sequence[Finding] = ()

    @classmethod
    def of(cls, context: Context, by: Groups) -> Grouping:
        """Read ``by=``: None, a column's name, a list of names, or a value for each row."""
        design = context.design
        if by is None:
            return cls(context)
        several = isinstance(by, list | tuple) and 0 < len(by) <= 5 < len(design)
        found = [lookup(design, one, "group") for one in (by if several else [by])]
        names = [own.column.name for own in found]
        codes, levels = zip(*(own.column.categories() for own in found), strict=True)
        shape = [len(own) for own in levels]
        cells, member = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
        if len(cells) > MAX_GROUPS:
            raise DataError(
                f"{names} makes {len(cells)} groups, and the most is {MAX_GROUPS}. Bin it with "
                "pd.qcut, or use project()."
            )
        labels = [
            ", ".join(f"{name}={own[k]}" for name, own, k in zip(names, levels, cell, strict=True))
            for cell in zip(*np.unravel_index(cells, shape), strict=True)
        ]
        basis = torch.from_numpy(member == np.arange(len(cells))[:, None]).double()
        kept, notes = _large_enough(context, basis, labels)
        of_w = all(own.of_w for own in found)
        return cls(context, basis[kept], of_w, [labels[k] for k in kept], notes)

    def among(self, *emphases: Tensor) -> Grouping:
        """Keep the groups in which each of the `emphases` (n,) leaves enough rows."""
        if self.basis is None:
            return self
        fewest = [self.basis * (emphasis > 0) for emphasis in emphases]
        present = torch.stack(fewest).any(2).all(0)
        if not present.any():
            raise DataError("No group has rows of the kind that this averages over.")
        findings = list(self.findings)
        if empty := list(compress(self.labels, ~present)):
            findings.append(Finding("groups", f"Left out, with no row to average over: {empty}."))
        labels = list(compress(self.labels, present))
        kept = set(range(len(labels)))
        for basis in fewest:
            own, notes = _large_enough(self.context, basis[present], labels)
            kept, findings = kept & set(own), findings + notes
        basis, labels = self.basis[present][sorted(kept)], [labels[k] for k in sorted(kept)]
        return replace(self, basis=basis, labels=labels, findings=[*dict.fromkeys(findings)])

    def average(self, f: Target, emphasis: Tensor | None = None) -> Statistic:
        """Return the average of each row of `f`, for every group in turn.

        Rows count in proportion to any `emphasis` (n,), on which `among` must have been called.
        """
        found = self.context.fit.average(f, self.basis, self.of_w, emphasis)
        # Another population has had the instruments checked as a whole.
        if self.context.design is self.context.model.design:
            found = guarded(self.context, found, self.basis, f)
        return found[torch.arange(len(found.value)).view(self.size, -1).T.ravel()]

    def over_people(self, f: Target) -> Statistic:
        """Return `average`, with each person counting once where θ is a person's own."""
        return self.average(f, self.context.fit.likelihood.emphasis)

    @property
    def size(self) -> int:
        return len(self.labels) or 1

    def table(
        self,
        found: Statistic,
        names: Sequence[str],
        title: str,
        notes: Sequence[str | Finding] = (),
    ) -> Quantities:
        """Label what `average` gave."""
        return Quantities(found, names, title, [*notes, *self.findings], self.labels)


def by(context: Context, groups: Groups, params: str | Sequence[str] | None = None) -> Quantities:
    """Return the average of θ(W) within groups, in rows such as ``price | region=north``.

    Parameters
    ----------
    groups
        A column's name, a list of names, or a value for each row. It need not be part of W.
    params
        The parameters to show; by default those that vary.
    """
    grouping, (names, positions) = Grouping.of(context, groups), _chosen(context, params)
    return grouping.table(grouping.over_people(parameters(positions)), names, "Averages by Group")


def project(
    context: Context, formula: str, params: str | Sequence[str] | None = None
) -> Quantities:
    """Return the best linear projection of θ(W) on a right-hand side, such as ``"educ + age"``.

    The row ``price | educ`` is the slope of the price coefficient in education. `params` are the
    parameters to project; by default those that vary.
    """
    names, positions = _chosen(context, params)
    environment = EvalEnvironment.capture(caller_depth())
    regressors, of_w = projection(context.design, formula.lstrip(" ~"), environment)
    basis = torch.tensor(regressors.values[0])
    grouping = Grouping(context, basis, of_w, regressors.names)
    found = grouping.over_people(parameters(positions))
    # What does not vary has slopes of zero exactly, not rounding error with a test of its own.
    slopes = context.fit.sampling.mean(dual_basis(basis, context.fit.sampling)[1])
    real = (slopes * basis.abs().mean(1)).abs() > 1e-8
    varies = torch.from_numpy(context.fit.constraints.varying[positions] & context.has_w)
    kept = (varies[:, None] | real).ravel()
    found = found.map(lambda value: value.where(kept, 0))
    notes = [
        "A projection describes theta(W); it need not be linear, and this is no causal effect."
    ]
    return grouping.table(found, names, "Best Linear Projection", notes)


def estimate(context: Context, f: UserFunction, by: Groups = None) -> Quantities:
    """Return E[f(theta, t)] for a smooth torch function.

    Parameters
    ----------
    f
        Takes `theta` (n, p) and the regressors `t` (n, k), or (n, J, k) on choice data. Both can
        be indexed by name: ``lambda theta, t: theta["educ"] * t["educ"]``. It returns (n,),
        (n, q), or a dict of them whose keys name the rows. It must treat each row on its own.
        On choice data ``t["price"]["bus"]`` is one alternative's. A third required parameter
        gets the data's numeric columns by name: ``lambda theta, t, w: theta["educ"] * w["age"]``.
    by
        Groups, as in `by`.
    """
    grouping, data = Grouping.of(context, by), UserData.of(context.design)
    shown = torch.from_numpy(context.shown)
    theta, noise = context.fit.theta[shown], context.fit.coefficients.variance.sqrt()[shown]
    names, target = user_target(f, theta, noise, context.model.parameters.reported, data)
    follows = data.part_due_to_w(target, theta) if context.has_w else None
    average = grouping.average(
        Hinted(lambda theta, rows: target(theta[shown], rows), None, follows, curved=True)
    )
    return grouping.table(average, names, "Average of a Function")


def _chosen(context: Context, params: str | Sequence[str] | None) -> tuple[list[str], list[int]]:
    if params is None and context.has_w:
        params = np.compress(
            context.fit.constraints.varying & context.shown, context.names
        ).tolist()
    names = pick(params, context.model.parameters.reported)
    return names, [context.names.index(name) for name in names]


def _large_enough(
    context: Context, basis: Tensor, labels: Sequence[str]
) -> tuple[list[int], list[Finding]]:
    """Return the groups that have a standard error, and findings about those that are small.

    With W that error comes from the spread within the group, and one row or cluster has none.
    """
    if not context.has_w:
        return list(range(len(labels))), []
    sampling = context.fit.sampling
    if sampling.clusters is None:
        unit, few, sizes = "observation", _FEW_ROWS, (basis @ sampling.counts).tolist()
        distinct = basis.sum(1).tolist()
    else:
        unit, few = "cluster", _FEW_CLUSTERS
        distinct = sizes = [len(sampling.clusters[row > 0].unique()) for row in basis]
    kept = [k for k, size in enumerate(distinct) if size > 1]
    if not kept:
        raise DataError(f"Each group is a single {unit}, and so has no standard error.")
    notes = []
    if single := [label for k, label in enumerate(labels) if k not in kept]:
        notes.append(
            Finding("groups", f"Left out, since a single {unit} has no standard error: {single}.")
        )
    if small := [labels[k] for k in kept if sizes[k] < few]:
        notes.append(
            Finding(
                "groups",
                f"Intervals are too narrow in groups of under {few} {unit}s: {small}. Merge them.",
            )
        )
    return kept, notes
