"""What every kind of event is: a frozen value, with the name that its records carry."""

from typing import ClassVar

from sakshi.pipeline.store.codec import Value


class Event(Value):
    KIND: ClassVar[str]
