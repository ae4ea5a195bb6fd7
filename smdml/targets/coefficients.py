"""The coefficients of utility as targets, whether they are parameters, random, or in WTP space."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from smdml.design.wording import pick
from smdml.exceptions import IdentificationError, SpecificationError
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.mixed import MixedLikelihood
from smdml.likelihood.quantity import Target, parameters
from smdml.targets.context import Context
from smdml.targets.outcomes import outcome


def coefficient_name(context: Context, position: int) -> str:
    """Return what a coefficient is called: in any space, by its attribute."""
    tastes = context.fit.likelihood.tastes
    return (context.names if tastes is None else tastes.names)[position]


def coefficient(context: Context, name: str) -> int:
    """Return the position in θ of a coefficient, given its attribute's name or its parameter's."""
    if (tastes := context.fit.likelihood.tastes) is None:
        return context.position(name)
    if name in context.names[: len(tastes.names)]:
        return context.names.index(name)
    return tastes.names.index(pick([name], tastes.names)[0])


def mean_coefficients(context: Context, positions: list[int]) -> Target:
    """Return the mean of each of these coefficients, given W."""
    if (tastes := context.fit.likelihood.tastes) is None:
        return parameters(positions)
    return lambda theta, rows: tastes.mean_coefficients(theta.T).T[positions]


def mean_ratios(context: Context, positions: list[int], price: int) -> Target | None:
    """Return the mean of minus each coefficient over the `price`'s, given W.

    It is None where that takes a division by θ[price] itself, which may come near zero.
    """
    if (tastes := context.fit.likelihood.tastes) is None:
        return None
    if tastes.price == price and price not in positions:
        return lambda theta, rows: tastes.moments(theta.T)[0].T[positions]
    if not money_sign(context, price):
        return None
    return lambda theta, rows: -tastes.mean_product(theta.T, price, -1).T[positions]


def money_sign(context: Context, price: int) -> int:
    """Return the sign of a lognormal `price` coefficient, and 0 for one that is not random.

    Raise if nothing may be divided by it.
    """
    if (tastes := context.fit.likelihood.tastes) is None:
        return 0
    name = tastes.names[price]
    if tastes.price not in (None, price):
        raise SpecificationError(
            f"This model measures money by {tastes.names[tastes.price]!r}, which wtp_space= names, "
            f"and not by {name!r}."
        )
    if price in tastes.random and not tastes.sign(price):
        spread = tastes.spreads.start + tastes.random.index(price)
        if context.fit.coefficients.value[spread] > 0:
            other = f", or in WTP space, wtp_space={name!r}, for a mean willingness to pay"
            raise IdentificationError(
                f"This mean does not exist: it divides by the coefficient of {name!r}, which is "
                "normal, and so comes arbitrarily near to zero. Fit it as lognormal, "
                f"random={{{name!r}: '-lognormal'}}{other * (tastes.price is None)}."
            )
    return tastes.sign(price)


def surplus(context: Context, likelihood: Likelihood, price: int) -> Target:
    """Return the log-sum; under a lognormal `price` coefficient, in money, draw by draw."""
    if money_sign(context, price):
        likelihood = replace(cast(MixedLikelihood, likelihood), money=price)
    return outcome(likelihood, "logsum")
