"""Each quantity as a function of θ and the regressors: effects, shares, elasticities, welfare."""
