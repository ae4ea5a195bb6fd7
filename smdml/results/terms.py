"""Tests of whole terms, and of a category's levels against one another."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import MultiCompResult, WaldTestResults, t_test_multi

from smdml.design.wording import pick
from smdml.exceptions import SpecificationError
from smdml.results.estimates import Estimates
from smdml.results.hypotheses import Hypothesis


def wald_test_terms(
    self: Estimates,
    skip_single: bool = False,
    extra_constraints: Sequence[tuple[str, Hypothesis]] = (),
    combine_terms: Sequence[str] = (),
    scalar: bool = True,
) -> WaldTestResults:
    """Test that each term's free parameters are all zero.

    `combine_terms` adds a test of all the terms whose names hold each string, and
    `extra_constraints` further pairs of a name and a hypothesis.
    """
    free, identity = self.bse.between(0, np.inf, "neither").to_numpy(), np.eye(len(self._names))
    shown = self.record.shown
    places = shown.cumsum() - 1
    terms = {
        term: [places[k] for k in own if shown[k] and free[places[k]]]
        for term, own in self.record.model.parameters.terms.items()
    }
    tested = [(term, own) for term, own in terms.items() if len(own) > skip_single]
    for part in combine_terms or ():
        together = [k for term, own in terms.items() if part in term for k in own]
        if not together:
            raise SpecificationError(f"{part!r} is in none of the terms {list(terms)}.")
        tested.append((part, together))
    hypotheses = [*((term, identity[own]) for term, own in tested), *(extra_constraints or ())]
    tests = [self.wald_test(hypothesis, scalar=scalar) for _, hypothesis in hypotheses]
    columns = {
        "statistic": [test.statistic for test in tests],
        "pvalue": [test.pvalue[()] for test in tests],
        "df_constraint": [test.df_num if self.use_t else test.df_denom for test in tests],
    }
    if self.use_t:
        columns["df_denom"] = [test.df_denom for test in tests]
    table = pd.DataFrame(columns, [name for name, _ in hypotheses])
    return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)


def t_test_pairwise(
    self: Estimates,
    term_name: str,
    method: str | list[str] = "hs",
    alpha: float = 0.05,
    factor_labels: Sequence[str] | None = None,
) -> MultiCompResult:
    """Compare each pair of a category's levels, with p-values corrected by `method`."""
    side = self.record.model.design.recipe.t
    categories = {
        block.term: block
        for block in side.blocks
        if len(block.factors) == 1
        and block.contrasts[0] is not None
        and set(block.names) <= set(self._names)
    }
    block = categories[pick([term_name], list(categories))[0]]
    labels = factor_labels or side.factors[block.factors[0]].levels or ()
    coding = (
        np.asarray(block.contrasts[0])
        @ np.eye(len(self._names))[[*map(self._names.index, block.names)]]
    )
    pairs = list(combinations(range(len(coding)), 2))
    matrix = np.array([coding[j] - coding[i] for i, j in pairs])
    names = [f"{labels[j]}-{labels[i]}" for i, j in pairs]
    frame = t_test_multi(self, matrix, method=method, alpha=alpha, contrast_names=names)
    return MultiCompResult(
        result_frame=frame,
        contrasts=matrix,
        term=term_name,
        contrast_labels=names,
        term_encoding_matrix=block.contrasts[0],
    )
