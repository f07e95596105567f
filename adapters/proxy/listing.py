"""The proxy's own reading of a server's list of tools, page by page."""

import os

from sakshi.adapters.proxy.messages import META, Json, part
from sakshi.adapters.proxy.methods import LIST

PATIENCE_S = 2.0  # a minimal server may answer nothing but calls
_MAX_PAGES = 1000


class Listing:
    def __init__(self, call: Json) -> None:
        """It is asked for in the protocol version of the call that needs it."""
        meta = part(call, "params", "_meta")
        self._meta = {key: value for key, value in meta.items() if key.startswith(META)}
        self._pages = 0
        self.key = ""  # the id of the page that is awaited
        self.tools: list[Json] | None = None  # until the server shows that it has a list

    def first_page(self) -> Json:
        return self._ask({})

    def next_page(self, result: Json, granted: list[Json]) -> Json | None:
        """Take in one page, and return the request for the next, if there is one."""
        if isinstance(result.get("tools"), list):
            self.tools = [*(self.tools or ()), *granted]
        cursor = result.get("nextCursor")
        return self._ask({"cursor": cursor}) if cursor and self._pages < _MAX_PAGES else None

    def _ask(self, params: Json) -> Json:
        self.key, self._pages = f"sakshi-{os.urandom(8).hex()}", self._pages + 1
        params |= {"_meta": self._meta} if self._meta else {}
        return {"jsonrpc": "2.0", "id": self.key, "method": LIST, "params": params}
