"""The effect of a 0/1 or categorical regressor, among everyone or among some."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from smdml.design import Design
from smdml.design.columns import Column, ColumnLike, Label
from smdml.design.interventions import Variable
from smdml.design.points import Point
from smdml.design.wording import listing, pick
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.findings import Finding
from smdml.inference.propensity import propensity
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Target
from smdml.targets.compliers import among_compliers
from smdml.targets.context import Context, Quantities, outcome_and_design
from smdml.targets.groups import Grouping, Groups
from smdml.targets.outcomes import difference, outcome
from smdml.tuning import Tuning

_AMONG = {
    "all": "among everyone",
    "treated": "among the treated",
    "untreated": "among the untreated",
    "overlap": "weighted by p(1 - p), where p is the propensity score",
    "compliers": "among compliers",
}
#: Overlap is poor once this share of the rows that are averaged over has no counterparts.
_POOR_ROWS = 0.05
#: So many rows drive a standard error if they give this share of its variance, among at least 100.
_FEW_ROWS, _DRIVING_VARIANCE = 5, 0.5


@dataclass(frozen=True)
class Treatment:
    """A change in a `variable`, from its `base` level to another `level`."""

    label: str
    variable: Variable
    base: Label
    level: Label

    @staticmethod
    def read(design: Design, name: str) -> tuple[Variable, str]:
        """Return the variable in `name`, and what follows it to name a level, as ``[T.b]`` does."""
        if not isinstance(name, str) or name in design.recipe.variables:
            return Variable.named(design, name), ""
        variable, *level = name.partition("[T.")
        return Variable.named(design, variable), "".join(level)

    @classmethod
    def all_of(cls, design: Design, name: str) -> list[Treatment]:
        """Return the changes that `name` stands for: ``"d"``, ``"d[T.b]"`` or ``"d[bus]"``.

        On choice data, an attribute changes for one alternative at a time.
        """
        variable, level = cls.read(design, name)
        base, others = Point(design).arms(variable.name)
        if level:
            others = {own: others[own] for own in pick([variable.name + level], list(others))}
        raw, places = design.raw, [variable.alternative]
        if places == [None] and design.alternatives:
            shared = raw.is_shared(raw.t[variable.name].values)
            places = places if shared else list(range(len(design.alternatives)))
        return [
            cls(
                label if j is None else f"{label}[{design.alternatives[j]}]",
                Variable(variable.name, j),
                base,
                level,
            )
            for label, level in others.items()
            for j in places
        ]

    def sides(self, design: Design) -> tuple[Design, Design]:
        """Return the rows with the treatment, and without."""
        set_to = Point(design).at
        return set_to({self.variable: self.level}), set_to({self.variable: self.base})

    def effect(self, context: Context, design: Design, method: str) -> Target:
        """Return the change in an outcome, on the fitted rows."""
        sides = map(context.likelihood_of, self.sides(design))
        return difference(*(outcome(side, method) for side in sides))

    def rows_at(self, design: Design, level: Label) -> Tensor:
        """Mark the rows that have this `level`."""
        column = design.raw.t[self.variable.name]
        code = Column.read(column.name, [level]).like(column).values[0]
        return torch.from_numpy(self.variable.cases(design, column.values == code))

    def controls(self, design: Design) -> Tensor:
        """Return the regressors (k, n) without the treatment, which do not depend on it."""
        low = self.sides(design)[1]
        values = [side.values for side in (low.regressors, *low.extra.values())]
        return torch.from_numpy(np.concatenate([own.reshape(-1, len(low)) for own in values]))


def treatment_effect(
    context: Context,
    treatment: str,
    among: str = "all",
    which: str | None = None,
    by: Groups = None,
    **inputs: ColumnLike,
) -> Quantities:
    """Return the average change in the outcome from a 0/1 or categorical regressor.

    A category has a row for each level, such as ``d[T.b]``, against its base level.

    Parameters
    ----------
    treatment
        The variable's name. It changes in every term that it enters.
    among : {"all", "treated", "untreated", "overlap", "compliers"}
        Whom to average over. The treated have the row's level, and the untreated the base level.
        "overlap" weights each row by p(1 − p), where p is the probability of treatment given W and
        the other regressors. Each needs treated and untreated rows only where its weights lie.
        "compliers" are those whom a binary instrument moves. With an instrument, the others assume
        that people do not select on their gains.
    which, by, **inputs
        As in `get_margeff`.
    """
    among = pick([among], list(_AMONG))[0]
    chosen, design = outcome_and_design(context, which, inputs)
    treatments, grouping = Treatment.all_of(design, treatment), Grouping.of(context, by)
    if among == "compliers":
        own = treatments[0]
        return among_compliers(grouping, own.variable.name, own.label, own.sides(design))
    notes: list[str | Finding] = [f"The change in {chosen.description}, {_AMONG[among]}."]
    emphases: list[Tensor | None] = [None] * len(treatments)
    if among != "all":
        weights = [_emphasis(context, own, among) for own in treatments]
        grouping, emphases = grouping.among(*weights), list(weights)
    parts, names = [], []
    for own, emphasis in zip(treatments, emphases, strict=True):
        parts.append(grouping.average(own.effect(context, design, chosen.method), emphasis))
        names += [f"{own.label} on {label}" for label in chosen.labels] or [own.label]
        if context.has_w and among in ("treated", "untreated"):
            notes += _without_counterparts(context, own, among)
    found = grouping.table(Statistic.join(parts), names, "Treatment Effects", notes)
    if among == "all" and context.has_w and not found.statistic.sound.any():
        raise IdentificationError(
            f"{found.left_out} Less overlap is needed by among='treated', or among='overlap'."
        )
    if among == "all" or not context.has_w:
        return found
    return replace(found, notes=[*found.notes, *_driven(context, found)], local=True)


def _emphasis(context: Context, treatment: Treatment, among: str) -> Tensor:
    """Return each row's weight (n,) in the average."""
    design = context.design
    treated, untreated = (treatment.rows_at(design, x) for x in (treatment.level, treatment.base))
    if not (treated.any() and untreated.any()):
        raise DataError(
            f"{treatment.label!r} is never {treatment.base if treated.any() else treatment.level!r}"
            f", so there is no effect {_AMONG[among]}. Name one alternative, as in 'd[bus]'."
        )
    if among != "overlap":
        return (treated if among == "treated" else untreated).double()
    if context.fit.likelihood.absorbed is not None:
        raise SpecificationError(
            "among='overlap' needs a propensity score, and absorbed effects leave none to "
            "estimate. Use among='treated', or mundlak= in place of absorb=."
        )
    pair = treated | untreated
    p = propensity(context.fit, treated, pair, treatment.controls(design))
    # Given W, (D − p)² has the mean p(1 − p), and an error in p moves that only by its square.
    weights = pair * ((treated.double() - p) ** 2 if context.has_w else p * (1 - p))
    if weights.max() < 1e-4:
        raise DataError(
            f"The other regressors predict {treatment.label!r} perfectly, so no row has overlap."
        )
    return weights


def _without_counterparts(context: Context, treatment: Treatment, among: str) -> Iterator[Finding]:
    """Find rows that are averaged over, but whose W the other arm next to never has."""
    design, fit = context.design, context.fit
    own, other = (treatment.rows_at(design, x) for x in (treatment.level, treatment.base))
    own, other = (own, other) if among == "treated" else (other, own)
    p = propensity(fit, own, own | other, fit.theta[:0])
    # The odds are taken against those overall, since a small arm leaves every row few of it.
    shares = fit.sampling.mean(torch.stack([own, other]).double())
    least = Tuning().certain_treatment * float((shares[1] / shares[0]).clamp_max(1))
    alone = float(fit.sampling.mean((own & (1 - p < least * p)).double()) / shares[0])
    if alone > _POOR_ROWS:
        yield Finding(
            "overlap",
            f"Poor overlap: {alone:.1%} of the {among} have a W at which {treatment.label!r} "
            "hardly varies, so their effect rests on extrapolation. Leave them out with subset=, "
            "or ask for among='overlap'.",
        )


def _driven(context: Context, found: Quantities) -> Iterator[Finding]:
    """Find the standard errors that a few rows give."""
    sampling, statistic = context.fit.sampling, found.statistic
    if sampling.clusters is not None or sampling.counts.sum() < 100 * _FEW_ROWS:
        return
    terms = statistic.root[:, : len(sampling.counts)].square()
    top = (terms / sampling.counts.clamp_min(1)).topk(min(_FEW_ROWS, terms.shape[1])).values
    driven = statistic.sound & (top.sum(1) > _DRIVING_VARIANCE * terms.sum(1))
    if names := np.compress(driven.numpy(), found.rows).tolist():
        yield Finding(
            "influence",
            f"A few rows drive the standard error of {listing(names)}, so the interval is "
            "unreliable. Look for outliers, or for poor overlap among those averaged over.",
        )
