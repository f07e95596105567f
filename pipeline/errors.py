"""The errors that sakshi raises on purpose. Each message says what happened and what to do."""


class SakshiError(Exception):
    """The base of them all. The command line prints the message and exits with `exit_code`."""

    exit_code = 2


class UsageError(SakshiError):
    """An argument, config or input file is wrong."""


class ModelError(SakshiError):
    """A local model cannot be found, loaded or run on this input."""


class StoreError(SakshiError):
    """The store cannot be read or written."""


class EvidenceError(SakshiError):
    """A run, receipt or results file failed verification, so nothing was done with it."""

    exit_code = 1
