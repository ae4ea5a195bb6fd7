"""Models from formulas, in `smdml.formula.api`."""
