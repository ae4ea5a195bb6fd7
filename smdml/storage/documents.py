"""What is kept of a model, of its results and of a target, and how each is built again.

A document holds the answers: estimates, θ̂, influence values and the predictor. Nothing is
estimated or checked a second time, so a later release shows the numbers that were saved. The
correction's working state stands apart, under "working", and serves only new targets.
"""

from __future__ import annotations

from typing import Any

import torch

from smdml.inference.classical import ClassicalFit
from smdml.inference.crossfitting import CrossFit
from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.inference.nuisances import Units
from smdml.models.base import Model
from smdml.results.decisions import results_of
from smdml.results.fitted import Results
from smdml.results.instruments import FirstStageResults
from smdml.results.record import Record
from smdml.results.target import Exponentiated, TargetResults

Document = dict[str, Any]

_MODEL = "design keywords response family parameters constraints"
_FIT = "constraints sampling optimum coefficients llf"
_RECORD = "estimator cov_type findings clusters degrees_of_freedom absorbed"


def describe(item: object) -> Document:
    """Return the parts of a model, results or a target; each holds those of the one before."""
    if isinstance(item, Exponentiated):
        return describe(item._logs) | {"exponentiated": True}
    if isinstance(item, FirstStageResults):
        return describe(item.source) | {"first_stage": item.name}
    if isinstance(item, TargetResults):
        return describe(item.source) | {"target": item.found}
    if not isinstance(item, Results):
        return {"kind": type(item), "model": _fields(item, _MODEL)}
    fit, known = item.fit, vars(item)
    document = describe(item.model) | {
        "fit": _fields(fit, _FIT) | _fields(fit.likelihood, "family"),
        "record": _fields(item.record, _RECORD),
        "statistics": {key: known[name] for key, name in item._kept.items() if name in known},
    }
    if isinstance(fit, DebiasedFit):
        document["fit"] |= _fields(fit, "predictor values")
        document["working"] = fit.working and fit.working.splits
    elif isinstance(fit, ClassicalFit) and fit.maximised is not None:
        document["maximised"] = _fields(fit.maximised, "family")
    return document


def rebuild(document: Document) -> Model | Results | TargetResults:
    """Return what `describe` was given."""
    model = document["kind"].restored(**document["model"])
    if "fit" not in document:
        return model
    record = Record(model, fit_of(model, document), **document["record"])
    results = model.results_class(record, document["statistics"])
    if "first_stage" in document:
        return results.first_stage[document["first_stage"]]
    if "target" not in document:
        return results
    target = results_of(results, document["target"])
    return Exponentiated(target) if "exponentiated" in document else target


def fit_of(model: Model, document: Document) -> Fit:
    """Return the document's fit, on the likelihood of its `model`."""
    saved = dict(document["fit"])
    likelihood = model.likelihood.with_family(saved.pop("family"))
    if model.design.first_stage:  # The first stages' scales follow from the data.
        likelihood = likelihood.profiled(torch.from_numpy(saved["optimum"].theta))
    if "predictor" not in saved:
        other = document.get("maximised")
        return ClassicalFit(
            likelihood, **saved, maximised=other and likelihood.with_family(**other)
        )
    working = None
    if splits := document["working"]:
        x = saved["predictor"].scaling(torch.from_numpy(model.design.w))
        working = CrossFit(Units(likelihood.compact, x, saved["sampling"]), splits)
    return DebiasedFit(likelihood, **saved, working=working, anchored=True)


def _fields(item: object, keys: str) -> Document:
    return {key: getattr(item, key) for key in keys.split()}
