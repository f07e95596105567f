"""How the record says that a local model's text holds a tool call that did not parse."""

UNPARSED_CALL = b'{"unparsed_call":true}'
"""The reply's `extra`."""
