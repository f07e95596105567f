"""Replaying runs that the first release recorded, where it wrote a request in another form."""

import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from sakshi.adapters.agent.recorded_calls import model_action
from sakshi.adapters.agent.replaying import Replaying
from sakshi.adapters.agent.run import Run
from sakshi.adapters.agent.values import arguments_to_json
from sakshi.pipeline.content import Request
from sakshi.pipeline.events.model import ModelDeclared, ModelRequested

SCHEMA_AS_TOOL = "ls_structured_output_format"  # the setting by which LangChain marks that call
_DROPPED = re.compile(r"(?i)(key|token)(_id)?$|secret|auth|passw|credential|header|cookie")
_forced: WeakKeyDictionary[Run, bool] = WeakKeyDictionary()


def forced_a_tool_call(run: Run) -> bool:
    """Whether this run asked for structured output in that way, whatever its model's own was."""
    events = (
        (call.event for call in run.script.recorded_calls) if isinstance(run, Replaying) else ()
    )
    requests = (event.request for event in events if isinstance(event, ModelRequested))
    mark = f'"{SCHEMA_AS_TOOL}":'.encode()
    if run not in _forced:
        _forced[run] = any(request and mark in request.options for request in requests)
    return _forced[run]


def as_recorded(
    run: Run, model: ModelDeclared, request: Request, settings: Mapping[str, Any]
) -> Request:
    """That release took other settings for credentials, and so left out others."""
    if not isinstance(run, Replaying) or model.identity is None:
        return request
    options = arguments_to_json(_without_dropped(settings))
    if options == request.options or run.script.expects(model_action(model.identity, request)):
        return request
    earlier = replace(request, options=options)
    return earlier if run.script.expects(model_action(model.identity, earlier)) else request


def _without_dropped(value: Any) -> Any:
    if isinstance(value, Mapping):
        kept = (name for name in value if not _DROPPED.search(str(name)))
        return {name: _without_dropped(value[name]) for name in sorted(kept, key=str)}
    return list(map(_without_dropped, value)) if isinstance(value, list) else value
