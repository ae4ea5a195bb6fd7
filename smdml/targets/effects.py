"""Marginal effects and elasticities."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from smdml.design import Contrast, contrasts
from smdml.design.columns import ColumnLike, Label
from smdml.design.wording import pick
from smdml.exceptions import SpecificationError
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import Indices
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.quantity import Table, Target
from smdml.targets import outcomes
from smdml.targets.context import Context, Outcome, Quantities, chosen_outcome, outcome_and_design
from smdml.targets.groups import Grouping, Groups
from smdml.targets.substitution import Substitution

_TITLES = {
    "dydx": "Marginal Effects",
    "eyex": "Elasticities (eyex)",
    "dyex": "Semi-Elasticities (dyex)",
    "eydx": "Semi-Elasticities (eydx)",
}
#: The rows of a table times the fitted rows: each pair takes a few numbers.
_MOST_VALUES = 2**26


@dataclass(frozen=True)
class Effect:
    """scale · (outcome at `high` − outcome at `low`): a central difference, or a discrete change.

    Attributes
    ----------
    high, low
        Shifts of the indices of `base`; whole likelihoods where a row input moves too.
    scale
        Shape (n,): one over the step, times the regressor for an effect of its logarithm.
    logarithm
        Whether the effect is on the logarithm of the outcome.
    moved
        The one alternative whose utility moves; None moves every index.
    """

    base: Likelihood
    method: str
    high: Indices | Likelihood
    low: Indices | Likelihood
    scale: Tensor
    logarithm: bool = False
    moved: int | None = None

    def __call__(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        part = self.base[rows]

        def at(side: Indices | Likelihood) -> Tensor:
            if isinstance(side, Likelihood):
                return side.outcome(self.method, theta)
            shift = side if self.moved is None else side.only(self.moved)
            return part.outcome(self.method, theta, shift)

        high, low = at(self.high[rows]), at(self.low[rows])
        return self.scale[rows] * ((high / low).log() if self.logarithm else high - low)


def get_margeff(
    context: Context,
    outcome: str | None = None,
    /,
    at: str | Mapping[str, Label] | None = None,
    method: str = "dydx",
    atexog: Mapping[str | int, Label] | None = None,
    dummy: bool = False,
    variables: str | Sequence[str] | None = None,
    by: Groups = None,
    *,
    which: str | None = None,
    **inputs: ColumnLike,
) -> Quantities:
    """Return average marginal effects, a row a variable, through its squares and interactions.

    A number gets a derivative, and a category or a boolean the change from its base level. In
    choice data one alternative's attribute moves at a time: ``price[bus] on car``. W is held
    fixed, also for a variable that is on both sides of the bar.

    Parameters
    ----------
    outcome, which
        The outcome, as in `predict`: by position, or as ``which=``. "mean" and "median" need the
        keyword, since statsmodels' first argument is `at`.
    at : {"overall", "mean", "median", "zero"} or dict
        Where to set the regressors; by default each row keeps its own. With `by`, means and
        medians are each group's own. W is never set.
    method : {"dydx", "eyex", "dyex", "eydx"}
        An "e" takes the logarithm of the outcome (y) or of the variable (x), row by row.
    atexog
        statsmodels' name for a dict in `at`. Its keys may be positions of columns.
    dummy
        Whether a 0/1 number gets the change from 0 to 1 rather than a derivative.
    variables
        Only these.
    by
        Groups, as in `by`.
    **inputs
        Row inputs, as in `predict`. Effects on a Weibull's survival or hazard need ``time=``.
    """
    if isinstance(outcome, Mapping) or outcome in ("overall", "mean", "median", "zero"):
        raise SpecificationError(
            f"get_margeff({outcome!r}) is ambiguous. Write at={outcome!r} to set the regressors "
            f"there, as statsmodels does, or which= for one of {list(context.model.outcomes)}."
        )
    if outcome and which:
        raise SpecificationError("Give the outcome by position or as which=, not both.")
    chosen, design = outcome_and_design(context, outcome or which, inputs)
    title = _TITLES[pick([method], list(_TITLES))[0]]
    if atexog is not None:
        if at not in (None, "overall"):
            raise SpecificationError("Give at= or atexog=, not both.")
        columns: dict[str | int, str] = dict(enumerate(design.regressors.names))
        at = {str(columns.get(key, key)): value for key, value in atexog.items()}
    grouping = Grouping.of(context, by)
    groups = None
    if (basis := grouping.basis) is not None:  # Rows that are in no group get 0.
        groups = (np.arange(1, len(basis) + 1) @ basis.numpy()).astype(int)
    moves = contrasts(design, at, dummy, _listed(variables), method.endswith("ex"), groups)
    rows = _Rows.of(grouping, chosen, moves, method)
    where = (
        "averaged over the sample" if at in (None, "overall") else f"with the regressors at {at}"
    )
    if groups is not None and at in ("mean", "median"):
        where += " within each group"
    notes = [f"Effects on {chosen.description}, {where}.", *rows.notes]
    average = grouping.average(Table(rows.effects))
    return grouping.table(average, rows.names, f"{context.model.title} {title}", notes)


def elasticities(
    context: Context, attribute: str | Sequence[str], which: str | None = None, by: Groups = None
) -> Quantities:
    """Return the elasticity of each market share, as `attribute` rises by 1% for everyone.

    That is E[xⱼ ∂Pₖ/∂xⱼ] / E[Pₖ], in the row ``price[j] on k``. Outside choice models it is the
    elasticity of the average outcome. `which` and `by` are as in `get_margeff`.
    """
    chosen, grouping = chosen_outcome(context.model, which, {})[0], Grouping.of(context, by)
    moves = contrasts(context.design, variables=_listed(attribute), relative=True)
    rows = _Rows.of(grouping, chosen, moves, "dyex")
    if rows.discrete:
        raise SpecificationError(f"{rows.discrete} is no number, so it has no elasticity.")
    parts: list[Target] = [*rows.effects, outcomes.outcome(context.likelihood, chosen.method)]
    average = grouping.average(Table(parts))

    def ratios(value: Tensor) -> Tensor:
        value = value.view(len(rows.effects) + 1, -1)
        return (value[:-1] / value[-1]).ravel()

    notes = [f"Percent change in the average of {chosen.description}, for a rise of one percent."]
    title = f"{context.model.title} Elasticities"
    return grouping.table(average.map(ratios), rows.names, title, notes + rows.notes)


@dataclass(frozen=True)
class _Rows:
    """The effects of a table, the names of their rows, and the variables that change in steps."""

    effects: list[Target]
    names: list[str]
    discrete: list[str]
    notes: list[str]

    @classmethod
    def of(
        cls, grouping: Grouping, chosen: Outcome, moves: Iterable[Contrast], method: str
    ) -> _Rows:
        context, rows, in_w = grouping.context, cls([], [], [], []), {}
        base, smooth = None, list[str]()
        for contrast in moves:
            if base is None:
                base = context.likelihood_of(contrast.base)
                if method.startswith("ey"):
                    _check_logarithm(context, base, chosen, method)
            for label, effect in _effects(context, base, chosen, contrast, method).items():
                rows.effects.append(effect)
                rows.names.extend([f"{label} on {own}" for own in chosen.labels] or [label])
            if context.has_w and len(rows.names) * grouping.size * len(base) > _MOST_VALUES:
                raise SpecificationError(
                    f"A table of over {len(rows.names) * grouping.size} effects on {len(base)} "
                    "rows is too large. Ask for fewer variables or groups."
                )
            (rows.discrete if contrast.discrete else smooth).append(contrast.label)
            in_w[contrast.variable] = contrast.in_w
        if not rows.effects:
            raise SpecificationError("No regressor varies, so there is no effect to estimate.")
        for kind, own in (("Derivatives", smooth), ("Changes from the base level", rows.discrete)):
            if own:
                rows.notes.append(f"{kind}: {', '.join(own)}.")
        if context.has_w:
            both = ", ".join(name for name, also in in_w.items() if also)
            also = f" Nor do they include the effect of {both} through theta(W)." if both else ""
            rows.notes.append(f"W is held fixed: these are not effects of W.{also}")
        return rows


def _effects(
    context: Context, base: Likelihood, chosen: Outcome, contrast: Contrast, method: str
) -> dict[str, Target]:
    """Return a contrast's effect, or one for each alternative whose utility it moves."""
    sides = map(context.likelihood_of, (contrast.high, contrast.low))
    high, low = (side if contrast.in_inputs else base.shift_to(side) for side in sides)
    relative = method.endswith("ex") and not contrast.discrete
    scale = torch.from_numpy((contrast.values if relative else 1.0) / contrast.step)
    common, logarithm = (base, chosen.method, high, low), method.startswith("ey")
    if scale.ndim == 1:
        return {contrast.label: Effect(*common, scale, logarithm)}
    design = context.design
    if contrast.shared:
        offered = torch.from_numpy(np.argmax(design.available, axis=0))  # type: ignore[arg-type]
        return {contrast.label: Effect(*common, scale.gather(0, offered[None])[0], logarithm)}
    labels = enumerate(f"{contrast.label}[{alternative}]" for alternative in design.alternatives)
    if (
        type(base) is IndexLikelihood
        and base.is_wide_logit
        and chosen.method == "probabilities"
        and not contrast.in_inputs
    ):
        shifts = cast("tuple[Indices, Indices]", (high, low))
        return {name: Substitution.of(base, shifts, scale[j], logarithm, j) for j, name in labels}
    return {name: Effect(*common, scale[j], logarithm, j) for j, name in labels}


def _check_logarithm(context: Context, base: Likelihood, chosen: Outcome, method: str) -> None:
    level = base.outcome(chosen.method, context.fit.theta)
    count = min(int((level <= 0).any(0).sum()), int((level >= 0).any(0).sum()))
    if count:
        raise SpecificationError(
            f"method={method!r} divides by {chosen.description}, which is zero or of the other "
            f"sign in {count} rows. elasticities() gives the elasticity of its average."
        )


def _listed(names: str | Sequence[str] | None) -> Sequence[str] | None:
    return [names] if isinstance(names, str) else names
