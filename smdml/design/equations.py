"""Models of two equations, of which the first explains the outcome on some rows only."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from smdml.design.builders import from_formula
from smdml.design.columns import ArrayLike, Column
from smdml.design.design import Design, Regressors
from smdml.design.formulas import Scope, split
from smdml.design.identification import check_against_w, check_collinearity
from smdml.design.inputs import Inputs
from smdml.design.selection import SELECT, SELECTED
from smdml.design.source import Source
from smdml.exceptions import IdentificationError, SpecificationError


def from_selection_formula(
    formula: str,
    data: pd.DataFrame,
    env: EvalEnvironment | None = None,
    *,
    extra: Mapping[str, str],
    inputs: Inputs,
    subset: ArrayLike | None = None,
    **keywords: Any,
) -> Design:
    """Build the design of ``Y ~ T | W`` and ``S ~ Z``, where S may be left out."""
    text = extra[SELECT].strip().removeprefix("~")
    left, right, after = split(text if "~" in text else f"selected ~ {text}")
    if after is not None:
        raise SpecificationError(
            "select= takes no bar: both equations share the W of the main formula."
        )
    if "~" in text:
        if inputs[SELECTED] is not None:
            raise SpecificationError("Say who is selected in select= or in selected=, not in both.")
        source = Source.of_frame(data, subset)
        scope = Scope(source.names, env, len(source.given))
        (factor,) = scope.response(left, 1)
        source = source.with_columns(scope.borrowed)
        found = factor.observe({name: source.read(name, name) for name in factor.variables})
        marks = found.binary()
        if factor.variables == scope.response(split(formula)[0], 1)[0].variables:
            marks = np.nan_to_num(marks)  # In I(wage > 0), a missing wage is not selected.
        inputs = {**inputs, SELECTED: left if left in data else marks}
    sides = {**extra, SELECT: right}
    return from_formula(formula, data, env, extra=sides, inputs=inputs, subset=subset, **keywords)


def check_equations(
    design: Design, seen: np.ndarray, where: str, varying: Collection[str], fixed: Collection[str]
) -> None:
    """Check the equation of which rows are `seen` on all rows, and the outcome's on those alone.

    `where` describes those rows in an error.
    """
    nothing = Regressors(np.zeros((1, 0, len(design))), np.zeros((1, 0), int), (), {})
    recipe = replace(design.recipe, t=replace(design.recipe.t, factors=(), products=()))
    indicator = Column(design.response_name, seen)
    first = replace(design, regressors=nothing, recipe=recipe, outcomes=(indicator,))
    check_collinearity(first, fixed)
    try:
        check_against_w(first, varying, fixed)
    except IdentificationError as error:
        raise IdentificationError(f"Both equations share the W after the bar: {error}") from None
    second = replace(
        design,
        regressors=replace(design.regressors, values=design.regressors.values[..., seen]),
        extra={},
        w=None if design.w is None else design.w[:, seen],
        outcomes=(design.response.take(seen),),
        raw=design.raw.take(seen),
    )
    try:
        check_collinearity(second, fixed)
        check_against_w(second, varying, fixed)
    except IdentificationError as error:
        raise IdentificationError(f"In the {seen.sum():,} rows {where}: {error}") from None


def has_exclusion(design: Design, fixed: Mapping[str, float]) -> bool:
    """Return whether a variable moves selection, but is neither in T nor in W, under any name."""
    side, main = design.extra[SELECT], design.regressors.values[0]
    shared, variables = {*design.recipe.t.variables, *design.raw.w}, design.term_variables
    own = [
        side.names.index(name)
        for term, names in side.terms.items()
        if set(variables.get(term, ())) - shared
        for name in names
        if fixed.get(name) != 0
    ]
    if not own:
        return False
    columns, main = (x - x.mean(1, keepdims=True) for x in (side.values[0, own], main))
    main = main / np.linalg.norm(main, axis=1, keepdims=True).clip(1e-300)
    left = columns.T - main.T @ np.linalg.lstsq(main.T, columns.T, rcond=None)[0]
    return bool((left.std(0) > 1e-6 * columns.std(1)).any())
