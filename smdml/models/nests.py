"""The keywords ``nests`` and ``equal_lambda``, read and checked."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from smdml.design.wording import listing, suggestion
from smdml.exceptions import IdentificationError, SpecificationError

#: Each nest's name, and the positions of its alternatives.
Nests = dict[str, tuple[int, ...]]


def read_nests(given: Any, alternatives: Sequence[Any]) -> Nests:
    """Return the nests, and one under its own name for each alternative that they leave out."""
    if not isinstance(given, Mapping) or not given:
        raise SpecificationError('The nested logit needs nests={"name": [alternatives], ...}.')
    known = {str(label): j for j, label in enumerate(alternatives)}
    known |= {label: j for j, label in enumerate(alternatives)}
    nests: Nests = {}
    home: dict[int, str] = {}
    for name, members in given.items():
        nests[str(name)] = tuple(_position(label, name, known) for label in _members(name, members))
        for j in nests[str(name)]:
            if j in home:
                where = (
                    "twice in nest" if home[j] == str(name) else f"in two nests, {home[j]!r} and"
                )
                raise SpecificationError(
                    f"The alternative {alternatives[j]!r} is {where} {name!r}."
                )
            home[j] = str(name)
    for j in sorted(set(range(len(alternatives))) - home.keys()):
        label = str(alternatives[j])
        nests[f"{label} alone" if label in nests else label] = (j,)
    return nests


def _members(name: Any, members: Any) -> list[Any]:
    listed = [members] if np.isscalar(members) or members is None else list(members)
    if isinstance(members, Mapping) or any(isinstance(x, Mapping | list | set) for x in listed):
        raise SpecificationError(
            f"Nest {name!r} holds other nests, but a nest lists alternatives: there are two levels."
        )
    if not listed:
        raise SpecificationError(f"Nest {name!r} is empty. List its alternatives, or leave it out.")
    return listed


def _position(label: Any, nest: Any, known: Mapping[Any, int]) -> int:
    position = known.get(label, known.get(str(label)))
    if position is None:
        labels = [own for own in known if isinstance(own, str)]
        hint = suggestion(str(label), labels) or f" They are {listing(labels, 20)}."
        raise SpecificationError(f"Nest {nest!r} lists {label!r}, which is no alternative.{hint}")
    return position


def lambda_names(nests: Nests, equal: Any) -> dict[str, str]:
    """Return the parameter's name for each nest of two or more alternatives."""
    names = {nest: f"lambda[{nest}]" for nest, members in nests.items() if len(members) > 1}
    if not names:
        raise SpecificationError("No nest has two alternatives, which makes this clogit. Use that.")
    if equal is None or isinstance(equal, bool | np.bool_):
        return dict.fromkeys(names, "lambda") if equal else names
    if isinstance(equal, str) or not np.iterable(equal):
        raise SpecificationError("equal_lambda must be True, False or lists of nests' names.")
    groups = list(equal)
    groups = [groups] if all(map(np.isscalar, groups)) else groups
    seen = set()
    for group in groups:
        members = [str(nest) for nest in ([group] if np.isscalar(group) else group)]
        for nest in members:
            if nest not in names or nest in seen:
                cause = "is no nest" if nest not in nests else "has one alternative, so no lambda"
                cause = "is named twice" if nest in seen else cause
                raise SpecificationError(f"equal_lambda names {nest!r}, which {cause}.")
            seen.add(nest)
            names[nest] = f"lambda[{'+'.join(members)}]"
    return names


def check_offered(
    nests: Nests, lambdas: Mapping[str, str], fixed: Collection[str], available: Any
) -> None:
    """Refuse a λ that the choice sets say nothing about."""
    offered = {nest: available[list(members)].sum(0) for nest, members in nests.items()}
    for name in dict.fromkeys(lambdas.values()):
        own = [nest for nest in lambdas if lambdas[nest] == name]
        if name not in fixed and not any((offered[nest] > 1).any() for nest in own):
            raise IdentificationError(
                f"{name} is not identified: no case has two alternatives of nest {listing(own)} "
                "available. Change the nests, or give it a value with fixed=."
            )
    if len(nests) == 1 and not fixed:
        raise IdentificationError(
            f"Nest {listing(nests)} holds every alternative, so its lambda only rescales the "
            "utilities and is not identified. Use two or more nests."
        )
