"""The four ways in: a formula or arrays, for ordinary or for choice data.

All of them take

inputs : mapping
    Each `RowInput` of the model, and its number, column name, array, Series or None.
subset : mask or labels
    The rows to use.
missing : {"drop", "raise", "none"}
    Whether a missing value drops its row (its case) or is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from smdml.design import arrays, brackets, layouts
from smdml.design.assembly import assemble
from smdml.design.columns import ArrayLike, Column, Label
from smdml.design.design import Design, Instruments, Recipe
from smdml.design.factors import Factor
from smdml.design.formulas import Scope, split
from smdml.design.inputs import Inputs, RowInput
from smdml.design.lending import noting_strangers
from smdml.design.raw import RawData
from smdml.design.source import Source
from smdml.design.terms import Terms
from smdml.design.wording import count, pick
from smdml.exceptions import DataError, SpecificationError


def from_formula(
    formula: str,
    data: pd.DataFrame,
    env: EvalEnvironment | None = None,
    *,
    inputs: Inputs | None = None,
    subset: ArrayLike | None = None,
    missing: str = "drop",
    intercept: bool = True,
    interval: bool = False,
    several: bool = False,
    extra: Mapping[str, str | None] | None = None,
) -> Design:
    """Build the design of ``Y ~ T | W``.

    Parameters
    ----------
    env : EvalEnvironment
        ``EvalEnvironment.capture(eval_env, reference=1)``, taken in the function the user calls.
    intercept : bool
        False for ordered models: categories are coded as with an intercept, which is left out.
    interval : bool
        The left side is ``lower + upper``, whose NaN and infinities are open ends.
    several : bool
        The left side may be ``a + b + ...``, each of them an ordinary outcome.
    extra : mapping
        Further right-hand sides, such as ``{"inflate": "kids + age"}``. None repeats T.
    """
    left, right, after = split(formula)
    source = Source.of_frame(data, subset)
    scope = Scope(source.names, env, len(source.given))
    outcomes = scope.response(left, None if several else 1 + interval)
    t, instruments = brackets.regressors_and_instruments(scope, right, intercept)
    w = scope.characteristics(after)
    sides = {key: t if side is None else scope.terms(side) for key, side in (extra or {}).items()}
    source = source.with_columns(scope.borrowed)
    recipe = Recipe(formula, outcomes, t, w, sides, *_origins(inputs), missing, interval=interval)
    recipe = replace(recipe, instruments=instruments)
    names = [recipe.read, w.variables if w else (), [v for f in outcomes for v in f.variables]]
    read = [{name: source.fetch(name, name) for name in side} for side in names]
    return assemble(recipe, RawData(source, read[0], read[1], read[2], _keywords(source, inputs)))


def from_arrays(
    endog: ArrayLike,
    exog: ArrayLike,
    w: ArrayLike | None = None,
    *,
    inputs: Inputs | None = None,
    subset: ArrayLike | None = None,
    missing: str = "none",
    intercept: bool = True,
    interval: bool = False,
    several: bool = False,
    extra: Mapping[str, str | ArrayLike | None] | None = None,
    endogenous: ArrayLike | None = None,
    instruments: ArrayLike | None = None,
) -> Design:
    """Build the design of ``Model(endog, exog, w)``. No intercept is added.

    Frames keep their column names, and ``w`` may hold categories. Arrays' columns are named
    ``y``; ``const``, ``x1``, ...; ``w1``, .... With ``interval``, ``endog`` has two columns.
    ``intercept=False`` says that the model has its own, so that a constant column is collinear.
    ``extra`` holds right-hand sides in the names of ``exog``, or their columns. See `from_formula`.
    ``endogenous`` holds further regressors, ``d1``, ..., or names columns of ``exog``; their
    ``instruments`` are ``z1``, ....
    """
    source = Source.of_arrays({"endog": endog, "exog": exog, "w": w}, subset)
    width = arrays.width(endog)
    if not several and width != 1 + interval:
        raise DataError(f"endog must have {count(1 + interval, 'column')}, but has {width}.")
    names = ["y"] if width == 1 else [f"y{j + 1}" for j in range(width)]
    y = arrays.read(source, endog, ["lower", "upper"] if interval else names, "endog")
    if exog is None and endogenous is not None:
        exog = np.empty((len(endog), 0))
    t = arrays.as_numbers(arrays.read(source, exog, arrays.regressor_names(exog), "exog"))
    t, excluded, declared = _instrumented(
        t, endogenous, instruments, partial(arrays.further_columns, source)
    )
    characteristics, w_terms = _characteristics(source, w)
    main, sides = Terms.of_columns(t, implied_intercept=not intercept), {}
    for key, side in (extra or {}).items():
        if isinstance(side, str | None):
            sides[key] = main if side is None else Scope(list(t)).terms(side)
        else:
            own = arrays.further(source, side, t, key)
            sides[key], t = Terms.of_columns(own), t | own
    recipe = Recipe(
        None,
        tuple(map(Factor.of_column, y)),
        main,
        w_terms,
        sides,
        *_origins(inputs),
        missing,
        named=_frames(exog=exog, w=w),
        interval=interval,
        instruments=declared,
    )
    raw = RawData(source, t | excluded, characteristics, y, _keywords(source, inputs))
    return assemble(recipe, raw)


def from_choice_formula(
    formula: str,
    data: pd.DataFrame,
    env: EvalEnvironment | None = None,
    *,
    case: str | None = None,
    alt: str | None = None,
    avail: layouts.Availability = None,
    varying: Mapping[str, Mapping[Label, str | float]] | None = None,
    alternatives: Sequence[Label] | None = None,
    base: Label = None,
    inputs: Inputs | None = None,
    subset: ArrayLike | None = None,
    missing: str = "drop",
) -> Design:
    """Build the design of a choice among alternatives, from long or wide data.

    Parameters
    ----------
    case, alt : str
        The columns that identify a row of long data. Without them the data are wide.
    avail : str or mapping
        The availability column; on wide data its stub, or a column or number by alternative.
    varying : mapping
        On wide data, an attribute's column or number by alternative.
    alternatives : sequence
        Their order, and those never chosen.
    base : label
        The alternative that has no constant; by default the first.
    """
    left, right, after = split(formula)
    if (case is None) != (alt is None):
        raise SpecificationError("Long data need both case= and alt=; wide data need neither.")
    if case is not None and varying:
        raise SpecificationError("varying= is for wide data; case= and alt= are for long data.")
    source = Source.of_frame(data, subset)
    scope = Scope(source.names, env, len(source.given))
    (outcome,) = scope.response(left, 1)
    w = scope.characteristics(after)
    source = source.with_columns(scope.borrowed)
    response = outcome.observe({name: source.read(name, name) for name in outcome.variables})
    if case is None or alt is None:
        layout = layouts.Wide.of(source, response, avail, varying or {}, alternatives, base)
    else:
        layout = layouts.Long.of(source, case, alt, avail, alternatives, base)
    attributes = replace(scope, is_attribute=layout.finder(source), by_alt=True)
    t, instruments = brackets.regressors_and_instruments(attributes, right)
    source = source.with_columns(scope.borrowed)
    variables = [*dict.fromkeys(t.variables + (instruments.terms.variables if instruments else ()))]
    layout = replace(layout.resolved(source, variables), constants=t.has_intercept)
    raw = layout.read(source, variables, response)
    if case is not None and subset is not None:
        every = pd.Index(Source.of_frame(data).series(case).dropna().unique())
        raw = replace(raw, source=replace(raw.source, given_cases=every))
    raw = replace(
        raw,
        w={name: raw.source.fetch(name, name) for name in (w.variables if w else ())},
        keywords=_keywords(raw.source, inputs),
    )
    outcomes = (Factor.of_column(response.name),)
    t = t.without_intercept()
    recipe = Recipe(formula, outcomes, t, w, {}, *_origins(inputs), missing, layout)
    recipe = noting_strangers(replace(recipe, instruments=instruments), source.names)
    return assemble(recipe, raw)


def from_packed(
    endog: ArrayLike,
    exog: ArrayLike,
    w: ArrayLike | None = None,
    *,
    n_alternatives: int | None = None,
    avail: ArrayLike | None = None,
    alternatives: Sequence[Label] | None = None,
    base: Label = None,
    names: Sequence[str] | None = None,
    constants: bool = True,
    inputs: Inputs | None = None,
    subset: ArrayLike | None = None,
    missing: str = "none",
    endogenous: ArrayLike | None = None,
    instruments: ArrayLike | None = None,
) -> Design:
    """Build the design of choices 0 ... J-1 from attributes of shape (n, J * K) or (n, J, K).

    Parameters
    ----------
    avail : array, (n, J)
    alternatives : sequence
        Labels for 0 ... J-1.
    names : sequence of str
        The K attributes' names; by default ``x1`` ... ``xK``.
    constants : bool
        Whether the alternatives have constants.
    endogenous, instruments : array, (n, J) or (n, J, K)
        As in `from_arrays`.
    """
    source = Source.of_arrays({"endog": endog, "exog": exog, "w": w, "avail": avail}, subset)
    layout = layouts.Packed.of(np.shape(exog), n_alternatives, alternatives, base, names)
    layout = replace(layout, constants=constants)
    response = source.read(endog, str(getattr(endog, "name", None) or "y"))
    characteristics, w_terms = _characteristics(source, w)
    raw = layout.unpack(source, exog, avail, response)
    further = partial(arrays.further_attributes, layout, source, avail)
    read, excluded, declared = _instrumented(raw.t, endogenous, instruments, further)
    raw = replace(raw, t=read | excluded, w=characteristics, keywords=_keywords(source, inputs))
    outcomes, t = (Factor.of_column(response.name),), Terms.of_columns(read)
    layout = replace(layout, attributes=tuple(read))
    recipe = Recipe(None, outcomes, t, w_terms, {}, *_origins(inputs), missing, layout)
    return assemble(replace(recipe, named=_frames(w=w), instruments=declared), raw)


def _instrumented(
    t: dict[str, Column],
    endogenous: ArrayLike | None,
    instruments: ArrayLike | None,
    read: Callable[[ArrayLike, str], dict[str, Column]],
) -> tuple[dict[str, Column], dict[str, Column], Instruments | None]:
    """Return the columns of all the regressors and of the instruments, and their roles."""
    if endogenous is None and instruments is None:
        return t, {}, None
    if endogenous is None or instruments is None:
        raise SpecificationError("endogenous= and instruments= go together: give both or neither.")
    names = [endogenous] if isinstance(endogenous, str) else endogenous
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        names = pick(names, list(t))
    else:
        further = read(endogenous, "endogenous")
        t, names = t | further, list(further)
    excluded = read(instruments, "instruments")
    return t, excluded, brackets.of_columns(list(t), names, list(excluded))


def _characteristics(source: Source, w: ArrayLike | None) -> tuple[dict[str, Column], Terms | None]:
    if w is None:
        return {}, None
    read = arrays.read(source, w, [f"w{j + 1}" for j in range(arrays.width(w))], "w")
    return read, Terms.of_columns(read).without_intercept()


def _keywords(source: Source, inputs: Inputs | None) -> dict[str, Column]:
    given = (inputs or {}).items()
    return {own.name: source.fetch(what, own.name) for own, what in given if what is not None}


def _origins(inputs: Inputs | None) -> tuple[dict[str, RowInput], dict[str, str | float | None]]:
    """Return the inputs by name, and what new data can be asked for: a column, or a number."""
    origins = {
        own.name: what if isinstance(what, str) else float(what) if isinstance(what, Real) else None
        for own, what in (inputs or {}).items()
        if what is not None
    }
    return {own.name: own for own in inputs or ()}, origins


def _frames(**given: ArrayLike | None) -> tuple[str, ...]:
    return tuple(name for name, array in given.items() if isinstance(array, pd.DataFrame))
