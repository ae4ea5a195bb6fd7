"""fixest writes fixed effects after a bar. No such formula may quietly give another number."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from smdml.design import Column, Design
from smdml.design.assembly import assemble
from smdml.design.inputs import MUNDLAK, absorbed_inputs
from smdml.design.raw import nests
from smdml.design.wording import listing
from smdml.exceptions import IdentificationError, SmdmlError
from smdml.findings import Finding
from smdml.results.fitted import Results
from smdml.results.record import Record

_MOST_FACTORS, _LEAST_LEVELS = 4, 8
#: The gap, in standard errors, from which two estimates are far apart.
_FAR = 2.0
#: The z from which the scores still differ by level.
_UNLEARNT = 5.0
#: More dummies than this, with fewer rows than this each, are shrunk too far to be fixed effects.
_THIN = 30


def beside_fixed_effects(
    record: Record, refit: Callable[[Design], Results], most_absorbed: int | None
) -> Iterator[Finding]:
    """Compare a fit whose W holds only labels with the fixed effects that it may stand for.

    If the two are far apart, that is a warning; and an error where the networks cannot have learnt
    the levels' effects. `refit` is the classical fit of a model that absorbs so many factors.
    """
    if not record.has_w or not (factors := _factors(record.design)):
        return
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            other = refit(_panel(record.design, factors, most_absorbed))
    except SmdmlError:  # The regressors do not vary within the levels, so they are no panel's.
        return
    ours = pd.Series(record.fit.coefficients.value.numpy(), record.names)
    terms, variables = record.model.parameters.terms, record.design.term_variables
    slopes = [record.names[k] for term in terms if variables.get(term) for k in terms[term]]
    gaps = ((ours - other.params) / other.bse)[slopes].abs().fillna(0)
    if not (gaps > _FAR).any():
        return
    name, labels = gaps.idxmax(), [column.name for column in factors]
    remedy = f"absorb={labels[:most_absorbed]}" if most_absorbed != 0 else f"mundlak={labels[0]!r}"
    text = (
        f"After the bar, {listing(labels)} are characteristics that the coefficients vary with, "
        f"not fixed effects as in fixest. {name} is {ours[name]:.4g} here, but "
        f"{other.params[name]:.4g} with {remedy} and no bar."
    )
    if unlearnt := [column.name for column in factors if _is_unlearnt(record, column)]:
        raise IdentificationError(
            f"{text} The effects of {listing(unlearnt)} cannot be learnt as part of W, so "
            f"write {remedy}."
        )
    if most_absorbed != 0:  # Mundlak's estimate is too rough a stand-in to warn on alone.
        yield Finding("fixed effects", text)


def _factors(design: Design) -> list[Column]:
    """Return W's variables, from the most levels down, if they could be a panel's factors."""
    recipe, columns = design.recipe, design.raw.w.values()
    if recipe.formula is None or recipe.w is None or recipe.absorbed or recipe.averaged:
        return []
    plain = all(f.code in (None, f"C({f.variables[0]})") for f in recipe.w.factors)
    if not plain or len(columns) > _MOST_FACTORS or any((own.values % 1).any() for own in columns):
        return []
    factors = sorted((own.factorized() for own in columns), key=lambda own: -own.values.max())
    return factors if _LEAST_LEVELS <= factors[0].values.max() + 1 <= 0.75 * len(design) else []


def _panel(design: Design, factors: list[Column], most_absorbed: int | None) -> Design:
    """Return the design without W, and with the `factors` absorbed or the first one's means."""
    inputs = absorbed_inputs([own.name for own in factors[:most_absorbed]]) or {MUNDLAK: None}
    columns = {own.name: column for own, column in zip(inputs, factors, strict=False)}
    recipe = replace(
        design.recipe,
        w=None,
        inputs=design.recipe.inputs | {own.name: own for own in inputs},
        keywords=design.recipe.keywords | {key: own.name for key, own in columns.items()},
    )
    return assemble(recipe, replace(design.raw, w={}, keywords=design.raw.keywords | columns))


def _is_unlearnt(record: Record, column: Column) -> bool:
    """Return whether levels are thin dummies, lie in one fold, or still differ in their scores."""
    fit, level = record.fit, column.values
    terms = record.design.w_terms
    dummies = len(terms.get(f"C({column.name})", terms.get(column.name, ())))
    if dummies > _THIN and dummies * _THIN > record.nobs:
        return True
    if fit.sampling.clusters is not None and nests(fit.sampling.clusters.numpy(), level):
        return True
    scores = (fit.likelihood.score_obs(fit.theta)[0] * fit.sampling.weights).numpy()
    sums, squares, fourths = (np.bincount(level, scores**power) for power in (1, 2, 4))
    return bool((sums**2 - squares).sum() > _UNLEARNT * np.sqrt(2 * (squares**2 - fourths).sum()))
