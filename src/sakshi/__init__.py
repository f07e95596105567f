"""Evidence for AI systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sakshi.adapters.verify import verify
    from sakshi.pipeline.errors import (
        EvidenceError,
        ModelError,
        SakshiError,
        StoreError,
        UsageError,
    )
    from sakshi.pipeline.verdict import Verdict

__version__ = "0.1.0"
__all__ = [
    "EvidenceError",
    "ModelError",
    "SakshiError",
    "StoreError",
    "UsageError",
    "Verdict",
    "verify",
]

# Every command imports this package, so its names load only when they are used.
_HOMES = {"Verdict": "pipeline.verdict", "verify": "adapters.verify"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sakshi' has no attribute {name!r}")
    return getattr(import_module(f"sakshi.{_HOMES.get(name, 'pipeline.errors')}"), name)
