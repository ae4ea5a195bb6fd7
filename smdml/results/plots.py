"""Figures in one plain style, sized for a journal's page and legible in grey."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from smdml.exceptions import SpecificationError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INK, _FILL, _GREY = "#1f3b5c", "#b9c9dc", "0.55"
_PANELS_A_ROW = 3
_MOST_POINTS = 3000


def interval_label(alpha: float, joint: bool, kind: str = "interval") -> str:
    """Return a name such as "95% simultaneous band"."""
    return f"{100 * (1 - alpha):g}% {'simultaneous' if joint else 'confidence'} {kind}"


def intervals(
    panels: Mapping[str, pd.DataFrame], label: str, reference: float | None, ax: Axes | None
) -> Axes:
    """Draw each summary frame in `panels` as points with whiskers, a row an estimate."""
    if ax is not None and len(panels) > 1:
        raise SpecificationError(
            f"One set of axes takes one quantity. Name it: plot({next(iter(panels))!r}, ax=ax)."
        )
    height = 1.0 + 0.28 * max(map(len, panels.values()))
    axes = [ax] if ax is not None else _new_axes(len(panels), height)
    for panel, (title, frame) in zip(axes, panels.items(), strict=True):
        value, low, high = frame.iloc[:, [0, 4, 5]].to_numpy().T
        rows = np.arange(len(frame))
        panel.errorbar(value, rows, xerr=[value - low, high - value], **_POINTS)
        panel.set_yticks(rows, [_literal(name) for name in frame.index])
        panel.set_ylim(len(frame) - 0.5, -0.5)
        panel.set_title(_literal(title), loc="left", fontsize="medium")
        panel.tick_params(axis="y", length=0)
        panel.locator_params(axis="x", nbins=4 if len(axes) > 1 else 7)
        # A line far from every interval would squeeze them into a corner.
        least, most = frame.iloc[:, 4].min(), frame.iloc[:, 5].max()
        if reference is not None and 2 * least - most < reference < 2 * most - least:
            panel.axvline(reference, color=_GREY, linewidth=0.8, linestyle="--", zorder=0)
    if len(axes) == 1:
        axes[0].set_xlabel(f"Estimate and {label}")
    else:
        axes[0].figure.supxlabel(f"Estimate and {label}", fontsize="medium")
    return axes[0]


def spread(
    theta: pd.Series, weights: np.ndarray, average: pd.Series, label: str, ax: Axes | None
) -> Axes:
    """Draw the histogram of θ(W), and its `average`, a row of a summary frame."""
    ax = ax or _new_axes(1, 3.4)[0]
    shares = 100 * weights / weights.sum()
    ax.hist(theta, bins=40, weights=shares, color=_FILL, edgecolor="white", linewidth=0.4)
    ax.axvspan(*average.iloc[4:], color=_INK, alpha=0.15, linewidth=0, label=label)
    ax.axvline(average.iloc[0], color=_INK, linewidth=1.4, label="Debiased average")
    ax.set(xlabel=_theta_label(theta), ylabel="Percent of observations")
    return _with_legend(ax)


def density(curve: pd.Series, means: pd.Series, weights: np.ndarray, ax: Axes | None) -> Axes:
    """Draw a taste's density `curve`, over the histogram of the people's posterior `means`."""
    ax, edges = ax or _new_axes(1, 3.4)[0], np.linspace(curve.index[0], curve.index[-1], 41)
    heights, label = weights / weights.sum() / (edges[1] - edges[0]), "People's posterior means"
    ax.hist(means, edges.tolist(), weights=heights, color=_FILL, edgecolor="white", label=label)
    ax.plot(curve.index, curve, color=_INK, linewidth=1.6, label="Population")
    ax.set(xlabel=_literal(means.name), ylabel="Density")
    return _with_legend(ax)


def course(
    theta: pd.Series, against: pd.Series, band: pd.DataFrame, label: str, ax: Axes | None
) -> Axes:
    """Draw the average of θ(W) along a number: `band` has its value and limits on a grid."""
    ax = ax or _new_axes(1, 3.4)[0]
    shown = np.flatnonzero(against.between(band.index[0], band.index[-1]))
    shown = shown[:: math.ceil(len(shown) / _MOST_POINTS)]
    x, y = against.iloc[shown], theta.iloc[shown]
    ax.scatter(x, y, 3, _GREY, alpha=0.35, linewidths=0, rasterized=True, label="Fitted values")
    value, low, high = band.to_numpy().T
    ax.plot(band.index, value, color=_INK, linewidth=1.6, label="Debiased average")
    ax.fill_between(band.index, low, high, color=_INK, alpha=0.18, linewidth=0, label=label)
    ax.set(xlabel=_literal(against.name), ylabel=_theta_label(theta))
    return _with_legend(ax)


def levels(theta: pd.Series, name: str, band: pd.DataFrame, label: str, ax: Axes | None) -> Axes:
    """Draw the average of θ(W) at each level of a characteristic."""
    ax = ax or _new_axes(1, 3.4)[0]
    value, low, high = band.to_numpy().T
    places = np.arange(len(band))
    legend = f"Debiased average and {label}"
    ax.errorbar(places, value, yerr=[value - low, high - value], label=legend, **_POINTS)
    ax.set_xticks(places, [_literal(level) for level in band.index])
    ax.set(xlim=(-0.5, len(band) - 0.5), xlabel=_literal(name), ylabel=_theta_label(theta))
    return _with_legend(ax)


def ranked(panels: Mapping[str, pd.DataFrame], label: str, effect: str, ax: Axes | None) -> Axes:
    """Draw the effect in each sorted group, for each summary frame in `panels`."""
    ax = ax or _new_axes(1, 3.4)[0]
    for k, (name, frame) in enumerate(panels.items()):
        value, low, high = frame.iloc[:, [0, 4, 5]].to_numpy().T
        places = 1 + np.arange(len(frame))
        shift, style = 0.4 * (k + 0.5) / len(panels) - 0.2, _POINTS | _style(k, len(panels))
        style["fmt"] = style.pop("marker")
        whiskers, legend = [value - low, high - value], _literal(name) or f"Estimate and {label}"
        ax.errorbar(places + shift, value, yerr=whiskers, label=legend, **style)
    ax.axhline(0, color=_GREY, linewidth=0.8, linestyle="--", zorder=0)
    ax.set(xticks=places, xlabel="Group, by rising predicted effect")
    ax.set(xlim=(0.5, len(places) + 0.5), ylabel=f"Effect of {_literal(effect)}")
    return _with_legend(ax)


def profits(
    bands: Mapping[str, pd.DataFrame], best: pd.DataFrame, price: str, label: str, ax: Axes | None
) -> Axes:
    """Draw profit against a uniform price, for each band of a value and its limits on a grid.

    `best` has a row for each: the best price, its profit, and that of personalised prices.
    """
    ax = ax or _new_axes(1, 3.4)[0]
    for k, (name, band) in enumerate(bands.items()):
        value, low, high = band.to_numpy().T
        style, (at, uniform, personalised) = _style(k, len(bands)), best.iloc[k]
        shade = {"color": style["color"], "alpha": 0.18, "linewidth": 0}
        legends = [_literal(name), None, None] if name else ["Uniform price", label, "Personalised"]
        ax.plot(band.index, value, color=style["color"], linewidth=1.6, label=legends[0])
        ax.fill_between(band.index, low, high, label=legends[1], **shade)
        ax.axhline(
            personalised, color=style["color"], linewidth=1, linestyle="--", label=legends[2]
        )
        ax.plot(at, uniform, markersize=5, **style)
    ax.set(xlabel=_literal(price), ylabel="Expected profit a customer")
    return _with_legend(ax)


def _style(k: int, count: int) -> dict[str, Any]:
    """Tell series k of so many from the others, in grey too."""
    return {"color": _INK if count == 1 else f"C{k}", "marker": "osD^v"[k % 5]}


_POINTS: dict[str, Any] = {"fmt": "o", "color": _INK, "markersize": 4.5, "linewidth": 1.2}


def _new_axes(count: int, height: float) -> list[Axes]:
    import matplotlib.pyplot as plt

    columns = min(count, _PANELS_A_ROW)
    rows = math.ceil(count / columns)
    size = (5.5 if count == 1 else 6.5, height * rows)
    _, grid = plt.subplots(
        rows, columns, figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    axes = list(grid.flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes[count:]:
        ax.remove()
    return axes[:count]


def _with_legend(ax: Axes) -> Axes:
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2}
    ax.legend(ncols=3, frameon=False, fontsize="small", markerscale=1.5, columnspacing=1, **place)
    return ax


def _theta_label(theta: pd.Series) -> str:
    return rf"$\theta(W)$: {_literal(theta.name)}"


def _literal(name: object) -> str:
    """Keep Matplotlib from reading a name with dollar signs as mathematics."""
    return str(name).replace("$", r"\$")
