"""Absorbed factors: the rows that say nothing once each level has an effect of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations, cycle

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from smdml.design.assembly import assemble
from smdml.design.columns import Column
from smdml.design.design import Design
from smdml.design.inputs import FREQ_WEIGHTS
from smdml.design.raw import nests
from smdml.design.wording import count, listing
from smdml.exceptions import DataError

#: Given the factors' codes (F, n) and the outcome (n,), the rows that say nothing.
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: Numbers that occur only once in more of the rows than this are a measurement.
_MOST_SINGLETONS = 0.8


def informative(design: Design, y: np.ndarray, rules: Mapping[str, Rule]) -> Design:
    """Drop singletons and what the `rules` mark, in turn, until no such row is left."""
    for key in design.recipe.absorbed:
        _check_factor(design.raw.keywords[key], design.columns[key])
    codes, rows = design.factors, np.arange(len(design))
    single = design.columns.get(FREQ_WEIGHTS.name, np.ones(len(design))) == 1

    def singletons(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.any([np.bincount(own)[own] == 1 for own in codes], axis=0) & single[rows]

    tally, passed = dict(design.dropped.uninformative), 0
    for reason, rule in cycle({"alone in their level": singletons, **rules}.items()):
        if passed > len(rules) or not len(rows):
            break
        passed += 1
        if (silent := rule(codes, y)).any():
            tally[reason], passed = tally.get(reason, 0) + int(silent.sum()), 0
            codes, y, rows = codes[:, ~silent], y[~silent], rows[~silent]
    if not len(rows):
        causes = ", ".join(f"{count(number)} {reason}" for reason, number in tally.items())
        raise DataError(
            f"No row says anything once {listing(design.recipe.absorbed.values())} is absorbed: "
            f"{causes}. Absorb a factor whose levels have several rows that differ."
        )
    if len(rows) == len(design):
        return design
    kept = np.bincount(rows, minlength=len(design)) > 0
    dropped = replace(design.dropped, uninformative=tally)
    return assemble(design.recipe, design.raw.take(kept), dropped)


def all_zero(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mark the rows of each level in which the outcome is never positive."""
    return np.any([np.bincount(own, y > 0)[own] == 0 for own in codes], axis=0)


def unchanging(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mark the rows of each level in which an outcome of 0 or 1 never changes."""
    return all_zero(codes, y) | all_zero(codes, 1 - y)


def separated(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mark the zeros that two factors together predict perfectly (Correia et al., 2019).

    A positive row ties the sum of its two effects down, and a zero only keeps it from rising. Draw
    an edge each way for the first, and one way for the second: a zero on no circuit can be sent to
    minus infinity at no cost.
    """
    marked, positive = np.zeros(len(y), bool), y > 0
    for first, second in combinations(codes, 2) if not positive.all() else ():
        second = second + first.max() + 1
        edges = np.r_[first, second[positive]], np.r_[second, first[positive]]
        graph = sparse.csr_matrix((np.ones(len(edges[0]), bool), edges), (second.max() + 1,) * 2)
        circuit = connected_components(graph, connection="strong")[1]
        marked |= circuit[first] != circuit[second]
    return marked


def parameters_absorbed(design: Design, clusters: list[np.ndarray]) -> int:
    """Count an intercept, and the levels less one of each factor that no `clusters` nest."""
    if not design.recipe.absorbed:
        return 0
    return 1 + sum(
        int(own.max()) for own in design.factors if not any(nests(g, own) for g in clusters)
    )


def largest_first(codes: np.ndarray) -> np.ndarray:
    """Return the order of the factors in `codes` (F, n), from the one with most levels down."""
    return np.argsort(-codes.max(1, initial=0), kind="stable")


def _check_factor(column: Column, codes: np.ndarray) -> None:
    """Refuse a measurement. Fractions in even steps are periods, such as quarters."""
    if column.kind != "number":
        return
    continuous = (np.bincount(codes) == 1).sum() > _MOST_SINGLETONS * len(codes)
    if column.values.dtype.kind == "f" and (column.values != np.rint(column.values)).any():
        steps = np.diff(np.unique(column.values))
        continuous |= len(steps) > 1 and np.ptp(steps) > 0.1 * steps.min()
    if continuous:
        raise DataError(
            f"absorb names {column.name!r}, which looks like a continuous number: it has "
            f"{count(codes.max() + 1, 'value')} in {count(len(codes))}. To control for it, put it "
            "in the formula. If its values are labels, make it a categorical."
        )
