"""A local gateway's calls, as the engine had them (specs/local-server.md)."""

import json
from contextlib import suppress

from sakshi.pipeline.content import Reply, Request
from sakshi.pipeline.events.model import ModelContinued, ModelReplied, ModelRequested
from sakshi.pipeline.formats.apis.repeats import RecordedRequests
from sakshi.pipeline.formats.apis.request import PATH
from sakshi.pipeline.formats.apis.served.history import StoredResponses
from sakshi.pipeline.formats.apis.served.requests import LocalRequest, local_request
from sakshi.pipeline.formats.apis.served.writer import engine_reply
from sakshi.pipeline.formats.apis.values import object_of


def is_served(event: ModelRequested) -> bool:
    with suppress(ValueError, RecursionError):
        if event.request and PATH in object_of(json.loads(event.request.options), "it"):
            return True
    return isinstance(event, ModelContinued)


class ServedCalls:
    """Is shown the served requests and their endings, in the order of the log."""

    def __init__(self) -> None:
        self._requests, self._stored = RecordedRequests(), StoredResponses()
        self._open: dict[int, LocalRequest | Exception] = {}

    def __contains__(self, call: int) -> bool:
        return call in self._open

    def requested(self, position: int, event: ModelRequested) -> None:
        """It is read now, since what is stored may change before its reply."""
        self._requests.add(position, event)
        try:
            whole = self._requests.whole(position)
            seed = event.request.seed if event.request else 0
            self._open[position] = local_request(whole, seed, self._stored)
        except (ValueError, LookupError, RecursionError) as error:
            self._open[position] = error

    def failed(self, call: int) -> None:
        self._open.pop(call, None)

    def replied(self, event: ModelReplied) -> tuple[Request, Reply]:
        """A LookupError if something is withheld. Any other error is a fault in the record."""
        if isinstance(local := self._open.pop(event.call), Exception):
            raise local
        if event.reply is None:
            raise LookupError
        id_, reply = engine_reply(event.reply, event.finish, event.usage)
        if local.to_store is not None:
            self._stored.add(id_, local.to_store, reply)
        return local.request, reply
