"""What a worker has at hand for every job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import TYPE_CHECKING

from sakshi.adapters.fleet.permits import Permits
from sakshi.adapters.fleet.queue import Queue
from sakshi.adapters.storage.postgres import PostgresStore

if TYPE_CHECKING:
    from sakshi.adapters.models.local import LocalModel


@dataclass(frozen=True, repr=False)
class Site:
    store: PostgresStore
    queue: Queue  # on the store's connection
    permits: Permits
    models: "Mapping[str, LocalModel]"  # by recorded name
    note: Callable[[str], None]
    halt: Event = field(default_factory=Event)  # set when the job in hand is to be left
