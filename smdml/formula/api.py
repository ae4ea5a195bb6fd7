"""Each model from a formula: ``smf.tobit("hours ~ nwifeinc | educ + age", df)``."""

from smdml import api as _api

betareg = _api.Beta.from_formula
clogit = _api.ConditionalLogit.from_formula
custom = _api.CustomModel.from_formula
fracreg = _api.FractionalLogit.from_formula
gamma = _api.Gamma.from_formula
gumbel = _api.Gumbel.from_formula
heckman = _api.Heckman.from_formula
intreg = _api.IntervalRegression.from_formula
logit = _api.Logit.from_formula
mixlogit = _api.MixedLogit.from_formula
mnlogit = _api.MNLogit.from_formula
negativebinomial = _api.NegativeBinomial.from_formula
nlogit = _api.NestedLogit.from_formula
ologit = _api.OrderedLogit.from_formula
ols = _api.OLS.from_formula
oprobit = _api.OrderedProbit.from_formula
poisson = _api.Poisson.from_formula
probit = _api.Probit.from_formula
tobit = _api.Tobit.from_formula
twopart = _api.TwoPart.from_formula
weibull = _api.Weibull.from_formula
zipoisson = _api.ZeroInflatedPoisson.from_formula
