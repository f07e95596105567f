"""The curriculum of each domain."""

from typing import Literal

from sakshi.adapters.data_files import Data, load_data


class Stage(Data, frozen=True):
    lens: str
    prompt: str
    exit: str
    stakes: Literal["low", "medium", "high"] = "low"


DOMAINS = load_data("reason/data/domains.yaml", dict[str, list[Stage]])
