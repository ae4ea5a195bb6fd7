"""Read ``Y ~ T | W``: split it, and settle whether each name is a column or the caller's."""

from __future__ import annotations

import ast
import builtins
import copy
import io
import re
import tokenize
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.desc import Evaluator
from patsy.infix_parser import ParseNode
from patsy.parse_formula import parse_formula

from smdml.design.columns import Label
from smdml.design.factors import BUILTINS, Factor
from smdml.design.terms import Terms
from smdml.design.wording import suggestion
from smdml.exceptions import DataError, SpecificationError

_RESERVED = ("C", "I", "Q", "by_alt")


@lru_cache(maxsize=128)
def split(formula: str) -> tuple[str, str, str | None]:
    """Return Y, T and W (None without a bar). ``I(a | b)`` and ``Q("a|b")`` stay whole."""
    if not isinstance(formula, str):
        raise SpecificationError(f"The formula must be a string, not {type(formula).__name__}.")
    text = " ".join(line.strip() for line in formula.splitlines()).strip()
    depth, cuts = 0, []
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.OP:
                depth += (token.string in "([{") - (token.string in ")]}")
                if depth == 0 and token.string in ("~", "|"):
                    cuts.append(token.start[1])
    except (tokenize.TokenError, SyntaxError) as error:
        cause = error.args[0]
        if text.count("[") != text.count("]"):
            cause = "a bracket is not closed. Instruments are written 'y ~ x + [d ~ z]'"
        raise SpecificationError(f"The formula {text!r} cannot be read: {cause}.") from None
    parts = [text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True)]
    _refuse_foreign_instruments("".join(text[cut] for cut in cuts), parts)
    if [text[cut] for cut in cuts] not in (["~"], ["~", "|"]) or not all(parts):
        raise SpecificationError(
            f"The formula {text!r} must read 'Y ~ T' or 'Y ~ T | W', with one '~', at most one "
            "'|', and no part empty. For a logical or, write I(a | b)."
        )
    return parts[0], parts[1], parts[2] if len(parts) == 3 else None


def _refuse_foreign_instruments(marks: str, parts: list[str]) -> None:
    """Show our syntax for fixest's, ``y ~ x | fe | d ~ z``, for lfe's and for Stata's."""
    stata = re.fullmatch(r"(.*?)\+?\s*(?<![\w.])\(([^()=]+)=([^()=]+)\)", parts[min(1, len(marks))])
    if marks[:2] == "~|" and (last := re.fullmatch(r"[(\[]([^~]+)~([^~]+)[)\]]", parts[-1])):
        marks, parts = marks + "~", [*parts[:-1], *map(str.strip, last.groups())]
    elif stata:
        marks, parts = "~|~", [parts[0], *map(str.strip, stata.groups())]
    if marks not in ("~|~", "~||~"):
        return
    outcome, exogenous, *effects, endogenous, instruments = parts
    before = "" if exogenous in ("", "1") else f"{exogenous} + "
    factors = [name.strip() for part in effects if part != "0" for name in part.split("+")]
    raise SpecificationError(
        "Instruments go in brackets among the regressors, not as in fixest or Stata: write "
        f"'{outcome} ~ {before}[{endogenous} ~ {instruments}]'"
        + (f", with absorb={factors} for the fixed effects." if factors else ".")
    )


@dataclass(frozen=True)
class Scope:
    """The names that a formula may use.

    Attributes
    ----------
    columns : sequence
        The data's columns, which come before the caller's names.
    env : EvalEnvironment or None
    length : int or None
        The data's length. A vector of the caller's that is as long counts as one more column.
    is_attribute : callable
        Says whether a name is spread over several columns of wide data.
    by_alt : bool
        Whether ``by_alt`` has a meaning here.
    borrowed : dict
        The caller's vectors met so far.
    """

    columns: Sequence[Label]
    env: patsy.EvalEnvironment | None = None
    length: int | None = None
    is_attribute: Callable[[str], bool] = lambda name: False
    by_alt: bool = False
    borrowed: dict[str, Any] = field(default_factory=dict)

    def terms(self, side: str, intercept: bool = True) -> Terms:
        """Return the terms of a right-hand side, not yet fitted."""
        products = _parse(side)
        codes = list(dict.fromkeys(code for product in products for code in product))
        numbered = tuple(tuple(map(codes.index, product)) for product in products)
        terms = Terms(tuple(map(self._factor, codes)), numbered)
        return terms if intercept else terms.without_intercept()

    def characteristics(self, side: str | None) -> Terms | None:
        """Return the terms after the bar, if there is one."""
        return None if side is None else self.terms(side, intercept=False)

    def response(self, side: str, number: int | None) -> tuple[Factor, ...]:
        """Return the left side's factors, of which there must be ``number``, if given."""
        products = [product for product in _parse(side) if product]
        if {len(product) for product in products} != {1} or number not in (None, len(products)):
            forms = {
                1: "one variable; wrap arithmetic in I()",
                2: "'lower + upper'",
                None: "'a + b'",
            }
            raise SpecificationError(f"The left side, {side!r}, must be {forms[number]}.")
        return tuple(self._factor(code) for (code,) in products)

    def _factor(self, code: str) -> Factor:
        if code in self.columns and code.isidentifier():
            return Factor.of_column(code)
        tree = _syntax(code)
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        variables, taken = [], dict[str, Any]()
        for node in ast.walk(tree):
            if _calls(node, "Q"):
                variables.append(self._quoted(node))
            elif isinstance(node, ast.Name):
                called = any(call.func is node for call in calls)
                if not called and self._is_variable(node.id):
                    variables.append(node.id)
                else:
                    taken |= self._take(node.id, called)
        if not variables:
            raise DataError(f"{code!r} uses no column of the data.{suggestion(code, self.columns)}")
        by_alt = self._is_by_alt(code, tree, calls)
        inner = calls[0].args[0] if by_alt else tree
        if isinstance(inner, ast.Name) or _calls(inner, "Q"):
            return replace(Factor.of_column(variables[0]), name=code, by_alt=by_alt)
        modules = {k: v.__name__ for k, v in taken.items() if isinstance(v, ModuleType)}
        objects = {
            k: v if callable(v) else copy.deepcopy(v) for k, v in taken.items() if k not in modules
        }
        return Factor(code, tuple(dict.fromkeys(variables)), code, modules, objects, by_alt)

    def _is_by_alt(self, code: str, tree: ast.expr, calls: list[ast.Call]) -> bool:
        uses = [call for call in calls if _calls(call, "by_alt")]
        if uses and not self.by_alt:
            raise SpecificationError(f"{code}: by_alt is for the regressors of a choice model.")
        if uses and (
            uses != [tree] or len(uses[0].args) != 1 or isinstance(uses[0].args[0], ast.BinOp)
        ):
            raise SpecificationError(
                f"{code}: by_alt goes around one whole factor, as in by_alt(a) + by_alt(np.log(b))."
            )
        return bool(uses)

    def _quoted(self, call: Any) -> str:
        name = self._outside(call.args[0].id) if isinstance(call.args[0], ast.Name) else None
        name = getattr(call.args[0], "value", name)
        if not isinstance(name, str) or not self._is_variable(name):
            raise self._unknown(str(name))
        return name

    def _outside(self, name: str) -> Any:
        return None if self.env is None else self.env.namespace.get(name)

    def _is_variable(self, name: str) -> bool:
        if name in self.columns or self.is_attribute(name):
            return True
        value = self._outside(name)
        vectors = (np.ndarray, pd.Series, pd.DataFrame, pd.Categorical, list)
        if not isinstance(value, vectors) or np.shape(value)[:1] != (self.length,):
            return False
        self.borrowed[name] = value
        return True

    def _take(self, name: str, called: bool) -> dict[str, Any]:
        """Return the caller's value of a name; nothing if it is built in."""
        if called and name in _RESERVED:
            return {}
        if self.env is not None and name in self.env.namespace:
            value = self._outside(name)
            if value is getattr(patsy.builtins, name, self):
                return {}
            if callable(value) or not called:
                return {name: value}
        if name in BUILTINS or hasattr(builtins, name):
            return {}
        raise self._unknown(name)

    def _unknown(self, name: str) -> DataError:
        return DataError(
            f"The formula uses {name!r}, which is neither a column of the data nor defined."
            + suggestion(name, self.columns)
        )


@lru_cache(maxsize=128)
def _parse(side: str) -> tuple[tuple[str, ...], ...]:
    """Return each term's factors, as code."""
    try:
        description = _evaluate(parse_formula(" ".join(side.splitlines()).strip()))
    except (patsy.PatsyError, tokenize.TokenError) as error:
        raise SpecificationError(f"{side!r} cannot be read: {error}") from None
    if description.lhs_termlist:
        raise SpecificationError(f"{side!r} must be a right-hand side only, with no outcome.")
    return tuple(tuple(f.code for f in term.factors) for term in description.rhs_termlist)


def _evaluate(tree: ParseNode) -> patsy.ModelDesc:
    """Expand a formula from its leaves up: patsy recurses once a term, and overflows the stack."""
    evaluator, nodes = Evaluator(), [tree]
    evaluator.add_op("expanded", 0, lambda _, node: node.token)
    for node in nodes:
        nodes.extend(node.args)
    for node in reversed(nodes):
        if node.type == "**" and node.args[0].type == "PYTHON_EXPR":
            evaluator.eval(node)  # patsy refuses a power that is no whole number.
            base, power = (part.token.extra for part in node.args)
            raise SpecificationError(
                f"In a formula, {base} ** {power} is only {base}: write I({base} ** {power})."
            )
        if node.type in ("+", "-") and len(node.args) == 2:
            node.type, node.token, node.args = "expanded", evaluator.eval(node), []
    return evaluator.eval(tree, require_evalexpr=False)


def _syntax(code: str) -> ast.expr:
    try:
        tree = ast.parse(code, mode="eval").body
    except SyntaxError:
        if code.startswith("[") and "~" in code:
            raise SpecificationError(
                f"{code!r} is out of place: instruments go among the regressors, before any bar."
            ) from None
        raise SpecificationError(
            f"{code!r} cannot be read. Join terms with '+', and write Q(\"...\") around a column "
            "whose name is not a Python name."
        ) from None
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise SpecificationError(f"In {code!r}, ^ is not a power: write I(x ** 2).")
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
        raise SpecificationError(f"The bar in {code!r} is out of place; for an or, use I(a | b).")
    return tree


def _calls(node: ast.AST, function: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == function
