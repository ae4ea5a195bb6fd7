"""Seeded designs with a known θ(W), for tests, examples and benchmarks.

Nothing here imports the rest of smdml, so the truth is independent of the estimator.

Examples
--------
>>> import smdml.formula.api as smf
>>> from smdml.simulate import DESIGNS
>>> design = DESIGNS["tobit_confounded"]
>>> sample = design.draw(seed=0)
>>> model = getattr(smf, design.model)(sample.formula, sample.data, **sample.keywords)
>>> error = (model.fit(**sample.fit_keywords).params - design.truth) / design.bound
"""

from smdml.simulate.catalogue import DESIGNS
from smdml.simulate.design import Design, Sample
from smdml.simulate.markets import MARKETS, Market
from smdml.simulate.panels import PANELS, Panel

__all__ = ["DESIGNS", "MARKETS", "PANELS", "Design", "Market", "Panel", "Sample"]
