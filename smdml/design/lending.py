"""Alternatives that the fit never saw: those that borrow another's parameters, and strangers."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeAlias

from smdml.design.columns import ArrayLike, Label
from smdml.design.design import Design, Recipe
from smdml.design.layouts import SPELLINGS, Origins, Wide
from smdml.design.source import Source
from smdml.design.wording import listing, suggestion
from smdml.exceptions import DataError, SpecificationError
from smdml.findings import Finding

#: Each new alternative, and the fitted one whose constant and nest it borrows.
Like: TypeAlias = Mapping[Label, Label] | None


def with_borrowers(design: Design, like: Like, data: ArrayLike) -> Design:
    """Return the design with a layout that reads the new alternatives in `data` too."""
    if like is None or (isinstance(like, Mapping) and not like):
        return design
    layout, known = design.recipe.layout, list(map(str, design.alternatives))
    if layout is None:
        raise SpecificationError(
            "like= is for clogit and its kin, whose alternatives are described by attributes."
        )
    if design.first_stage:
        raise SpecificationError(
            "like= is not for a fit with instruments: a new alternative has no first-stage "
            "residual, and so its unobserved quality is unknown."
        )
    if not isinstance(like, Mapping):
        raise SpecificationError('like= must be a dict, such as {"tram": "bus"}.')
    for new, lender in like.items():
        if str(new) in known:
            raise SpecificationError(
                f"like= names {new!r} as new, but it was fitted. Write like={{new: fitted}}."
            )
        if str(lender) not in known:
            raise SpecificationError(
                f"like= borrows from {lender!r}, which is not among the alternatives: "
                f"{listing(design.alternatives, 20)}.{suggestion(str(lender), known)}"
            )
    lenders = tuple(known.index(str(lender)) for lender in like.values())
    wider = replace(layout, alternatives=(*layout.alternatives, *like), lenders=lenders)
    if isinstance(layout, Wide) and isinstance(wider, Wide):
        columns, pairs = Source.of_frame(data).names, [*zip(like, lenders, strict=True)]
        varying = {
            name: (*own, *(_origin(layout, name, *pair, columns) for pair in pairs))
            for name, own in layout.varying.items()
        }
        offered = [_availability(layout, new, columns) for new in like]
        wider = replace(wider, varying=varying, avail=layout.avail and (*layout.avail, *offered))
    return replace(design, recipe=replace(design.recipe, layout=wider))


def strangers(recipe: Recipe, columns: Collection[Label]) -> dict[str, dict[str, str]]:
    """Return the labels that wide `columns` give attributes to, though they are no alternative.

    Each has its columns, by attribute.
    """
    layout, found = recipe.layout, dict[str, dict[str, str]]()
    if not isinstance(layout, Wide):
        return found
    used = {*recipe.read, *(recipe.w.variables if recipe.w else ()), *(layout.avail or ())}
    used |= {origin for own in layout.varying.values() for origin in own}
    used |= {name for factor in recipe.outcomes for name in factor.variables}
    known = set(map(str, layout.alternatives))
    for name, origins in layout.varying.items():
        for before, after in _patterns(layout, origins, name):
            pattern = re.compile(f"{re.escape(before)}([^_.].*){re.escape(after)}")
            for column in columns:
                match = isinstance(column, str) and column not in used and pattern.fullmatch(column)
                if match and match[1] not in known:
                    found.setdefault(match[1], {})[name] = match[0]
    return found


def noting_strangers(recipe: Recipe, columns: Collection[Label]) -> Recipe:
    """Remember which of the fitted data's `columns` merely look like another alternative's."""
    if not isinstance(recipe.layout, Wide):
        return recipe
    unused = tuple(name for own in strangers(recipe, columns).values() for name in own.values())
    return replace(recipe, layout=replace(recipe.layout, unused=unused))


def check_strangers(recipe: Recipe, columns: Collection[Label], forecast: bool) -> None:
    """Refuse new wide data that describe an unknown alternative, and warn where they may.

    Columns that the fitted data had too count only in a `forecast`, and if no attribute lacks one.
    """
    layout = recipe.layout
    if not isinstance(layout, Wide):
        return
    for label, own in strangers(recipe, columns).items():
        whole = all(x in own for x in recipe.variables if _has_columns(layout.varying.get(x, ())))
        added = not set(own.values()) <= set(layout.unused or ())
        text = (
            f"The new data have {listing(own.values())}, but {label!r} is not among the "
            f"alternatives: {listing(layout.alternatives, 20)}. To add it, give shares or welfare "
            f"like={{{label!r}: the alternative whose constant it borrows}}. If it is no "
            "alternative, drop those columns."
        )
        if whole and added and layout.unused is not None:
            raise DataError(text)
        if added or (whole and forecast):
            Finding("alternatives", f"{text} They are ignored.").warn()


def _has_columns(origins: Origins) -> bool:
    return len({origin for origin in origins if isinstance(origin, str)}) > 1


def _patterns(layout: Wide, origins: Origins, name: str | None) -> list[tuple[str, str]]:
    """Return what stands before and after the label in the columns of one attribute."""
    pairs = zip(layout.alternatives, origins, strict=True)
    named = [(str(label), origin) for label, origin in pairs if isinstance(origin, str)]
    label, first = named[0] if named else ("", "")
    cuts = [(first[:k], first[k + len(label) :]) for k in range(len(first))]
    own = [(a, b) for a, b in cuts if (a or b) and all(f"{a}{x}{b}" == o for x, o in named)]
    usual = [s.replace("{name}", name).partition("{alt}")[::2] for s in SPELLINGS] if name else []
    return list(dict.fromkeys([*own, *(pair for pair in usual if pair != (name, ""))]))


def _origin(
    layout: Wide, name: str, new: Label, lender: int, columns: Collection[Label]
) -> str | float:
    """Return the new alternative's column for an attribute, or a number that its lender has."""
    origins = layout.varying[name]
    options = [f"{before}{new}{after}" for before, after in _patterns(layout, origins, name)]
    if found := [column for column in options if column in columns]:
        return found[0]
    if isinstance(origins[lender], str) and _has_columns(origins):
        raise DataError(f"The new data have no column {options[0]!r}, the {name!r} of {new!r}.")
    return origins[lender]


def _availability(layout: Wide, new: Label, columns: Collection[Label]) -> str | float:
    """Return the new alternative's column of availability. Without one, everyone has it."""
    patterns = _patterns(layout, layout.avail, None) if layout.avail else []
    return next((f"{a}{new}{b}" for a, b in patterns if f"{a}{new}{b}" in columns), 1.0)
