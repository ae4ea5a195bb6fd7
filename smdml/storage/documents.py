"""What is kept of a model, of its results and of a target, and how each is built again.

Nothing is estimated or checked a second time, so a later release shows the numbers that were saved.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.inference.split import Split
from smdml.models.base import Model
from smdml.results.fitted import Results
from smdml.results.target import Exponentiated, TargetResults
from smdml.storage.records import FIT_KEYS, MODEL_KEYS, SPLIT_KEYS

Document = dict[str, Any]


def describe(item: Any) -> Document:
    """Return the parts of a model, results or a target; each holds those of the one before."""
    if isinstance(item, Exponentiated):
        return describe(item._logs) | {"exponentiated": True}
    if isinstance(item, TargetResults):
        target = _fields(item, "quantities title notes groups") | {"estimate": item._estimate}
        return describe(item.source) | {"target": target}
    if isinstance(item, Results):
        known = {key: vars(item)[name] for key, name in item._kept.items() if name in vars(item)}
        results = _fields(item, "cov_type notes clusters") | {"statistics": known}
        return describe(item.model) | {"fit": _describe_fit(item.fit), "results": results}
    model = {"kind": type(item), "design": item.design, "response": item.endog.T}
    return {"model": model | {"attributes": _fields(item, MODEL_KEYS)}}


def rebuild(document: Document) -> Any:
    """Return what `describe` was given."""
    model = _model(**document["model"])
    if "results" not in document:
        return model
    saved = document["results"]
    fit = _fit(model, **document["fit"])
    results = model.results_class(
        model, fit, saved["cov_type"], saved["notes"], saved.get("clusters")
    )
    results.__dict__.update({results._kept[key]: x for key, x in saved["statistics"].items()})
    if "target" not in document:
        return results
    target = TargetResults(results, **document["target"])
    return Exponentiated(target) if "exponentiated" in document else target


def _fields(item: Any, keys: str) -> Document:
    return {key: vars(item)[key] for key in keys.split() if key in vars(item)}


def _describe_fit(fit: Fit) -> Document:
    document = {"kind": type(fit), "family": fit.likelihood.family} | _fields(fit, FIT_KEYS)
    if isinstance(fit, DebiasedFit):
        document["splits"] = [_fields(split, SPLIT_KEYS) for split in fit.splits]
    return document


def _model(kind: type[Model], design: Any, response: Any, attributes: Document) -> Model:
    model = kind.__new__(kind)
    model.__dict__.update(attributes)
    model._attach(design, response)
    return model


def _fit(model: Model, kind: type[Fit], family: Any, **fields: Any) -> Fit:
    likelihood = replace(model.likelihood, family=family)
    if "splits" in fields:
        x = fields["scaling"](torch.from_numpy(model.design.w))
        fields["splits"] = tuple(
            Split(own["partition"], *own.pop("partition").spread(likelihood, x), **own)
            for own in fields["splits"]
        )
    return kind(likelihood=likelihood, **fields)
