"""The risks and provisions that reports cite. Every scan imports this, so it stays light."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec
import yaml
from msgspec import Struct


class Risk(Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    owasp: tuple[str, ...]


class Provision(Struct, frozen=True, forbid_unknown_fields=True):
    """With no `risks`, a scan does not bear on it."""

    id: str
    summary: str
    risks: Literal["all"] | tuple[str, ...] = ()
    needs_receipt: bool = False
    note: str = ""


class Framework(Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    provisions: tuple[Provision, ...]


class Catalogue(Struct, frozen=True, forbid_unknown_fields=True):
    risks: dict[str, Risk]
    frameworks: dict[str, Framework]


@cache
def catalogue() -> Catalogue:
    text = files("sakshi.adapters.reports").joinpath("frameworks.yaml").read_bytes()
    return msgspec.convert(yaml.load(text, yaml.CSafeLoader), Catalogue)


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
