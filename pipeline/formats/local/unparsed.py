"""How the record says that a local model's text holds a tool call that did not parse."""

from sakshi.pipeline.content import Reply

UNPARSED_CALL = b'{"unparsed_call":true}'
"""The reply's `extra`."""
UNPARSED_NOTE = "The reply has a tool call that does not parse, so it was returned as text."


def has_unparsed_call(reply: Reply | None) -> bool:
    return reply is not None and reply.extra == UNPARSED_CALL
