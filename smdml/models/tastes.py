"""The keywords ``random``, ``correlated`` and ``wtp_space``, and the data that they call for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from smdml.design import Design
from smdml.design.inputs import FREQ_WEIGHTS, PANEL, WEIGHTS
from smdml.design.wording import count, listing, suggestion
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.families.tastes import Tastes
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.tuning import Simulation

_SIGNS = {"normal": 0, "lognormal": 1, "-lognormal": -1}
#: Below this z of the price, a ratio's exact 95% confidence set (Fieller's) is unbounded.
_LEAST_Z = 1.96


def read_price(name: object, design: Design) -> int | None:
    """Return the position of the coefficient that ``wtp_space=`` names."""
    if name is None:
        return None
    if len(found := _positions(name, design, "wtp_space")) > 1:
        raise SpecificationError(
            f"wtp_space={name!r} has {len(found)} coefficients, but money needs a single one."
        )
    return found[0]


def read_tastes(plain: Tastes, random: object, correlated: object, design: Design) -> Tastes:
    """Return the `plain` tastes, with those made random that ``random=`` names."""
    if not isinstance(random, Mapping) or not random:
        raise SpecificationError(
            "random= must give each random coefficient a distribution, as in random="
            f"{{{plain.names[-1]!r}: 'normal'}}, not {random!r}. With none, use clogit."
        )
    if not isinstance(correlated, bool | np.bool_):
        raise SpecificationError(f"correlated must be True or False, not {correlated!r}.")
    signs: dict[int, int] = {}
    for name, kind in random.items():
        if not isinstance(kind, str) or kind not in _SIGNS:
            raise SpecificationError(
                f"random[{name!r}] is {kind!r}, which is none of the distributions {list(_SIGNS)}."
            )
        for k in _positions(name, design, "random"):
            if signs.setdefault(k, _SIGNS[kind]) != _SIGNS[kind]:
                raise SpecificationError(f"random= gives {plain.names[k]!r} two distributions.")
    positions, own = zip(*sorted(signs.items()), strict=True)
    return replace(plain, random=positions, signs=own, correlated=bool(correlated) and len(own) > 1)


def parameter_names(tastes: Tastes) -> list[str]:
    """Return the names of the means, of the spreads and of any correlations."""
    labels = tastes.labels
    means = [f"mu[{label}]" if tastes.sign(k) else label for k, label in enumerate(labels)]
    random = [labels[k] for k in tastes.random]
    spreads = [f"{'sigma' if s else 'sd'}[{x}]" for x, s in zip(random, tastes.signs, strict=True)]
    return means + spreads + [f"corr[{random[a]},{random[b]}]" for a, b in tastes.pairs.T.tolist()]


def check_people(design: Design) -> None:
    """Refuse a characteristic or a weight that is not the same in all of a person's cases."""
    if (owners := design.columns.get(PANEL.name)) is None:
        return
    panel, one = design.raw.keywords[PANEL.name], np.zeros(owners.max() + 1, int)
    one[owners] = np.arange(len(owners))
    weights = [design.raw.keywords.get(own.name) for own in (WEIGHTS, FREQ_WEIGHTS)]
    columns = [(own.name, own.values, "a weight") for own in weights if own is not None]
    terms = [term for term, names in design.w_terms.items() for _ in names]
    rows = () if design.w is None else design.w
    columns += [(term, row, "W") for term, row in zip(terms, rows, strict=True)]
    for name, values, role in columns:
        if (differs := np.abs(values - values[one][owners]) > 1e-9 * np.ptp(values)).any():
            people = panel.take(differs).categories()[1]
            also = ", or interact it with an attribute before the bar" if role == "W" else ""
            raise DataError(
                f"{name!r} varies within {count(len(people), 'person')} of {panel.name!r} "
                f"({listing(people)}). A person has one set of tastes, so {role} needs one value a "
                f"person: use its mean or its first value{also}."
            )


def check_spreads(tastes: Tastes, design: Design, free: np.ndarray) -> None:
    """Refuse those of the `free` parameters that no data of this shape can identify."""
    owners, names = design.columns.get(PANEL.name), parameter_names(tastes)
    people = len(design) if owners is None else int(owners.max()) + 1
    if people <= free.sum() and FREQ_WEIGHTS.name not in design.columns:
        raise IdentificationError(
            f"The data hold {count(people, 'person')}, too few to identify {free.sum()} means and "
            "spreads of their tastes. Check that panel= names the person who chooses."
        )
    constants = design.regressors.terms.get("Intercept", ())
    spreads = zip(range(len(tastes.names), len(names)), tastes.random, strict=False)
    loose = [names[d] for d, k in spreads if free[d] and tastes.names[k] in constants]
    if people == len(design) and len(design.alternatives) == 2 and loose:
        raise IdentificationError(
            f"{loose[0]}: with two alternatives and one choice a person, the data cannot identify "
            "the spread of a constant, which only adds to the logit's own noise. If people choose "
            "repeatedly, give panel=."
        )


def price_cautions(tastes: Tastes, fit: Fit) -> list[Finding]:
    """Return what must be said of the price of a model in WTP space."""
    if (k := tastes.price) is None:
        return []
    name, value, error = tastes.names[k], fit.coefficients.value[k], fit.coefficients.error[k]
    if fit.constraints.varying[k] and not fit.coefficients.sound.all():
        constant = [name, "sd"] if tastes.random else [name]
        text = (
            f"In WTP space, intervals are lost where some people hardly mind {name!r}, as their "
            f"willingness to pay is then boundless. Refit with constant={constant}, or leave out "
            "wtp_space= and ask for wtp(), the ratio of the two averages."
        )
    elif tastes.sign(k) < 0:
        return []
    elif not tastes.sign(k) and value.abs() <= _LEAST_Z * error:
        text = (
            f"The coefficient of {name!r} may be zero: it is {value:.3g}, with a standard error of "
            f"{error:.3g}. No finite interval for a willingness to pay is then valid."
        )
    elif tastes.sign(k) or value > 0:
        text = (
            f"The coefficient of {name!r} is positive, so paying more counts as a gain, and each "
            "willingness to pay has its sign reversed. Check that it is a price, and exogenous."
        )
    else:
        return []
    return [Finding("price", text)]


def tail_cautions(tastes: Tastes, fit: Fit) -> list[Finding]:
    """Return a finding for each lognormal taste whose mean the data leave open."""
    found, spreads = fit.coefficients, fit.coefficients[tastes.spreads]
    return [
        Finding(
            "tails",
            f"sigma[{tastes.labels[k]}] is {sigma:.3g}, so the mean of that taste, and any mean "
            "that divides by it, rest on a tail that the data hardly show. Their intervals are "
            f"unreliable. Report its median size, exp(mu) = {found.value[k].exp():.3g}.",
        )
        for k, sigma, error in zip(tastes.random, spreads.value, spreads.error, strict=True)
        if tastes.sign(k) and sigma * error > Simulation.vague_mean
    ]


def _positions(name: object, design: Design, keyword: str) -> list[int]:
    """Return the positions of a coefficient, or of all those of a term."""
    side = design.regressors
    known = side.terms | {own: (own,) for own in side.names}
    for label, members in known.items():
        if "".join(label.split()) == "".join(str(name).split()):
            return [side.names.index(own) for own in members]
    hint = suggestion(str(name), known) or f" The coefficients are {listing(side.names, 12)}."
    raise SpecificationError(f"{keyword} names {name!r}, which is no coefficient.{hint}")
