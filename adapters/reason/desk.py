"""What one connection works with: the store, the key, and where it has already written."""

from collections.abc import Collection
from functools import cached_property

from nacl.signing import SigningKey

from sakshi.adapters.home import open_store, store_folder
from sakshi.adapters.keys import own_keys, signing_key
from sakshi.adapters.reason.search import Index
from sakshi.adapters.reason.sessions import Sessions


class Desk:
    def __init__(self, location: str | None = None, trusted: Collection[bytes] = ()) -> None:
        self.location, self.also_trusted = location, frozenset(trusted)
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

    @property
    def trusted(self) -> frozenset[bytes]:
        return self.own | self.also_trusted

    def close(self) -> None:
        self.index.close()
        self.store.close()
