"""The levels of disclosure: how much of a run's content goes into its receipt."""

from collections.abc import Collection
from typing import Literal, get_args

from msgspec.msgpack import decode

from sakshi.adapters.system.masking import Masker, environment_masker
from sakshi.pipeline.events.outline import outline_of
from sakshi.pipeline.store.commitment import SALT_SIZE
from sakshi.pipeline.store.receipt import ContentFilter
from sakshi.pipeline.store.record import Entry, Openings

Level = Literal["none", "outline", "all"]
LEVELS: tuple[Level, ...] = get_args(Level)


def disclosing(level: Level, events: Collection[int] = ()) -> ContentFilter:
    """Each of `events` is disclosed whole, whatever the level."""
    mask = environment_masker() if level == "outline" else None

    def disclosed(position: int, entry: Entry) -> Openings:
        if level == "all" or position in events:
            return entry.openings
        if mask is None:
            return ()
        # A name or a policy is recorded as its author wrote it, which may be with a credential.
        return tuple(
            None if opening and _has_credential(decode(opening[SALT_SIZE:]), mask) else opening
            for opening in outline_of(entry)
        )

    return disclosed


def _has_credential(value: object, mask: Masker) -> bool:
    if isinstance(value, list):
        return any(_has_credential(part, mask) for part in value)
    data = value.encode() if isinstance(value, str) else value
    return isinstance(data, bytes) and mask.finds(data)
