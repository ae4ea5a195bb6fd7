"""The classical estimate of a control function: least squares, and then the model's own search."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
import torch

from smdml.design.design import FirstStage
from smdml.estimators.base import Specification
from smdml.exceptions import IdentificationError
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.control import ControlFunction
from smdml.likelihood.newton import Array, Optimum, maximize


def in_two_steps(specification: Specification, start: Array | None, maxiter: int) -> Optimum:
    """Return the estimate of both stages, whose Hessian has a block for each."""
    likelihood = cast(ControlFunction, specification.likelihood)
    theta, hessian = first_stages(likelihood)
    _refuse_idle(specification, (theta**2 * -hessian.diagonal())[likelihood.instruments.numpy()])
    given = replace(
        specification,
        likelihood=likelihood.given(torch.from_numpy(theta)),
        constraints=specification.constraints.holding(likelihood.stages.numpy() > 0, theta),
    )
    found = specification.search(given, start, maxiter)
    return replace(found, hessian=found.hessian + hessian)


def first_stages(likelihood: ControlFunction) -> tuple[Array, Array]:
    """Return a θ with the first stages' estimates and zeros elsewhere, and their Hessian."""
    stages = likelihood.stages.numpy()
    free, zeros = Constraints.none(len(stages)), np.zeros(len(stages))
    found = [
        maximize(stage, free.holding(stages != number, zeros))
        for number, stage in enumerate(likelihood.first, 1)
    ]
    return np.sum([own.theta for own in found], 0), np.sum([own.hessian for own in found], 0)


def _refuse_idle(specification: Specification, moved: Array) -> None:
    """Raise if a first stage is flat but for rounding. `moved` (e, k) is each term's square."""
    stage = cast(FirstStage, specification.design.first_stage)
    idle = moved.sum(1) <= 1e-20 * float(specification.sampling.weights.sum())
    if idle.any():
        raise IdentificationError(
            f"The instruments do not move {stage.names[idle.argmax()]!r} at all, so its "
            "coefficient is not identified. Find an instrument that does."
        )
