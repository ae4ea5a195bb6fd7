"""The errors and warnings that smdml raises."""

from statsmodels.tools import sm_exceptions


class SmdmlError(ValueError):
    """The base of every error that smdml raises on purpose."""


class DataError(SmdmlError):
    """The data cannot be used as they are."""


class SpecificationError(SmdmlError):
    """A formula or a keyword asks for something that has no meaning."""


class IdentificationError(SmdmlError):
    """The data cannot tell a parameter from the others."""


class SeparationError(IdentificationError):
    """Regressors predict some outcomes perfectly, so the likelihood has no maximum."""


class StorageError(SmdmlError):
    """Something cannot be saved, or a file cannot be loaded."""


class SmdmlWarning(UserWarning):
    """Something that bears on how far a result can be trusted."""


class ConvergenceWarning(SmdmlWarning, sm_exceptions.ConvergenceWarning):
    """The search stopped short of the maximum of the likelihood."""
