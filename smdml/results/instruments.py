"""What the results of any model with instruments add: its first stages, and their tests."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

from scipy import stats
from statsmodels.stats.contrast import ContrastResults

from smdml.design.design import FirstStage
from smdml.exceptions import SpecificationError
from smdml.inference.reduced_form import overidentification
from smdml.inference.relevance import f_statistics, is_measurable, staged
from smdml.results.summary import Report
from smdml.results.target import Derivable, TargetResults
from smdml.targets.context import Quantities


class FirstStageResults(TargetResults):
    """The regression of the endogenous column `name` on the instruments and exogenous regressors.

    With W its coefficients are debiased averages. They have a joint covariance with the fit's own.

    Attributes
    ----------
    f_excluded
        The F statistic of the instruments, under the fit's covariance, which is robust by default.
    f_conditional
        Sanderson and Windmeijer's: the same, given the other endogenous columns' first stages.
    """

    def __init__(self, source: InstrumentedResults, name: str) -> None:
        stage, fit = source._stage, source.fit
        number, names = stage.names.index(name), list(stage.regressors.names)
        found = fit.coefficients[staged(fit).stages == number + 1]
        if source.model.design.recipe.absorbed and names[0] == "Intercept":
            found, names = found[1:], names[1:]
        self.name = name
        self.f_excluded, self.f_conditional = (own[number] for own in f_statistics(fit))
        super().__init__(source, Quantities(found, names, f"First Stage of {name}"))
        self.model.data.ynames = name

    def without_data(self) -> FirstStageResults:
        return self.source.without_data().first_stage[self.name]

    def _report(self, alpha: float, joint: bool = False) -> Report:
        (label, _), _, *facts = self.record.sample_facts()
        facts = [(label, self.name), *facts, ("F of instruments", f"{self.f_excluded:.2f}")]
        notes = ["Coefficients are debiased averages over W."] * self.record.has_w
        return replace(super()._report(alpha, joint), facts=facts, notes=notes)


class InstrumentedResults(Derivable):
    """The members of a fit that need instruments."""

    @property
    def _stage(self) -> FirstStage:
        if (stage := self.record.model.design.first_stage) is None:
            raise SpecificationError("This needs instruments, as in 'y ~ x + [d ~ z]'.")
        return stage

    @property
    def first_stage(self) -> dict[str, FirstStageResults]:
        """The first stage of each endogenous regressor; empty if there is none."""
        stage = self.record.model.design.first_stage
        return {name: FirstStageResults(self, name) for name in (stage.names if stage else ())}

    def test_overidentification(self) -> ContrastResults:
        """Test that the instruments agree, where they outnumber the endogenous regressors.

        This is the robust score test that the spare ones do not enter the outcome; in ``ols``,
        Hansen's J. It also rejects where valid instruments move people whose effects differ.
        """
        spare = len(self._stage.excluded) - len(self._stage.names)
        if math.isnan(self._overidentification):
            cause = (
                "too few clusters" if spare else "no more instruments than endogenous regressors"
            )
            raise SpecificationError(f"There is no test of overidentification with {cause}.")
        statistic = self._overidentification
        return ContrastResults(statistic=statistic, df_denom=spare, distribution="chi2")

    @cached_property
    def _overidentification(self) -> float:
        stage = self.record.model.design.first_stage
        if stage is None or len(stage.excluded) == len(stage.names):
            return math.nan
        measurable = is_measurable(self.fit.sampling, len(stage.excluded))
        return overidentification(self.fit) if measurable else math.nan

    def _instrument_facts(self) -> list[tuple[str, str]]:
        """Return each first stage's F, and any test of overidentification."""
        if (stage := self.record.model.design.first_stage) is None:
            return []
        alone, conditional = f_statistics(self.fit)
        facts = [("First-stage F", f"{alone[0]:.2f}")]
        if len(alone) > 1:
            triples = zip(stage.names, alone, conditional, strict=True)
            facts = [(f"First-stage F, {n}", f"{a:.2f} (cond. {c:.2f})") for n, a, c in triples]
        if not math.isnan(statistic := self._overidentification):
            spare = len(stage.excluded) - len(stage.names)
            result = f"{statistic:.3f} (p = {stats.chi2.sf(statistic, spare):.3f})"
            facts.append((f"Overid. chi2({spare})", result))
        return facts

    def _instrument_notes(self) -> list[str]:
        if (stage := self.record.model.design.first_stage) is None:
            return []
        notes = [f"Endogenous: {', '.join(stage.names)}. Instruments: {', '.join(stage.excluded)}."]
        if not staged(self.fit).structural:
            notes.append(
                "Each control is a first stage's residual, and its test is that of exogeneity. "
                "Standard errors allow for the first stage."
            )
        return notes
