"""The errors that sakshi raises on purpose. Each message says what happened and what to do."""


class SakshiError(Exception):
    """The base of them all. The command line prints the message and exits with `exit_code`."""

    exit_code = 2


class UsageError(SakshiError):
    """An argument, config or input file is wrong."""


class ModelError(SakshiError):
    """A local model cannot be found, loaded or run on this input."""


class NoAnswerError(ModelError):
    """A template or a grammar met a limit of this machine, which says nothing about a request."""


class StoreError(SakshiError):
    """The store cannot be read or written."""


class EvidenceError(SakshiError):
    """A run, receipt or results file failed verification, so nothing was done with it."""

    exit_code = 1


class UnprovedError(EvidenceError):
    """Evidence is intact, but does not establish enough for what was to be done with it."""

    exit_code = 3


class Denied(SakshiError):  # noqa: N818
    """The policy refused a call, and the tool did not run. `reason` is the recorded decision."""

    def __init__(self, message: str, tool: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.tool, self.reason = tool, reason


class Diverged(SakshiError):  # noqa: N818
    """In a replay, the agent did something other than what was recorded at `event`."""

    exit_code = 1

    def __init__(self, message: str, event: int | None = None) -> None:
        super().__init__(message)
        self.event = event


class RecordedError(SakshiError):
    """In a replay, stands for a recorded exception whose class is not at hand."""
