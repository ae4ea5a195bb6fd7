"""The tags and keys of the saved format.

No file names a class of ours, so code may move freely. To change a tag, a key or its meaning,
raise `archive.VERSION`, and translate older documents in `migrations`.
"""

from __future__ import annotations

from smdml.design.columns import Column
from smdml.design.design import Design, FirstStage, Instruments, Recipe, Regressors
from smdml.design.factors import Factor
from smdml.design.inputs import RowInput
from smdml.design.interventions import Variable
from smdml.design.layouts import Long, Packed, Wide
from smdml.design.parameters import Parameters, Response
from smdml.design.raw import Dropped, RawData
from smdml.design.source import Source
from smdml.design.terms import TermColumns, Terms
from smdml.estimators.classical import LeastSquares, Newton, Ridge
from smdml.estimators.debiased import Debiased
from smdml.estimators.nested import TwoStep
from smdml.estimators.simulated import Simulated
from smdml.families.binary import BinaryLogit, BinaryProbit
from smdml.families.choice import LogitChoice, NestedChoice, NestedLevels
from smdml.families.corners import HurdleGamma, LogitShare
from smdml.families.count import InflatedPoissonCount, NegativeBinomialCount, PoissonCount
from smdml.families.custom import UserLikelihood
from smdml.families.extreme import GumbelMaximum, WeibullTime
from smdml.families.normal import CensoredNormal, IntervalNormal, Normal
from smdml.families.ordered import OrderedLogistic, OrderedNormal
from smdml.families.positive import BetaShare, GammaAmount
from smdml.families.selection import SelectedNormal
from smdml.families.tastes import MixedChoice, Tastes
from smdml.findings import Finding
from smdml.inference.coordinates import Coordinates
from smdml.inference.debiased import Predictor, UnitValues
from smdml.inference.inverse import InverseNetworks
from smdml.inference.learner import Learner
from smdml.inference.nuisances import Nuisances
from smdml.inference.partition import Partition
from smdml.inference.sampling import Sampling
from smdml.inference.statistic import Statistic
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.newton import Optimum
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
from smdml.network.folds import Folds
from smdml.network.scaling import Curve, Levels, Scaling, Step, Wave
from smdml.network.settings import Network
from smdml.network.shapes import Shapes, Sums
from smdml.network.stack import Layers, Modules
from smdml.targets.context import Quantities
from smdml.targets.decisions import Reading
from smdml.targets.prices import PriceList
from smdml.targets.rules import Rule
from smdml.targets.sorting import Ranking
from smdml.targets.treatments import Treatment

#: Classes that are saved as their tag.
KINDS: dict[str, type] = {
    "betareg": Beta,
    "clogit": ConditionalLogit,
    "custom": CustomModel,
    "fracreg": FractionalLogit,
    "gamma": Gamma,
    "gumbel": Gumbel,
    "heckman": Heckman,
    "intreg": IntervalRegression,
    "logit": Logit,
    "mixlogit": MixedLogit,
    "mnlogit": MNLogit,
    "negativebinomial": NegativeBinomial,
    "nlogit": NestedLogit,
    "ologit": OrderedLogit,
    "ols": OLS,
    "oprobit": OrderedProbit,
    "poisson": Poisson,
    "probit": Probit,
    "tobit": Tobit,
    "twopart": TwoPart,
    "weibull": Weibull,
    "zipoisson": ZeroInflatedPoisson,
}

_LAYOUT = "alternatives base constants shared lenders"
_FACTOR = "name variables code modules objects by_alt fitted transforms constants levels width"

#: Dataclasses that are saved as their tag and these keys.
RECORDS: dict[str, tuple[type, str]] = {
    # The design
    "block": (TermColumns, "term names factors contrasts"),
    "column": (Column, "name values kind levels missing"),
    "design": (Design, "regressors extra w outcomes columns recipe raw dropped first_stage"),
    "dropped": (Dropped, "total by_variable zero_weight uninformative"),
    "factor": (Factor, f"{_FACTOR} rowwise"),
    "first stage": (FirstStage, "regressors endogenous names excluded"),
    "instruments": (Instruments, "terms endogenous excluded predicts"),
    "long": (Long, f"{_LAYOUT} case alt avail"),
    "packed": (Packed, f"{_LAYOUT} attributes"),
    "recipe": (
        Recipe,
        "formula outcomes t w extra inputs keywords missing layout named interval "
        "averaged instruments",
    ),
    "regressors": (Regressors, "values positions names terms"),
    "parameters": (Parameters, "names terms groups hidden"),
    "response": (Response, "values levels counts base"),
    "row input": (RowInput, "name kind predicts default"),
    "raw data": (RawData, "source t w y keywords available gaps"),
    "source": (Source, "frame given rows labelled owner cases given_cases"),
    "terms": (Terms, "factors products implied_intercept from_array blocks omitted"),
    "wide": (Wide, f"{_LAYOUT} varying avail unused"),
    # The families
    "beta": (BetaShare, ""),
    "binary logit": (BinaryLogit, ""),
    "binary probit": (BinaryProbit, ""),
    "censored normal": (CensoredNormal, ""),
    "custom": (UserLikelihood, "function outcome_names regressor_names param_names"),
    "gamma": (GammaAmount, ""),
    "gumbel": (GumbelMaximum, ""),
    "hurdle gamma": (HurdleGamma, ""),
    "inflated poisson": (InflatedPoissonCount, "largest"),
    "interval normal": (IntervalNormal, ""),
    "logit choice": (LogitChoice, ""),
    "logit share": (LogitShare, "dispersion"),
    "mixed choice": (MixedChoice, "tastes draws settled rough"),
    "negative binomial": (NegativeBinomialCount, "largest"),
    "nested choice": (NestedChoice, "nests"),
    "nested levels": (NestedLevels, "nests lower upper"),
    "normal": (Normal, "sigma"),
    "ordered logistic": (OrderedLogistic, "levels"),
    "ordered normal": (OrderedNormal, "levels"),
    "poisson": (PoissonCount, "largest"),
    "selected normal": (SelectedNormal, ""),
    "tastes": (Tastes, "names random signs correlated price triangular"),
    "weibull": (WeibullTime, ""),
    # Every fit
    "constraints": (Constraints, "low high constant ordered"),
    "finding": (Finding, "kind text detail"),
    "optimum": (Optimum, "theta llf hessian converged iterations at_bound diverging"),
    "quantities": (Quantities, "statistic names title notes groups local decision method blocks"),
    "sampling": (Sampling, "weights counts clusters crossed strata inflation jackknife"),
    "statistic": (Statistic, "value plugin root lost subtracted"),
    # Decisions
    "learner": (Learner, "scaling sums stack scale shares axes"),
    "price list": (PriceList, "values reading variable cost within curve learner"),
    "ranking": (Ranking, "values reading treatment cuts learner"),
    "reading": (Reading, "which position inputs"),
    "rule": (Rule, "values reading treatment cost worth given learner"),
    "shapes": (Shapes, "inputs knots kinds prior"),
    "sums": (Sums, "shapes slopes centres products level"),
    "treatment": (Treatment, "label variable base level"),
    "variable": (Variable, "name alternative"),
    # The estimators. The tuning is no part of a file.
    "debiased": (Debiased, "classical seed n_folds n_rep network device n_jobs"),
    "least squares": (LeastSquares, "start maxiter"),
    "network": (Network, "hidden learning_rate weight_decay module"),
    "newton": (Newton, "start maxiter"),
    "ridge": (Ridge, "start maxiter penalty"),
    "simulated": (Simulated, "start maxiter"),
    "two-step": (TwoStep, "start maxiter"),
    # The answers of a fit with W
    "coordinates": (Coordinates, "origin axes varying softness constraints"),
    "curve": (Curve, "column knots heights"),
    "layers": (Layers, "weights"),
    "levels": (Levels, "column values"),
    "modules": (Modules, "weights module initial"),
    "predictor": (Predictor, "scaling networks"),
    "scaling": (Scaling, "centre scale linear_range expansions"),
    "step": (Step, "column threshold"),
    "theta networks": (ThetaNetworks, "coordinates stack constants scale"),
    "unit values": (UnitValues, "theta influence overlap folds"),
    "wave": (Wave, "column frequency"),
    # Its working state
    "folds": (Folds, "codes count"),
    "inverse networks": (InverseNetworks, "stack entries scale limit"),
    "nuisances": (Nuisances, "partition theta inverse"),
    "partition": (Partition, "folds rows shares weights seed"),
}
