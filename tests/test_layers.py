"""Imports run one way, counting those inside functions and those for type checking."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "smdml"
FILES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))

# Each layer may import those listed, and whatever they may import.
BASE = ["exceptions", "numerics"]
RESTS_ON = {
    "exceptions": [],
    "numerics": [],
    "design": BASE,
    "families": BASE,
    "likelihood": ["families"],
    "network": BASE,
    "inference": ["likelihood", "network"],
    "targets": ["likelihood"],
    "results": ["design", "inference", "targets"],
    "models": ["results"],
    "storage": ["models"],
    "api": ["storage"],
    "formula": ["api"],
    "__init__": ["api"],
    "simulate": [],
}
ON_TENSORS = {"numerics", "families", "likelihood", "network", "inference", "targets"}


def allowed(layer):
    return {layer}.union(*map(allowed, RESTS_ON[layer]))


def layer_of(file):
    return Path(file).parts[0].removesuffix(".py")


def imports(source, file):
    """Yield the dotted path of everything that a file imports, as a list."""
    package = ".".join(["smdml", *Path(file).parent.parts])
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def forbidden(source, file):
    layer = layer_of(file)

    def is_forbidden(top, part="__init__", *_):
        if top == "smdml":
            return part not in allowed(layer)
        if layer in ON_TENSORS:
            return top in {"pandas", "patsy", "statsmodels"}
        return top == "statsmodels" and part in {"api", "formula"}  # both are slow to import

    return [".".join(path) for path in imports(source, file) if is_forbidden(*path)]


@pytest.mark.parametrize("file", FILES)
def test_imports_run_one_way(file):
    assert layer_of(file) in RESTS_ON
    assert forbidden((PACKAGE / file).read_text(encoding="utf-8"), file) == []


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ("from smdml.results.fitted import Results", "inference/folds.py"),
        ("def f():\n    from .. import models", "results/plots.py"),
        ("import smdml", "simulate/laws.py"),
        ("import pandas as pd", "targets/effects.py"),
        ("from statsmodels import api", "models/base.py"),
    ],
)
def test_a_wrong_import_is_found(source, file):
    assert len(forbidden(source, file)) == 1
