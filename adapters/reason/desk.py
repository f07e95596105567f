"""What one connection works with: the store, the key, and where it has already written."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace
from nacl.signing import SigningKey

from sakshi.adapters.demands import demands_of, trust_in
from sakshi.adapters.home import open_store, store_folder
from sakshi.adapters.keys import own_keys, signing_key
from sakshi.adapters.reason.search import Index
from sakshi.adapters.reason.sessions import Sessions
from sakshi.pipeline.trust import trusting
from sakshi.pipeline.verdict import Demands


class Desk:
    def __init__(self, location: str | None = None, trusted: Sequence[str] = ()) -> None:
        self.location, self._also_trusted = location, trusted
        self.store = open_store(location)
        self.sessions = Sessions(self.store)
        self.index = Index(store_folder(location), self.sessions)
        self.joined: dict[bytes, int] = {}
        self.client = ""

    @cached_property
    def key(self) -> SigningKey:
        return signing_key()

    @cached_property
    def own(self) -> frozenset[bytes]:
        return frozenset([bytes(self.key.verify_key)]) | own_keys()

    def demands(self) -> Demands:
        """Read afresh, so that a revocation takes effect in a server that is running."""
        home = demands_of(None)
        return replace(home, trust=home.trust | trusting(self.own) | trust_in(self._also_trusted))

    def close(self) -> None:
        self.index.close()
        self.store.close()
