"""Evidence for AI systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sakshi.adapters.agent.broker import Broker
    from sakshi.adapters.agent.models import HostedModel, LocalModel, Reply
    from sakshi.adapters.agent.recording import Recording, record
    from sakshi.adapters.agent.replaying import replay
    from sakshi.adapters.agent.session import Run
    from sakshi.adapters.verify import verify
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
    from sakshi.pipeline.verdict import Verdict

__version__ = "0.1.0"
__all__ = [
    "Broker",
    "Denied",
    "Diverged",
    "EvidenceError",
    "HostedModel",
    "LocalModel",
    "ModelError",
    "RecordedError",
    "Recording",
    "Reply",
    "Run",
    "SakshiError",
    "StoreError",
    "UsageError",
    "Verdict",
    "record",
    "replay",
    "verify",
]

# Every command imports this package, so its names load only when they are used.
_HOMES = {
    "Broker": "adapters.agent.broker",
    **dict.fromkeys(("HostedModel", "LocalModel", "Reply"), "adapters.agent.models"),
    **dict.fromkeys(("Recording", "record"), "adapters.agent.recording"),
    "Run": "adapters.agent.session",
    "Verdict": "pipeline.verdict",
    "replay": "adapters.agent.replaying",
    "verify": "adapters.verify",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sakshi' has no attribute {name!r}")
    return getattr(import_module(f"sakshi.{_HOMES.get(name, 'pipeline.errors')}"), name)
