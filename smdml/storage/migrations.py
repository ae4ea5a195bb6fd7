"""Read older formats, so that they give the numbers that they gave.

Formats 1 and 2 share one layout. They left θ̂ and the influence values to be computed again, and
relied on constants in the code, which are written out here.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from smdml.design import Design, Response
from smdml.design.design import Recipe
from smdml.design.raw import RawData
from smdml.estimators.base import Estimator
from smdml.estimators.classical import Ridge
from smdml.estimators.debiased import Debiased
from smdml.estimators.nested import TwoStep
from smdml.families.choice import NestedLevels
from smdml.families.extreme import WeibullTime
from smdml.findings import Finding
from smdml.inference.debiased import DebiasedFit, Predictor, UnitValues
from smdml.inference.fit import Fit
from smdml.inference.inverse import InverseNetworks
from smdml.inference.nuisances import Nuisances
from smdml.inference.statistic import Statistic
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.newton import Array
from smdml.likelihood.quantity import parameters
from smdml.models.base import Model
from smdml.network.scaling import Scaling, Step, normal_scores
from smdml.numerics import own_threads
from smdml.storage.documents import Document, fit_of
from smdml.storage.plain import State, decode
from smdml.targets.context import Quantities

_COUNTED = {
    2: ("Events", "Censored"),
    3: ("Left-censored", "Uncensored", "Right-censored"),
    4: ("Left-censored", "Uncensored", "Right-censored", "In an interval"),
}


def document_of(state: State, version: int) -> Document:
    """Return the document that `state`, of format `version`, holds, in the current format."""
    if version >= 3:
        return decode(state)
    old = decode(state, _RECORDS)
    document = {"kind": old["model"]["kind"], "model": _model(**old["model"])}
    if "fit" in old:
        document |= _results(old["fit"], old["results"], document)
    if target := old.get("target"):
        keys = "estimate", "quantities", "title", "notes", "groups"
        document["target"] = Quantities(*(target[key] for key in keys))
    return document | dict.fromkeys(old.keys() & {"exponentiated"}, True)


def _scaling(centre: Tensor, scale: Tensor, **old: Tensor) -> Scaling:
    scores = map(normal_scores, old["skewed"].tolist(), old["knots"].numpy())
    steps = map(Step, old["jumping"].tolist(), old["thresholds"].ravel().tolist())
    return Scaling(centre, scale, 3.0, (*scores, *steps))


_RECORDS: dict[str, Callable[..., object]] = {
    "cross-fitting": dict,
    "design": lambda sample, **fields: Design(raw=sample, **fields),
    "estimate": Statistic,
    "inverse networks": partial(InverseNetworks, scale=0.35, limit=4.0),
    "recipe": partial(Recipe, inputs={}),
    "sample": RawData,
    "scaling": _scaling,
    "theta networks": partial(ThetaNetworks, scale=0.35),
    "weibull": lambda time: WeibullTime(),
}


def _model(kind: type[Model], design: Design, response: Array, attributes: Document) -> Document:
    counts = attributes.get("censored", ())
    labelled = dict(zip(_COUNTED.get(len(counts), ()), counts, strict=True))
    levels = tuple(attributes.get("levels", design.alternatives))
    return {
        "design": replace(design, recipe=replace(design.recipe, inputs=kind.row_inputs())),
        "response": Response(response, levels, labelled, attributes.get("base", design.base)),
        "family": attributes.get("family") or kind.family,
    } | {key: attributes[key] for key in ("keywords", "parameters", "constraints")}


def _results(fit: Document, results: Document, model: Document) -> Document:
    keys = "family", "constraints", "sampling", "optimum", "coefficients", "llf"
    document = {"fit": {key: fit[key] for key in keys}, "statistics": results["statistics"]}
    estimator: Estimator = model["kind"].methods["newton"]()
    if fit["kind"] == "ridge fit":
        estimator = Ridge(penalty=fit["penalty"])
    elif fit["kind"] == "sequential fit":
        estimator = TwoStep()
        document["maximised"] = {"family": NestedLevels(fit["family"].nests, 1e6, 1.0)}
    elif fit["kind"] == "debiased fit":
        estimator = Debiased(**fit["settings"])
        splits = tuple(
            Nuisances(s["partition"], s["networks"], s["inverse"]) for s in fit["splits"]
        )
        predictor = Predictor(fit["scaling"], tuple(split.theta for split in splits))
        document["working"] = splits if len(model["model"]["design"]) else None
        document["fit"] |= {"predictor": predictor, "values": None}
        document["fit"]["values"] = _values(
            fit_of(model["kind"].restored(**model["model"]), document)
        )
    groups = fit["sampling"].n_clusters
    df = groups - 1 if groups and "splits" in fit else math.inf
    if estimator.small_sample and results["cov_type"] == "nonrobust":
        df = int(fit["sampling"].counts.sum() - (~fit["constraints"].fixed).sum())
    record = {
        "degrees_of_freedom": df,
        "estimator": estimator,
        "findings": tuple(map(_finding, results["notes"])),
    }
    return document | {
        "record": record | {key: results.get(key) for key in ("cov_type", "clusters")}
    }


@own_threads()
def _values(fit: Fit) -> UnitValues:
    """Return θ̂ from the saved networks, and the influence values from the saved covariance.

    Its root holds their sum in each row or cluster. Only how a cluster's sum is shared among its
    rows is left to the present correction.
    """
    assert isinstance(fit, DebiasedFit)
    sampling, root, working = fit.sampling, fit.coefficients.root, fit.working
    if working is None:
        empty = root.new_empty(len(root), 0)
        return UnitValues(empty, empty, empty, torch.empty(0, dtype=torch.long))
    influence = working.average(parameters()).influence
    present, unit = sampling.root(influence), sampling.root(torch.ones_like(influence[:1]))
    shift = (root[:, : present.shape[1]] - present) / unit
    influence = influence + (shift if sampling.clusters is None else shift[:, sampling.clusters])
    folds = working.splits[0].partition.row_folds()
    return UnitValues(working.theta(), influence, working.overlap(), folds)


def _finding(note: str) -> Finding:
    """Set apart the labels of rows that a note quotes, so that they go when the data do."""
    found = re.fullmatch(
        r"(.*), above all (the .*)(\. The interval is unreliable.*)", note, re.DOTALL
    )
    if found is None:
        return Finding("note", note)
    return Finding("influence", found[1] + found[3], f"Above all, they are {found[2]}.")
