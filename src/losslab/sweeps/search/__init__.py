"""`search=optuna`: Optuna chooses each job's settings, and ends the hopeless ones early."""

from losslab.errors import UsageError, missing_extra

try:
    import optuna.storages.journal  # noqa: F401  (Older releases of Optuna lack this module.)
except ImportError as error:
    raise UsageError(missing_extra("optuna")) from error
