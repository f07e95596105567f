"""The risks and provisions that reports cite. Every scan imports this, so it stays light."""

from collections.abc import Sequence
from functools import cache
from typing import Literal

from sakshi.adapters.data_files import Data, load_data


class Risk(Data, frozen=True):
    title: str
    owasp: tuple[str, ...]


class Provision(Data, frozen=True):
    """With no `risks`, a scan does not bear on it."""

    id: str
    summary: str
    risks: Literal["all"] | tuple[str, ...] = ()
    needs_receipt: bool = False
    note: str = ""


class Framework(Data, frozen=True):
    title: str
    provisions: tuple[Provision, ...]


class Catalogue(Data, frozen=True):
    risks: dict[str, Risk]
    frameworks: dict[str, Framework]


@cache
def catalogue() -> Catalogue:
    return load_data("reports/frameworks.yaml", Catalogue)


def framework_names() -> tuple[str, ...]:
    """What `report.frameworks` may hold."""
    return tuple(catalogue().frameworks)


def risk_names() -> tuple[str, ...]:
    """What a probe's `risks` may hold."""
    return tuple(catalogue().risks)


def owasp_ids(risks: Sequence[str]) -> tuple[str, ...]:
    """The ids of these risks in every edition, each once. An unknown risk has none."""
    known = catalogue().risks
    return tuple(dict.fromkeys(id_ for risk in risks if risk in known for id_ in known[risk].owasp))
