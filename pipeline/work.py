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
from contextvars import ContextVar, Token

from sakshi.pipeline.store.checks import Check, Unknown
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.record import Entry

FREE_WORK, WORK_PER_BYTE = 3_000_000_000, 10_000
REMEMBERED = 64
TOO_COSTLY = (
    "it takes more work to check than a run of its size is allowed "
    "(for a run that you trust, set SAKSHI_WORK_LIMIT=off)"
)


class Budget(Value):
    left: int = FREE_WORK
    per_byte: int = WORK_PER_BYTE
    paid: tuple[Hashable, ...] = ()  # the latest keys of `charge_once`


FULL_BUDGET, UNLIMITED_BUDGET = Budget(), Budget(1 << 62)
# For a signer who is refused whatever the run holds: enough to describe a small run.
TOKEN_BUDGET = Budget(100_000_000, 0)
_METER: ContextVar[Budget | None] = ContextVar("meter", default=None)


def open_meter(budget: Budget, entry: Entry) -> Token[Budget | None]:
    """Add what the entry earns, and take charges until the meter is closed."""
    size = len(entry.record)
    for opening in entry.openings:
        if opening:
            size += len(opening)
    return _METER.set(Budget(budget.left + size * budget.per_byte, budget.per_byte, budget.paid))


def close_meter(meter: Token[Budget | None]) -> Budget:
    budget = _METER.get()
    _METER.reset(meter)
    assert budget is not None
    return budget


def charge(units: int) -> None:
    """Pay for work that is about to be done. Past the bound, the run is unknown from here on.

    Never call this inside a cached function: the charge would depend on what the cache holds.
    """
    if budget := _METER.get():
        if units > budget.left:
            raise Unknown(Check.EVENT, TOO_COSTLY)
        _METER.set(Budget(budget.left - units, budget.per_byte, budget.paid))


def charge_once(key: Hashable, units: int) -> bool:
    """Pay for a result that a cache keeps, unless the run lately did. True if it paid now.

    An `lru_cache` of `2 * REMEMBERED` results holds all that the run counts as paid for.
    """
    budget = _METER.get()
    if budget is None or key in budget.paid:
        return False
    _METER.set(Budget(budget.left, budget.per_byte, (key, *budget.paid[: REMEMBERED - 1])))
    charge(units)
    return True
