"""Formula, frames or arrays -> one checked, picklable `Design`.

Build one with `from_formula`, `from_arrays`, `from_choice_formula` or `from_packed`; then run
`check_collinearity` and, with W, `check_against_w`, which need to know what is fixed or constant.

========================================  ====================================================
`lookup`, `projection`                    columns and formulas that are named after the fit
`new_design`, `new_w`, `counterfactual`   other data, on the fitted terms
`contrasts`, `attributes`                 what marginal effects and ``estimate(f)`` are made of
========================================  ====================================================
"""

from smdml.design.builders import from_arrays, from_choice_formula, from_formula, from_packed
from smdml.design.columns import Column
from smdml.design.contrasts import Contrast, contrasts
from smdml.design.counterfactuals import Counterfactual, counterfactual
from smdml.design.design import Design, Regressors
from smdml.design.identification import check_against_w, check_collinearity
from smdml.design.lookups import Lookup, attributes, lookup, projection
from smdml.design.new_data import NewData, new_design, new_w
from smdml.design.parameters import Parameters, Response
from smdml.design.raw import Dropped

__all__ = [
    "Column",
    "Contrast",
    "Counterfactual",
    "Design",
    "Dropped",
    "Lookup",
    "NewData",
    "Parameters",
    "Regressors",
    "Response",
    "attributes",
    "check_against_w",
    "check_collinearity",
    "contrasts",
    "counterfactual",
    "from_arrays",
    "from_choice_formula",
    "from_formula",
    "from_packed",
    "lookup",
    "new_design",
    "new_w",
    "projection",
]
