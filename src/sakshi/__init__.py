"""Evidence for AI systems."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sakshi.adapters.agent.broker import Broker, Tool
    from sakshi.adapters.agent.hook import Hook
    from sakshi.adapters.agent.models import HostedModel, LocalModel, Reply
    from sakshi.adapters.agent.questions import Question
    from sakshi.adapters.agent.recording import Recording, record
    from sakshi.adapters.agent.replaying import replay
    from sakshi.adapters.agent.run import Run
    from sakshi.adapters.receipts.verify import verify
    from sakshi.pipeline.errors import (
        Denied,
        Diverged,
        EvidenceError,
        ModelError,
        RecordedError,
        SakshiError,
        StoreError,
        UsageError,
    )
    from sakshi.pipeline.verify.facts import (
        AcceptanceFacts,
        AuditFacts,
        Countersigned,
        ScanFacts,
        SearchFacts,
        SessionFacts,
        Standing,
        State,
    )
    from sakshi.pipeline.verify.verdict import Verdict
    from sakshi.pipeline.views.approvals import Approval

__version__ = "0.1.0"
__all__ = [
    "AcceptanceFacts",
    "Approval",
    "AuditFacts",
    "Broker",
    "Countersigned",
    "Denied",
    "Diverged",
    "EvidenceError",
    "Hook",
    "HostedModel",
    "LocalModel",
    "ModelError",
    "Question",
    "RecordedError",
    "Recording",
    "Reply",
    "Run",
    "SakshiError",
    "ScanFacts",
    "SearchFacts",
    "SessionFacts",
    "Standing",
    "State",
    "StoreError",
    "Tool",
    "UsageError",
    "Verdict",
    "record",
    "replay",
    "verify",
]

# Every command imports this package, so its names load only when they are used.
_HOMES = {
    **dict.fromkeys(("Broker", "Tool"), "adapters.agent.broker"),
    **dict.fromkeys(
        ("AcceptanceFacts", "AuditFacts", "Standing", "State"), "pipeline.verify.facts"
    ),
    **dict.fromkeys(
        ("Countersigned", "ScanFacts", "SearchFacts", "SessionFacts"), "pipeline.verify.facts"
    ),
    **dict.fromkeys(("HostedModel", "LocalModel", "Reply"), "adapters.agent.models"),
    **dict.fromkeys(("Recording", "record"), "adapters.agent.recording"),
    "Approval": "pipeline.views.approvals",
    "Hook": "adapters.agent.hook",
    "Question": "adapters.agent.questions",
    "Run": "adapters.agent.run",
    "Verdict": "pipeline.verify.verdict",
    "replay": "adapters.agent.replaying",
    "verify": "adapters.receipts.verify",
}


def _load(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'sakshi' has no attribute {name!r}")
    if (home := _HOMES.get(name, "pipeline.errors")).startswith("adapters.agent."):
        import_module("sakshi.adapters.system.install").require_whole(f"sakshi.{name}")
    return getattr(import_module(f"sakshi.{home}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


if not TYPE_CHECKING:  # a checker that saw it would accept any misspelt name
    __getattr__ = _load
