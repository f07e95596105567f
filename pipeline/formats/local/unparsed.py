"""How the record says that a local model's text holds a tool call that did not parse."""

import json
from contextlib import suppress

from sakshi.pipeline.content import Reply

UNPARSED_CALL = b'{"unparsed_call":true}'
"""The reply's `extra`."""
UNPARSED_NOTE = "The reply has a tool call that does not parse, so it was returned as text."


def has_unparsed_call(reply: Reply | None) -> bool:
    """A gateway's `extra` has the member among those of the API's reply."""
    if reply is not None and b'"unparsed_call"' in reply.extra:
        with suppress(ValueError, AttributeError, RecursionError):
            return json.loads(reply.extra).get("unparsed_call") is True
    return False
