"""Loading the files in data/."""

from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import msgspec
import yaml

T = TypeVar("T")


class Data(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of a data file."""


def parse_yaml(file: Traversable) -> Any:
    return yaml.load(file.read_text("utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def load(name: str, shape: type[T]) -> T:
    file = files("sakshi.adapters.reason") / "data" / f"{name}.yaml"
    return msgspec.convert(parse_yaml(file), shape)
