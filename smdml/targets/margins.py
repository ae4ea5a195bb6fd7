"""Average outcomes, with some regressors set for everyone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import cast

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from smdml.design import Design
from smdml.design.columns import Column, ColumnLike, Label
from smdml.design.interventions import Variable
from smdml.design.layouts import Wide
from smdml.design.points import Point
from smdml.design.wording import listing
from smdml.exceptions import SpecificationError
from smdml.findings import Finding
from smdml.likelihood.quantity import Table
from smdml.targets.context import Context, Quantities, chosen_outcome, outcome_and_design
from smdml.targets.groups import Grouping, Groups
from smdml.targets.outcomes import outcome
from smdml.targets.populations import People, among

At = Mapping[str, Label | Sequence[Label]] | None
_MOST_SETTINGS = 200


def margins(
    context: Context,
    at: At = None,
    which: str | None = None,
    by: Groups = None,
    *,
    population: People = None,
    population_weights: ColumnLike | None = None,
    **inputs: ColumnLike,
) -> Quantities:
    """Return the average outcome with the values in `at` set for everyone, as Stata's does.

    The other regressors and W stay as they are in each row.

    Parameters
    ----------
    at
        A value or a list for each variable, such as ``{"plan": [0, 25]}``. Every combination gets
        a row, such as ``plan=25``. In choice data, ``"price[bus]"`` is one alternative's price.
    which, by, **inputs
        As in `get_margeff`.
    population, population_weights
        Other people to average over, as in `shares`.
    """
    given = chosen_outcome(context.model, which, inputs)[1]
    values = _values(context.model.design, at)
    population = _with_set_columns(context.model.design, population, values)
    context = among(context, population, population_weights, given)
    chosen, design = outcome_and_design(context, which, inputs)
    grouping, set_to = Grouping.of(context, by), Point(design).at
    settings = _settings(design, values)
    parts = [
        outcome(context.likelihood_of(set_to(own)), chosen.method) for own in settings.values()
    ]
    names = [f"{name} on {label}" for name in settings for label in chosen.labels] or [*settings]
    notes: list[str | Finding] = [f"Averages of {chosen.description}.", *_cautions(context, values)]
    found = grouping.average(Table(parts))
    names = list(chosen.labels) if chosen.labels and not values else names
    title = f"{context.model.title} Predictive Margins"
    return context.reported(grouping.table(found, names, title, notes))


def _values(design: Design, at: At) -> dict[Variable, list[Label]]:
    """Return the distinct values that `at` gives each variable."""
    if not isinstance(at, Mapping | None):
        raise SpecificationError(f"at={at!r} must be a dict, such as {{'plan': [0, 25]}}.")
    found = {}
    for key, given in (at or {}).items():
        values: list[Label] = list(given) if is_list_like(given) else [given]  # type: ignore
        if not values or any(map(is_list_like, values)):
            raise SpecificationError(f"at= needs one value for {key!r}, or a flat list of them.")
        found[Variable.named(design, key)] = list(dict.fromkeys(values))
    if (size := math.prod(map(len, found.values()))) > _MOST_SETTINGS:
        raise SpecificationError(
            f"at= has {size} combinations, and the most is {_MOST_SETTINGS}. Give fewer values."
        )
    return found


def _with_set_columns(
    fitted: Design, population: People, values: Mapping[Variable, list[Label]]
) -> People:
    """Give a population the variables that are to be set, since it may lack them.

    A row's present value still matters to its first-stage residual, its unit's means, its W and
    inputs such as its exposure.
    """
    recipe = fitted.recipe
    framed = recipe.formula and isinstance(population, pd.DataFrame)
    if not framed or fitted.first_stage or recipe.averaged:
        return population
    frame, needed = cast(pd.DataFrame, population), (*fitted.raw.w, *recipe.keywords.values())
    filled = {
        column: own[0]
        for key, own in values.items()
        for column in key.columns(fitted)
        if key.alternative is None or isinstance(recipe.layout, Wide)
        if column not in needed and (column not in frame or frame[column].isna().to_numpy().all())
    }
    return frame.assign(**filled)


def _settings(
    design: Design, values: Mapping[Variable, list[Label]]
) -> dict[str, dict[Variable, Label]]:
    """Return each combination of the `values`, under the name of its row."""

    def text(value: Label) -> str:
        return f"{float(str(value)):.12g}" if isinstance(value, float | np.floating) else str(value)

    settings = (dict(zip(values, own, strict=True)) for own in product(*values.values()))
    return {
        ", ".join(f"{key.label(design)}={text(x)}" for key, x in own.items()) or "overall": own
        for own in settings
    }


def _cautions(context: Context, values: Mapping[Variable, list[Label]]) -> Iterator[Finding]:
    design = context.model.design
    if design.recipe.absorbed and not (context.has_w and context.fit.likelihood.estimates_effects):
        yield Finding(
            "level",
            "The absorbed effects hold the outcome's level, so these intervals leave out its error "
            "and are too narrow. Those of differences between the values in at= are valid: use "
            "nlcom or treatment_effect. For levels, fit mundlak= instead.",
        )
    for variable, own in values.items():
        name = variable.label(design)
        if context.has_w and variable.name in design.raw.w:
            yield Finding(
                "interaction",
                f"{name!r} is also after the bar, where it keeps each row's own value. So these "
                "margins leave out its effect through theta(W).",
            )
        if design.raw.t[variable.name].kind == "number" and len(design):
            seen, numbers = variable.observed(design), Column.read(name, own).numbers()
            if outside := [x for x in numbers if not seen.min() <= x <= seen.max()]:
                yield Finding(
                    "extrapolation",
                    f"{name!r} is set to {listing(outside)}, outside the range that was fitted.",
                )
