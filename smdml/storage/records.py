"""The tags and keys of the saved format.

No file names a class of ours, so code may move freely. To change a tag, a key or its meaning,
raise `archive.VERSION`, and translate older documents in `migrations`.
"""

from __future__ import annotations

from smdml.design.columns import Column
from smdml.design.design import Design, Recipe, Regressors
from smdml.design.factors import Factor
from smdml.design.layouts import Long, Packed, Wide
from smdml.design.sample import Dropped, Sample
from smdml.design.source import Source
from smdml.design.terms import Block, Terms
from smdml.families.binary import BinaryLogit, BinaryProbit
from smdml.families.choice import LogitChoice, NestedChoice
from smdml.families.count import InflatedPoissonCount, NegativeBinomialCount, PoissonCount
from smdml.families.custom import UserLikelihood
from smdml.families.extreme import GumbelMaximum, WeibullTime
from smdml.families.normal import CensoredNormal, IntervalNormal, Normal
from smdml.families.ordered import OrderedLogistic, OrderedNormal
from smdml.families.positive import BetaShare, GammaAmount
from smdml.inference.classical import ClassicalFit
from smdml.inference.coordinates import Coordinates
from smdml.inference.crossfitting import CrossFitting
from smdml.inference.debiased import DebiasedFit
from smdml.inference.estimate import Estimate
from smdml.inference.inverse import InverseNetworks
from smdml.inference.partition import Partition
from smdml.inference.sampling import Sampling
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.newton import Optimum
from smdml.models.binary import Logit, Probit
from smdml.models.choice import ConditionalLogit
from smdml.models.count import NegativeBinomial, Poisson, ZeroInflatedPoisson
from smdml.models.custom import CustomModel
from smdml.models.linear import OLS, IntervalRegression, Tobit
from smdml.models.multinomial import MNLogit, RidgeFit
from smdml.models.nested import NestedLogit
from smdml.models.nested_search import SequentialFit
from smdml.models.ordered import OrderedLogit, OrderedProbit
from smdml.models.restrictions import Parameters
from smdml.models.skewed import Beta, Gamma, Gumbel, Weibull
from smdml.network.folds import Folds
from smdml.network.scaling import Scaling
from smdml.network.settings import Network
from smdml.network.stack import Layers, Modules

#: Classes that are saved as their tag.
KINDS: dict[str, type] = {
    "betareg": Beta,
    "clogit": ConditionalLogit,
    "custom": CustomModel,
    "gamma": Gamma,
    "gumbel": Gumbel,
    "intreg": IntervalRegression,
    "logit": Logit,
    "mnlogit": MNLogit,
    "negativebinomial": NegativeBinomial,
    "nlogit": NestedLogit,
    "ologit": OrderedLogit,
    "ols": OLS,
    "oprobit": OrderedProbit,
    "poisson": Poisson,
    "probit": Probit,
    "tobit": Tobit,
    "weibull": Weibull,
    "zipoisson": ZeroInflatedPoisson,
    "classical fit": ClassicalFit,
    "debiased fit": DebiasedFit,
    "ridge fit": RidgeFit,
    "sequential fit": SequentialFit,
}

_LAYOUT = "alternatives base constants shared"
_FACTOR = "name variables code modules objects by_alt fitted transforms constants levels width"

#: Dataclasses that are saved as their tag and these keys.
RECORDS: dict[str, tuple[type, str]] = {
    # The design
    "block": (Block, "term names factors contrasts"),
    "column": (Column, "name values kind levels missing"),
    "design": (Design, "regressors extra w outcomes columns recipe sample dropped"),
    "dropped": (Dropped, "total by_variable zero_weight"),
    "factor": (Factor, f"{_FACTOR} rowwise"),
    "long": (Long, f"{_LAYOUT} case alt avail"),
    "packed": (Packed, f"{_LAYOUT} attributes"),
    "recipe": (Recipe, "formula outcomes t w extra keywords missing layout named interval"),
    "regressors": (Regressors, "values positions names terms"),
    "sample": (Sample, "source t w y keywords available gaps"),
    "source": (Source, "frame given rows labelled owner cases given_cases"),
    "terms": (Terms, "factors products implied_intercept from_array blocks omitted"),
    "wide": (Wide, f"{_LAYOUT} varying avail"),
    # The families
    "beta": (BetaShare, ""),
    "binary logit": (BinaryLogit, ""),
    "binary probit": (BinaryProbit, ""),
    "censored normal": (CensoredNormal, ""),
    "custom": (UserLikelihood, "function outcome_names regressor_names param_names"),
    "gamma": (GammaAmount, ""),
    "gumbel": (GumbelMaximum, ""),
    "inflated poisson": (InflatedPoissonCount, "largest"),
    "interval normal": (IntervalNormal, ""),
    "logit choice": (LogitChoice, ""),
    "negative binomial": (NegativeBinomialCount, "largest"),
    "nested choice": (NestedChoice, "nests"),
    "normal": (Normal, "sigma"),
    "ordered logistic": (OrderedLogistic, "levels"),
    "ordered normal": (OrderedNormal, "levels"),
    "poisson": (PoissonCount, "largest"),
    "weibull": (WeibullTime, "time"),
    # Every fit
    "constraints": (Constraints, "low high constant ordered"),
    "estimate": (Estimate, "value plugin root"),
    "optimum": (Optimum, "theta llf hessian converged iterations at_bound diverging"),
    "parameters": (Parameters, "names terms groups"),
    "sampling": (Sampling, "weights counts clusters"),
    # A fit with W
    "coordinates": (Coordinates, "origin axes varying softness constraints"),
    "cross-fitting": (CrossFitting, "seed n_folds n_rep network device n_jobs"),
    "folds": (Folds, "codes count"),
    "inverse networks": (InverseNetworks, "stack entries"),
    "layers": (Layers, "weights"),
    "modules": (Modules, "weights module initial"),
    "network": (Network, "hidden learning_rate weight_decay module"),
    "partition": (Partition, "folds rows shares weights seed"),
    "scaling": (Scaling, "centre scale skewed knots jumping thresholds"),
    "theta networks": (ThetaNetworks, "coordinates stack constants"),
}

#: What a model may have learnt from its design; each has some of these.
MODEL_KEYS = "keywords parameters constraints family ancillary censored levels base nests lambdas"
#: A fit's and a split's own fields. The likelihood and the inputs follow from the design.
FIT_KEYS = "constraints sampling optimum coefficients llf penalty settings scaling"
SPLIT_KEYS = "partition networks inverse features penalty hindsight"
