"""The effect of a binary treatment on those whom a binary instrument moves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from smdml.design import Design
from smdml.design.wording import listing
from smdml.exceptions import IdentificationError, SpecificationError
from smdml.inference.reduced_form import reduced_form
from smdml.inference.relevance import Strength, staged
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import parameters
from smdml.targets.context import Quantities
from smdml.targets.groups import Grouping
from smdml.targets.instruments import weak_on_average
from smdml.tuning import Tuning


def among_compliers(
    grouping: Grouping, variable: str, label: str, sides: tuple[Design, Design]
) -> Quantities:
    """Return E[π(W) β(W)] / E[π(W)]: the instrument's effect on the outcome, over that on take-up.

    It needs the instrument to be strong only on average, or within each group. `sides` holds
    the rows with the treatment, and without.
    """
    context = grouping.context
    _check(context.design, variable)
    if weak := weak_on_average(context):
        raise IdentificationError(weak)
    k = int(staged(context.fit).endogenous)
    if context.has_w and not context.fit.constraints.fixed[k]:
        found = _ratio(grouping)
    else:
        found = grouping.average(parameters([k]))
    step = float(sides[0].regressors.values[0, k, 0] - sides[1].regressors.values[0, k, 0])
    notes = [
        "The change in the outcome among compliers, whose treatment the instrument changes. It "
        "assumes that the instrument moves no one the other way."
    ]
    return grouping.table(
        found.map(lambda value: step * value), [label], "Treatment Effects", notes
    )


def _ratio(grouping: Grouping) -> Statistic:
    both = reduced_form(grouping.context.fit, grouping.basis, grouping.of_w)
    take_up = both[grouping.size :]
    weak = ~(take_up.value**2 >= Tuning.weak_f * take_up.variance)
    if grouping.basis is not None:
        strength = Strength.of(grouping.context.debiased("This"))
        weak |= torch.tensor([strength.are_few(rows > 0) for rows in grouping.basis])
    if weak.all():
        raise IdentificationError(
            f"Weak instruments: in no group does the first-stage F reach {Tuning.weak_f:g}, so "
            "there are too few compliers. Use fewer and larger groups."
        )
    return replace(both.map(lambda value: torch.div(*value.chunk(2))), lost=weak)


def _check(design: Design, variable: str) -> None:
    """Raise unless the treatment is the one endogenous column, and has one binary instrument."""
    stage, instruments = design.first_stage, design.recipe.instruments
    form = f"'y ~ [{variable} ~ z]'"
    if stage is None or instruments is None:
        raise SpecificationError(f"among='compliers' needs an instrument, as in {form}.")
    used = [design.term_variables[term] for term in instruments.endogenous]
    if used != [(variable,)] or len(stage.names) > 1 or len(stage.excluded) > 1:
        raise SpecificationError(
            f"among='compliers' needs one binary treatment and one binary instrument: {form}. "
            f"This fit has {listing(stage.names)}, with the instruments {listing(stage.excluded)}."
        )
    if len(np.unique(design.raw.t[variable].values)) > 2:
        raise SpecificationError(f"among='compliers' needs {variable!r} to have two values.")
    side = stage.regressors
    if len(np.unique(side.values[:, side.owners[stage.excluded[0]]])) > 2:
        raise SpecificationError(
            f"among='compliers' needs a binary instrument, but {stage.excluded[0]!r} has more than "
            "two values, each pair of which has compliers of its own. Cut it in two."
        )
