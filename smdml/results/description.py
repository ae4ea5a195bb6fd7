"""What a summary says about the sample and the method."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from smdml.inference.debiased import DebiasedFit

if TYPE_CHECKING:
    from smdml.results.fitted import Results


def sample_facts(results: Results) -> list[tuple[str, str]]:
    """Return the facts that head every table of a fit."""
    design = results.model.design
    facts = [
        ("Dep. Variable", results.model.endog_names),
        ("Method", results._method),
        ("No. Cases" if design.alternatives else "No. Observations", f"{results.nobs:.12g}"),
        ("Covariance Type", results.cov_type),
    ]
    if results.n_groups:
        facts.append(("No. Clusters", str(results.n_groups)))
    for key, label in (("weights", "Sampling weights"), ("freq_weights", "Frequency weights")):
        if key in design.recipe.keywords:
            name = design.recipe.keywords[key]
            facts.append((label, name if isinstance(name, str) else "yes"))
    return facts


def fit_facts(results: Results) -> list[tuple[str, str]]:
    """Return the facts about how well, and how, the model was fitted."""
    fit = results.fit
    if isinstance(fit, DebiasedFit):
        repeats = f" x {fit.settings.n_rep}" if fit.settings.n_rep != 1 else ""
        return [
            ("Log-Lik. out of fold", f"{results.llf:.3f}"),
            ("Log-Lik. classical", f"{fit.optimum.llf:.3f}"),
            ("Folds", f"{fit.settings.n_folds}{repeats}"),
            ("Seed", str(fit.settings.seed)),
        ]
    numbers = [
        ("Log-Likelihood", results.llf, ".3f"),
        ("LL-Null", results.llnull, ".3f"),
        ("Pseudo R-squ.", np.nan if hasattr(results, "rsquared") else results.prsquared, ".4f"),
        ("AIC", results.aic, ".3f"),
    ]
    facts = [(label, format(x, style)) for label, x, style in numbers if np.isfinite(x)]
    return [("Converged", str(results.converged)), *facts]


def parameter_notes(results: Results) -> list[str]:
    """Return what the rows of a fit's own table are."""
    limits, names, notes = results.fit.constraints, results.params.index, []
    if results.has_w:
        w = ", ".join(terms := results.model.design.w_terms)
        notes.append(
            "Coefficients are debiased averages E[theta(W)], where W is "
            f"{w if len(terms) <= 12 else f'{len(terms)} characteristics'}."
        )
        if (constant := limits.constant & ~limits.fixed).any():
            notes.append(f"Constant in W: {', '.join(names[constant])}.")
    if limits.fixed.any():
        notes.append(f"Held fixed: {', '.join(names[limits.fixed])}.")
    return notes


def closing_notes(results: Results, joint: bool) -> list[str]:
    """Return the notes that end every table of a fit."""
    dropped, notes = results.model.design.dropped, []
    unit = "Cases" if results.model.design.alternatives else "Rows"
    if joint:
        notes.append("The intervals hold all at once (sup-t); the tests are one by one.")
    if dropped.total:
        causes = ", ".join(f"{name}: {count}" for name, count in dropped.by_variable.items())
        notes.append(f"{unit} dropped for missing values: {dropped.total} ({causes}).")
    if dropped.zero_weight:
        notes.append(f"{unit} dropped for a weight of zero: {dropped.zero_weight}.")
    return notes + [f"Warning: {note}" for note in results.notes]
