"""The curriculum of each domain."""

from typing import Literal

from sakshi.adapters.reason.data_files import Data, load


class Stage(Data, frozen=True):
    lens: str
    prompt: str
    exit: str
    stakes: Literal["low", "medium", "high"] = "low"


DOMAINS = load("domains", dict[str, list[Stage]])
