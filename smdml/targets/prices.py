"""The best single price, and what a price for each customer would add."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from smdml.design import Design
from smdml.design.columns import ColumnLike, Label
from smdml.design.interventions import Settings, Variable
from smdml.design.points import Point
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.findings import Finding
from smdml.inference.learner import Learner
from smdml.inference.one_way import OneWay
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Hinted, Table, Target
from smdml.targets import decisions
from smdml.targets.context import Context, Decision, Quantities
from smdml.targets.decisions import Kept, People, Reading
from smdml.targets.groups import Grouping, Groups
from smdml.targets.outcomes import difference
from smdml.tuning import Tuning

#: Demand must fall, and profit rise into a limit, by this z.
_LEAST_Z = 1.96
#: The step of a difference in price, as a share of the grid's spacing.
_STEP = 2.4e-3
_MOST_STEPS = 20
_ALL = slice(None)

#: The lowest and the highest price allowed. If the prices observed span less, the ends of the
#: nearest stretch as long as theirs stand between the two.
Range = tuple[float, ...]


def price_grid(within: Range) -> np.ndarray:
    """Return prices to try: evenly spaced among those observed, and ever wider apart beyond."""
    (low, *seen, high), size = within, Tuning().price_search[0]
    first, last = seen or (low, high)
    spacing = (last - first) / (size - 1)

    def beyond(reach: float) -> np.ndarray:
        count = min(max(math.ceil(reach / spacing) - 1, 0), size)
        return spacing * (reach / spacing) ** np.linspace(0, 1, count, endpoint=False)

    outer = first - beyond(first - low), last + beyond(high - last)
    return np.unique(np.concatenate([[low, high], np.linspace(first, last, size), *outer]))


@dataclass(frozen=True)
class PriceList(Decision):
    """Each row's price. `curve` (2, grid, groups) holds the uniform profits and their errors."""

    reading: Reading
    variable: Variable
    cost: Kept
    within: Range
    curve: Tensor
    learner: Learner | None = None

    def assign(self, context: Context, people: People) -> pd.Series:
        def decide(design: Design, theta: Tensor, cost: Tensor) -> Tensor:
            market = _Market(context, design, self.reading, self.variable, cost, self.within)
            return market.best(theta).where(market.offered, torch.nan)

        return people.decided(
            context, self.learner, self.reading, self.variable, self.within, self.cost, decide
        )


@dataclass(frozen=True)
class _Market:
    """The customers in `design`, what each would `cost`, and the range `within` which to price."""

    context: Context
    design: Design
    reading: Reading
    variable: Variable
    cost: Tensor
    within: Range

    @cached_property
    def grid(self) -> Tensor:
        return torch.from_numpy(price_grid(self.within))

    @property
    def limits(self) -> tuple[float, float]:
        return self.within[0], self.within[-1]

    def spacing(self, prices: Tensor) -> Tensor:
        """Return the wider of the grid's gaps on the two sides of each of its `prices`."""
        gaps, places = pad(self.grid.diff(), (1, 1)), torch.searchsorted(self.grid, prices)
        return gaps[places].maximum(gaps[places + 1])

    @property
    def offered(self) -> Tensor:
        return torch.from_numpy(self.variable.cases(self.design))

    @cached_property
    def _set(self) -> Callable[[Settings], Design]:
        return Point(self.design).at

    @cached_property
    def only_theta_matters(self) -> bool:
        """Whether customers with the same θ are alike: in cost, other regressors and rivals."""
        theta = self.context.fit.coefficients.plugin[:, None].expand(-1, len(self.cost))
        profits = torch.cat([self.profit(price)(theta, _ALL) for price in self.grid[1::6]])
        return bool((profits - profits[:, :1]).abs().max() <= 1e-9 * profits.abs().max())

    def demand(self, price: Tensor, fitted: bool = False) -> Target:
        """Return the demand at one `price`, or at one for each row."""
        design = self._set({self.variable: price.expand(len(self.cost)).numpy()})
        return self.reading.target(self.context, design, fitted)

    def profit(self, price: Tensor) -> Target:
        demand, margin = self.demand(price), price - self.cost
        return lambda theta, rows: margin[rows] * demand(theta, rows)

    def best(self, theta: Tensor) -> Tensor:
        """Return each row's most profitable price, (n,): the best of a grid, and then refined."""
        prices, most = torch.zeros_like(self.cost), torch.full_like(self.cost, -torch.inf)
        low, high = self.limits
        # Where a linear demand turns negative, a price below the cost would seem to pay.
        least = self.cost.clamp(low, high)

        def tried(price: Tensor) -> tuple[Tensor, Tensor]:
            price = price.clamp_max(high).maximum(least)
            profit = self.profit(price)(theta, _ALL)[0]
            return price.where(profit > most, prices), profit.fmax(most)

        for price in self.grid:
            prices, most = tried(price)
        step = self.spacing(prices)
        for _ in range(Tuning().price_search[1]):
            centre, step = prices, step / 2
            for sign in (-1, 1):
                prices, most = tried(centre + sign * step)
        return prices


def optimal_price(
    context: Context,
    price: str,
    cost: ColumnLike = 0,
    alt: Label = None,
    within: Sequence[float] | None = None,
    which: str | None = None,
    by: Groups = None,
    seed: int | None = None,
    **inputs: ColumnLike,
) -> Quantities:
    """Return the best single price, and the profit a customer from it and from a price for each.

    Profit is (price − cost) times demand. Each row's own price is learnt from other rows, and the
    interval is for the profit from those prices. Rivals' prices stay as they are.

    Parameters
    ----------
    price
        The variable's name. It changes in every term that it enters.
    cost
        Of one sale: a number, or a column.
    alt
        The seller's alternative, in a choice model.
    within
        The lowest and the highest price allowed; by default those observed.
    by
        Groups, as in `by`. Each gets its own single price.
    which, seed, **inputs
        As in `sorted_effects`.
    """
    variable = Variable.named(context.design, price)
    variable, alt = decisions.one_alternative(context.design, variable, alt)
    reading, design, text = Reading.of(context, which, alt, inputs)
    paid, limits = decisions.costs(design, variable, cost), _limits(context, variable, within)
    market, grouping = (
        _Market(context, design, reading, variable, paid, limits),
        Grouping.of(context, by),
    )
    _check(market)
    curve = grouping.average(Table([market.profit(own) for own in market.grid]))
    drawn = torch.stack([curve.value, curve.error]).view(2, len(market.grid), -1)
    start = market.grid[drawn[0].where(drawn[1].isfinite(), -torch.inf).argmax(0)]
    uniform, optimism = _uniform(market, grouping, start)
    size, notes = grouping.size, [f"Profit is ({variable.label(design)} - cost) times {text}."]
    if not context.has_w and market.only_theta_matters:
        prices, own, optimism = uniform.value[0].expand(len(design)), uniform[size:], 0 * optimism
        learner = None
        notes.append("In this model all customers are alike, so each gets the uniform price.")
    else:
        folds = decisions.one_way(context, market.demand(market.grid.median()), seed)
        (prices, own), learner = _personalised(market, grouping, folds), folds.learner
    found = Statistic.join([uniform, own])
    found = found.map(lambda value: torch.cat([value, value[-size:] - value[size:-size]]))
    found = replace(
        found, root=torch.cat([found.root, pad(optimism.diag(), (0, 0, 3 * size, 0))], 1)
    )
    names = ["uniform price", "uniform profit", "personalised profit", "gain"]
    remarks = [*notes, *_remarks(market, uniform.value[:size], prices)]
    values = prices.where(market.offered, torch.nan).numpy()
    decision = PriceList(values, reading, variable, decisions.kept(cost), limits, drawn, learner)
    return replace(grouping.table(found, names, "Optimal Prices", remarks), decision=decision)


def _limits(context: Context, variable: Variable, within: Sequence[float] | None) -> Range:
    """Return the range of prices, once the variable is known to be a price."""
    design, name = context.design, variable.name
    sides = design.recipe.t, *design.recipe.extra.values()
    factors = [own for side in sides for own in side.factors if name in own.variables]
    if design.raw.t[name].kind != "number" or any(own.levels is not None for own in factors):
        raise SpecificationError(
            f"{name!r} enters the model in steps or as a category, so profit has no slope in it. "
            "Enter it as a number, or compare its levels with margins(at=...)."
        )
    if context.has_w and name in design.raw.w:
        raise SpecificationError(f"{name!r} is also after the bar, where it cannot be changed.")
    seen = variable.observed(design)
    try:
        low, high = map(float, (seen.min(), seen.max()) if within is None else within)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf or isinstance(within, str):
        raise SpecificationError(
            f"{variable.label(design)!r} never varies, so give a range in within=."
            if within is None
            else f"within={within!r} must be two finite prices, the lower first."
        )
    if not 0 < (width := float(np.ptp(seen))) < high - low or within is None:
        return low, high
    first = max(min(float(seen.min()), high - width), low)
    return low, first, min(first + width, high), high


def _check(market: _Market) -> None:
    """Refuse a cost that no price covers, and demand that is not known to fall."""
    name, high = market.variable.label(market.design), market.limits[1]
    if (least := float(market.cost[market.offered].min())) >= high:
        raise DataError(
            f"The cost, {least:g}, is at or above every price: {name!r} goes up to {high:g}. No "
            "sale makes a profit. Check the units of cost=, or allow higher prices with within=."
        )
    decisions.refuse_absorbed(market.context, lambda x: market.demand(market.grid[0], x))
    cheap, dear = torch.from_numpy(np.quantile(market.variable.observed(market.design), [0.1, 0.9]))
    cheap, dear = (cheap, dear) if cheap < dear else market.grid[[0, -1]]
    change = market.context.fit.average(difference(market.demand(dear), market.demand(cheap)))
    value, error = float(change.value), float(change.variance.sqrt())
    if not value < -_LEAST_Z * error:
        raise IdentificationError(
            f"Demand does not {'clearly ' * (value < 0)}fall with {name!r}: from {cheap:.4g} to "
            f"{dear:.4g} it changes by {value:.3g}, with a standard error of {error:.3g}. So no "
            "price is best. Check that the outcome is a purchase, and that prices were not set "
            "on demand that the model omits."
        )


def _uniform(market: _Market, grouping: Grouping, start: Tensor) -> tuple[Statistic, Tensor]:
    """Solve each group's first-order condition by Newton's method, from the prices in `start`.

    Return the prices and then their profits, and the root mean square by which a profit is too
    high because the same noise chose its price. That is of second order, but so may the gain be.
    """
    (low, high), spacing = market.limits, market.spacing(start)
    h, size, prices = _STEP * spacing, grouping.size, start
    close = spacing / 4 if market.context.has_w else 1e-3 * h
    group = _ALL if grouping.basis is None else grouping.basis.argmax(0)

    def derivatives(value: Tensor) -> Tensor:
        below, here, above = value.view(3, size)
        return torch.cat([here, (above - below) / (2 * h), (above - 2 * here + below) / h**2])

    for _ in range(_MOST_STEPS):
        centre = prices.clamp(low + h, high - h)
        parts = [market.profit((centre + k * h).clamp(low, high)[group]) for k in (-1, 0, 1)]
        local = grouping.average(Table(parts)).map(derivatives)
        _, slope, curvature = local.value.view(3, size)
        step = torch.where(curvature < 0, -slope / curvature, slope.sign() * spacing)
        before, prices = prices, (centre + step.clamp(-spacing, spacing)).clamp(low, high)
        if (settled := (prices - before).abs() <= close).all():
            break
    # At a limit that clearly binds, the price has no sampling error.
    binds = ((prices == low) | (prices == high)) & (
        slope.abs() > _LEAST_Z * local.error[size:-size]
    )
    rate, moved = (-1 / curvature).where(~binds & (curvature < 0), 0), prices - centre

    def optimum(value: Tensor) -> Tensor:
        here, first, second = value.view(3, size)
        return torch.cat(
            [prices + rate * (first - slope), here + moved * (first + moved * second / 2)]
        )

    found = local.map(optimum)
    flat = ~settled | (~binds & (curvature >= 0))
    found = replace(found, lost=~found.sound | torch.cat([flat, ~settled]))
    return found, math.sqrt(3) * curvature.abs() * found.variance[:size]


def _personalised(market: _Market, grouping: Grouping, folds: OneWay) -> tuple[Tensor, Statistic]:
    """Return each row's price (n,) from the one-way folds, and the profit from those."""
    places, layers = folds.layers()
    tables = torch.stack([market.best(folds.theta[:, pieces]) for pieces in layers])
    profits = folds.on_pieces(Table([market.profit(own) for own in tables]))
    prices = tables[places, folds.rows]

    def profit(theta: Tensor, pieces: slice | Tensor) -> Tensor:
        return profits(theta, pieces).gather(0, places[None, pieces])

    # The correction must follow what was learnt, but through functions of W alone.
    if market.only_theta_matters:
        follows = _standardised(prices[None])
        follows = torch.cat([follows, follows.square().clamp_max(9) - 1])
    else:
        follows = _standardised(folds.theta[market.context.fit.constraints.varying.tolist()])
    hinted = Hinted(profit, follows=follows)
    return folds.of_rows(prices), decisions.judged(grouping, folds, hinted)


def _standardised(values: Tensor) -> Tensor:
    centred = values - values.mean(1, keepdim=True)
    least = 1e-6 * values.abs().mean(1, keepdim=True) + 1e-300
    return centred / centred.square().mean(1, keepdim=True).sqrt().maximum(least)


def _remarks(market: _Market, uniform: Tensor, prices: Tensor) -> Iterator[str | Finding]:
    (low, high), seen = market.limits, market.variable.observed(market.design)
    weights = market.context.fit.sampling.weights * market.offered
    shares = [float(weights @ (prices == limit).double() / weights.sum()) for limit in (low, high)]
    yield (
        f"Prices lie from {low:g} to {high:g}. Of the personalised ones, {shares[0]:.1%} are at "
        f"the lower limit and {shares[1]:.1%} at the upper."
    )
    if ((uniform == low) | (uniform == high)).any():
        yield Finding(
            "bound",
            f"The uniform price is at a limit of the range, {low:g} to {high:g}, so a better one "
            "may lie beyond it.",
        )
    charged = torch.cat([uniform, prices[market.offered]])
    if charged.min() < seen.min() or charged.max() > seen.max():
        yield Finding(
            "extrapolation",
            f"Some prices lie outside those observed, {seen.min():g} to {seen.max():g}, where "
            "demand rests on the model's form alone.",
        )
