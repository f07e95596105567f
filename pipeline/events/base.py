"""What every kind of event is: a frozen value, with the name that its records carry."""

from collections.abc import Mapping
from typing import ClassVar

from sakshi.pipeline.store.codec import Value


class Event(Value):
    """An older layout of a kind is a subclass of the newest, so all code reads it as the newest.

    It has its own `KIND`, and `LACKS` gives a value to each field that its records do not hold.
    """

    KIND: ClassVar[str]
    LACKS: ClassVar[Mapping[str, object]] = {}
