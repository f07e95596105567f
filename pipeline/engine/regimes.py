"""The regimes that a run may declare. Each is kept for good, and writers declare the newest."""

from typing import NamedTuple


class Regime(NamedTuple):
    """Only what differs. Every regime gives the same bits for the jobs that an older one had."""

    backend: str
    is_plain: bool
    """Whether messages go to the template as bare text, and a reply is all text."""


REGIMES = {
    "exact/1": Regime("exact", is_plain=True),
    "llama.cpp/1": Regime("llama", is_plain=True),
    "exact/2": Regime("exact", is_plain=False),
    "llama.cpp/2": Regime("llama", is_plain=False),
}


def same_backend(one: str, other: str) -> bool:
    return one in REGIMES and other in REGIMES and REGIMES[one].backend == REGIMES[other].backend
