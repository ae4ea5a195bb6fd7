"""The public names: models that take arrays, their results, and the errors."""

from smdml.exceptions import (
    ConvergenceWarning,
    DataError,
    IdentificationError,
    SeparationError,
    SmdmlError,
    SmdmlWarning,
    SpecificationError,
    StorageError,
)
from smdml.models.binary import Logit, Probit
from smdml.models.choice import ConditionalLogit
from smdml.models.corners import FractionalLogit, TwoPart
from smdml.models.count import NegativeBinomial, Poisson, ZeroInflatedPoisson
from smdml.models.custom import CustomModel
from smdml.models.linear import OLS, IntervalRegression, Tobit
from smdml.models.mixed import MixedLogit
from smdml.models.multinomial import MNLogit
from smdml.models.nested import NestedLogit
from smdml.models.ordered import OrderedLogit, OrderedProbit
from smdml.models.selection import Heckman
from smdml.models.skewed import Beta, Gamma, Gumbel, Weibull
from smdml.network.settings import Network
from smdml.results.export import escape
from smdml.results.fitted import Results
from smdml.results.summary import summary_col
from smdml.results.target import TargetResults
from smdml.storage import load

__all__ = [
    "Beta",
    "ConditionalLogit",
    "ConvergenceWarning",
    "CustomModel",
    "DataError",
    "FractionalLogit",
    "Gamma",
    "Gumbel",
    "Heckman",
    "IdentificationError",
    "IntervalRegression",
    "Logit",
    "MNLogit",
    "MixedLogit",
    "NegativeBinomial",
    "NestedLogit",
    "Network",
    "OLS",
    "OrderedLogit",
    "OrderedProbit",
    "Poisson",
    "Probit",
    "Results",
    "SeparationError",
    "SmdmlError",
    "SmdmlWarning",
    "SpecificationError",
    "StorageError",
    "TargetResults",
    "Tobit",
    "TwoPart",
    "Weibull",
    "ZeroInflatedPoisson",
    "escape",
    "load",
    "summary_col",
]
