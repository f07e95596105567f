"""The bound on the fold's work: a run may cost only so much for each byte that has been read.

Work that is linear in an event's own size needs no account. A product of two sizes, such as a
pattern by a text or a case by its trials, is charged before it is done. A charge is computed from
sizes alone, so every machine stops at the same event. A unit is about a nanosecond of the slowest
input of those sizes.

`step` opens a meter around the stages, and keeps what is left in the run's state. So a stage calls
`charge` at any depth, and `step` is still a function of its arguments. Outside `step`, as when a
scanner grades its own trial, a charge does nothing.
"""

from collections.abc import Hashable
from contextvars import ContextVar

from sakshi.pipeline.store.checks import Check, Unknown
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.record import Entry

FREE_WORK, WORK_PER_BYTE = 3_000_000_000, 10_000
REMEMBERED = 64
TOO_COSTLY = "it takes more work to check than a run of its size is allowed"


class Budget(Value):
    left: int = FREE_WORK
    per_byte: int = WORK_PER_BYTE
    paid: tuple[Hashable, ...] = ()  # the latest keys of `charge_once`


FULL_BUDGET = Budget()
# For a signer who is refused whatever the run holds: enough to describe a small run.
TOKEN_BUDGET = Budget(100_000_000, 0)
_METER: ContextVar["Meter | None"] = ContextVar("meter", default=None)


class Meter:
    """Takes the charges for one entry, until it is closed."""

    __slots__ = ("_per_byte", "_token", "left", "paid")

    def __init__(self, budget: Budget, entry: Entry) -> None:
        size = len(entry.record)
        for opening in entry.openings:
            if opening:
                size += len(opening)
        self._per_byte, self.paid = budget.per_byte, budget.paid
        self.left = budget.left + size * budget.per_byte
        self._token = _METER.set(self)

    def close(self) -> Budget:
        _METER.reset(self._token)
        return Budget(self.left, self._per_byte, self.paid)


def charge(units: int) -> None:
    """Pay for work that is about to be done. Past the bound, the run is unknown from here on.

    Never call this inside a cached function: the charge would depend on what the cache holds.
    """
    if meter := _METER.get():
        meter.left -= units
        if meter.left < 0:
            raise Unknown(Check.EVENT, TOO_COSTLY)


def charge_once(key: Hashable, units: int) -> bool:
    """Pay for a result that a cache keeps, unless the run lately did. True if it paid now.

    An `lru_cache` of `2 * REMEMBERED` results holds all that the run counts as paid for.
    """
    meter = _METER.get()
    if meter is None or key in meter.paid:
        return False
    charge(units)
    meter.paid = (key, *meter.paid[: REMEMBERED - 1])
    return True
