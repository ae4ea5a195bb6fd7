"""Refuse, by name, instruments that cannot identify the endogenous regressors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from smdml.design.design import Design, Regressors
from smdml.design.identification import check_against_w, check_collinearity
from smdml.design.stages import slots_of
from smdml.design.wording import count, listing
from smdml.exceptions import IdentificationError, SpecificationError


def check_order(design: Design) -> None:
    """Raise unless each endogenous column has an instrument, and neither is the outcome."""
    stage, instruments = design.first_stage, design.recipe.instruments
    assert stage is not None and instruments is not None
    columns = int(slots_of(stage.regressors, instruments.excluded).sum())
    if columns < len(stage.names):
        raise IdentificationError(
            f"There are fewer instruments than endogenous regressors: {listing(stage.names)} "
            f"need at least {count(len(stage.names), 'instrument')}, but there "
            f"{'is' if columns == 1 else 'are'} {columns}. Add instruments, or take a regressor "
            "that is exogenous out of the brackets."
        )
    if design.recipe.layout is not None:
        own = [name for term in instruments.endogenous for name in design.term_variables[term]]
        if all(design.raw.is_shared(design.raw.t[name].values) for name in own):
            raise IdentificationError(
                f"{listing(own)} never varies within a case. In a choice model an endogenous "
                "regressor must be an attribute of the alternatives, such as a price."
            )
    outcomes = {name for factor in design.recipe.outcomes for name in factor.variables}
    excluded = set(instruments.terms.variables) - set(design.recipe.variables)
    if design.formula and outcomes <= excluded:
        raise IdentificationError(f"The outcome {design.response_name!r} cannot be an instrument.")


def check_instruments(design: Design, with_w: bool) -> None:
    """Raise for an instrument that the regressors or W determine, or that leaves no residual."""
    stage, instruments = design.first_stage, design.recipe.instruments
    assert stage is not None and instruments is not None
    terms = replace(instruments.terms, implied_intercept=design.recipe.t.implied_intercept)
    terms = replace(terms, implied_intercept=terms.implied_intercept and not design.recipe.absorbed)
    first = replace(design, regressors=stage.regressors, recipe=replace(design.recipe, t=terms))
    base = [f"Intercept[{design.base}]"] * bool(design.alternatives)
    try:
        check_collinearity(first, base)
        check_against_w(first, stage.regressors.names if with_w else (), base)
    except IdentificationError as error:
        raise IdentificationError(
            f"An instrument must vary beyond the regressors{' and W' * with_w}. In the first "
            f"stage, {error}"
        ) from None
    for e, name in enumerate(stage.names):
        positions = np.zeros((len(stage.endogenous), 1), int)
        own = Regressors(stage.endogenous[:, e : e + 1], positions, (name,), {})
        try:
            check_collinearity(replace(first, regressors=stage.regressors.joined(own)), base)
        except IdentificationError:
            raise determined(name) from None


def determined(name: str) -> IdentificationError:
    """Return the error for a first stage that leaves no residual."""
    return IdentificationError(
        f"The instruments and the other regressors determine {name!r} exactly, so either it is "
        "exogenous or an instrument is a copy of it. Take it out of the brackets, or change them."
    )


def check_continuous(design: Design, title: str) -> None:
    """Raise for an endogenous regressor whose residual cannot be independent of the instruments."""
    stage, instruments = design.first_stage, design.recipe.instruments
    assert stage is not None and instruments is not None
    offered = np.ones((1, len(design)), bool) if design.available is None else design.available
    columns = {name: stage.endogenous[:, e][offered] for e, name in enumerate(stage.names)}
    exogenous = set(instruments.terms.variables)
    own = [
        v for t in instruments.endogenous for v in design.term_variables[t] if v not in exogenous
    ]
    discrete = [v for v in own if design.raw.t[v].levels is not None]
    columns = {v: design.raw.t[v].values for v in own} | columns
    discrete += [name for name, x in columns.items() if np.isin(x, (x.min(), x.max())).all()]
    if discrete:
        raise SpecificationError(
            f"The endogenous regressor {discrete[0]!r} is binary or categorical. A control "
            f"function is valid in {title} only for a continuous one. Fit ols, whose two-stage "
            'least squares holds for any, and ask it for treatment_effect(among="compliers").'
        )
