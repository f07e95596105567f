"""The tool calls in a local model's replies, so that the record can name each one's request."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sakshi.adapters.agent.call_context import cause, inside
from sakshi.adapters.agent.values import arguments_to_json, sorted_json
from sakshi.pipeline.content import Reply
from sakshi.pipeline.store.codec import readable

_MOST = 4096
"""Calls that wait to be run. An agent may never run some, so the oldest are forgotten."""


class ProposedCalls:
    def __init__(self) -> None:
        self._requests: dict[tuple[Any, ...], int] = {}
        self._lock = threading.Lock()

    def add(self, request: int, within: int | None, reply: Reply) -> None:
        with self._lock:
            for call in reply.tool_calls:
                arguments = sorted_json(call.arguments)
                self._requests[within, readable(call.id), readable(call.name), arguments] = request
            while len(self._requests) > _MOST:
                del self._requests[next(iter(self._requests))]

    def running(
        self, run: object, call_id: Any, name: str, arguments: dict[str, Any]
    ) -> AbstractContextManager[None]:
        """A tool call made in this has the model's request as its cause.

        That holds once, if it is recorded as the model wrote it, and is made where that was asked.
        """
        request = None
        if self._requests:
            recorded = sorted_json(arguments_to_json(arguments, decimals=True))
            key = cause(run), str(call_id), name, recorded
            with self._lock:
                request = self._requests.pop(key, None)
        return nullcontext() if request is None else inside(run, request)
