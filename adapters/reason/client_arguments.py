"""Arguments that a client adds to a call for its own use, such as `toolCallId`.

They are kept in a `Joined` event of their own, after the client's name, just before what the call
stores. No rule reads them.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sakshi.adapters.credentials import environment_masker, settings_secrets
from sakshi.pipeline.events.reason import Decided, Joined, Recalled
from sakshi.pipeline.stages.reason.graph import Graph
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.strict_json import MAX_DEPTH, containers_below

MAX_CHARACTERS = 20_000
_DIVIDER = b"\0"


def storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """As many as fit. They are no reason to refuse the call."""
    kept, room = {}, MAX_CHARACTERS
    for name, value in arguments.items():
        if not containers_below(value, MAX_DEPTH - 1):
            with suppress(ValueError):  # NaN, or a lone surrogate
                text = json.dumps({name: value}, allow_nan=False, ensure_ascii=False)
                if text.encode() and len(text) <= room:
                    kept[name], room = value, room - len(text)
    return kept


def joined(client: str, arguments: Mapping[str, Any] | None = None) -> Joined:
    name = opaque(client).replace(_DIVIDER, b"")
    if not arguments:
        return Joined(name)
    mask = environment_masker().including(settings_secrets(arguments))
    return Joined(name + _DIVIDER + mask.data(json.dumps(arguments, ensure_ascii=False).encode()))


def sent_with(graph: Graph, thought: int) -> Any:
    """The client's own arguments in the call that stored this thought, if it had any."""
    before = thought - 1
    while isinstance(event := graph.events[before], Recalled | Decided):
        before -= 1
    if isinstance(event, Joined) and event.client:
        with suppress(ValueError, TypeError, RecursionError):  # another writer's may be anything
            return storable(dict(json.loads(event.client.partition(_DIVIDER)[2])))
    return None
