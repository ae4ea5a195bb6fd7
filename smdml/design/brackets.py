"""Read which regressors are endogenous: ``x + [d ~ z]`` in a formula, or further arrays."""

from __future__ import annotations

import io
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from smdml.design.design import Instruments
from smdml.design.formulas import Scope
from smdml.design.terms import Terms
from smdml.design.wording import listing
from smdml.exceptions import IdentificationError, SpecificationError

_FORM = "as in 'y ~ x + [d ~ z1 + z2]'"


def regressors_and_instruments(
    scope: Scope, side: str, intercept: bool = True
) -> tuple[Terms, Instruments | None]:
    """Return the terms of T, and any instruments. Several brackets pool their instruments."""
    if "~" not in side:
        return scope.terms(side, intercept), None
    outside, endogenous, excluded, start = [], [], [], 0
    for opening, tilde, closing in _brackets(side):
        outside.append(side[start:opening])
        endogenous.append(side[opening + 1 : tilde].strip())
        excluded.append(side[tilde + 1 : closing].strip())
        start = closing + 1
    if not all(endogenous + excluded):
        raise SpecificationError(
            f"A bracket in {side!r} lacks its endogenous regressors or its instruments. Name both, "
            f"{_FORM}."
        )

    def filled(parts: Sequence[str]) -> Terms:
        text = "".join(f"{before}({part})" for before, part in zip(outside, parts, strict=True))
        return scope.terms(text + side[start:], intercept)

    inside = (_by_name(scope.terms(" + ".join(own), False)) for own in (endogenous, excluded))
    exogenous = _by_name(filled(["1"] * len(outside)))
    return filled(endogenous), declared(filled(excluded), exogenous, *inside)


def of_columns(
    regressors: Sequence[str], endogenous: Sequence[str], excluded: Sequence[str]
) -> Instruments:
    """Return the instruments of a model built from arrays, whose columns have these names."""
    exogenous = [name for name in regressors if name not in endogenous]
    roles = ({name: (name,) for name in own} for own in (exogenous, endogenous, excluded))
    return declared(Terms.of_columns(excluded), *roles)


def declared(
    first: Terms,
    exogenous: Mapping[str, tuple[str, ...]],
    endogenous: Mapping[str, tuple[str, ...]],
    excluded: Mapping[str, tuple[str, ...]],
) -> Instruments:
    """Return the instruments, unless a term has two roles. Each role lists its terms' variables."""
    if not endogenous:
        raise SpecificationError(f"No endogenous regressor is named. Name one, {_FORM}.")
    stated = {frozenset(name.split(":")) for name in (*exogenous, *endogenous)}
    if twice := [name for name in excluded if frozenset(name.split(":")) in stated]:
        raise IdentificationError(
            f"{listing(twice)} is both an instrument and a regressor. An instrument must be left "
            "out of the outcome's equation; exogenous regressors enter the first stage unasked."
        )
    for name, variables in endogenous.items():
        for role, terms in (("exogenous regressor", exogenous), ("instrument", excluded)):
            if users := [other for other, used in terms.items() if set(variables) <= set(used)]:
                raise IdentificationError(
                    f"{name!r} is endogenous, but is also in the {role} {listing(users)}. Every "
                    "term that holds it is endogenous, and needs an instrument of its own: "
                    "[d + d:x ~ z + z:x]."
                )
    return Instruments(first, tuple(endogenous), tuple(excluded))


def only_excluded(instruments: Instruments, fitted: Terms) -> Instruments:
    """Keep the excluded columns of the first stage, which was `fitted` whole for their coding."""
    blocks = tuple(block for block in fitted.blocks if block.term in instruments.excluded)
    return replace(instruments, terms=replace(fitted, blocks=blocks))


def _by_name(terms: Terms) -> dict[str, tuple[str, ...]]:
    """Return each term's name and its variables."""
    products = ([terms.factors[j] for j in product] for product in terms.products if product)
    return {
        ":".join(factor.name for factor in own): tuple(v for f in own for v in f.variables)
        for own in products
    }


def _brackets(side: str) -> Iterator[tuple[int, int, int]]:
    """Yield where each bracket opens, has its tilde and closes."""
    opened, tildes = list[tokenize.TokenInfo](), list[int]()
    for token in tokenize.generate_tokens(io.StringIO(side).readline):
        if token.type != tokenize.OP:
            continue
        if token.string in ("(", "[", "{"):
            opened.append(token)
        elif token.string == "~" and len(opened) == 1 and _starts_term(side, opened[0]):
            tildes.append(token.start[1])
        elif token.string in (")", "]", "}"):
            first = opened.pop()
            if tildes and not opened:
                alone = side[token.end[1] :].lstrip()[:1] in ("", "+", "-")
                alone &= side[: first.start[1]].rstrip()[-1:] in ("", "+")
                if first.string + token.string != "[]" or len(tildes) > 1 or not alone:
                    raise SpecificationError(
                        f"In {side!r}, the instruments must stand in square brackets, with one "
                        f"'~', as a term of their own, {_FORM}."
                    )
                yield first.start[1], tildes.pop(), token.start[1]


def _starts_term(side: str, opening: tokenize.TokenInfo) -> bool:
    """Return whether a bracket is no call and no index, in which ``~`` would be Python's not."""
    return side[: opening.start[1]].rstrip()[-1:] in ("", "+", "-", "*", ":", "/")
