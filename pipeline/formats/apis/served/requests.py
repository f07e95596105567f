"""From a request as the gateway records it to what a local model is asked.

The server answers from this, and the verifier recomputes from it, so nothing that the log lacks
can reach the model.
"""

import json
from typing import NamedTuple

import msgspec

from sakshi.pipeline.content import Message, Request, Sampling, ToolOffer, message
from sakshi.pipeline.formats.apis.known import MESSAGES, RESPONSES
from sakshi.pipeline.formats.apis.repeats import WholeRequest
from sakshi.pipeline.formats.apis.request import PATH, ApiRequest
from sakshi.pipeline.formats.apis.served.base import ServedApi, Settings
from sakshi.pipeline.formats.apis.served.chat import ServedChat
from sakshi.pipeline.formats.apis.served.history import StoredResponses, for_a_template
from sakshi.pipeline.formats.apis.served.messages import ServedMessages
from sakshi.pipeline.formats.apis.served.responses import ServedResponses
from sakshi.pipeline.formats.apis.values import dump, without
from sakshi.pipeline.formats.local.view import VIEW, View

UNLIMITED = 2**32  # tokens, which is more than any context holds
SERVED: dict[str, ServedApi] = {
    each.api.path: each for each in (ServedChat(), ServedResponses(), ServedMessages())
}
_OF_A_REPLY = ("thinking", "reasoning", "item_reference", "")  # a reference may have no type
_LACKED_MEMBERS = ("prefix", "partial", "function_call", "refusal", "audio")
_VERBOSITY = {"low": b"Keep your answers short.", "high": b"Give detailed answers."}
_NO_PARAMETERS = {"type": "object", "properties": {}}


class LocalRequest(NamedTuple):
    request: Request
    to_store: list[Message] | None  # the conversation, if a later request may name its reply
    has_grammar: bool


def check_servable(request: ApiRequest) -> None:
    """A ValueError names what a text model on this server cannot honour."""
    api = request.api
    if hosted := next((offer for offer in request.offers if offer.is_providers), None):
        raise ValueError(f"it cannot run the tool {hosted.name[:80]!r}")
    SERVED[api.path].settings(without(request.body, api.items_key, api.system_key))
    for turn in request.turns:
        allowed = _OF_A_REPLY if turn.message.role == "assistant" else ()
        if (kind := next((k for k in turn.other_parts if k not in allowed), None)) is not None:
            raise ValueError(f"it reads only text, and a message has a part of type {kind[:80]!r}")
    if member := next((n for item in request.items for n in _LACKED_MEMBERS if item.get(n)), None):
        raise ValueError(f"a message's `{member}` is not supported")
    if not request.items and not request.previous:
        raise ValueError(f"`{api.items_key}` is empty")
    if api is MESSAGES and request.items[-1].get("role") == "assistant":
        raise ValueError("it cannot continue an assistant's message, so end with a user's")


def local_request(recorded: WholeRequest, seed: int, stored: StoredResponses) -> LocalRequest:
    """`seed` counts only if the agent gave none. A ValueError says what cannot be served."""
    members = {name: json.loads(value) for name, value in recorded.options.items()}
    if (served := SERVED.get(str(members.get(PATH)))) is None:
        raise ValueError("it is not a request to one of the APIs")
    settings = served.settings(without(members, PATH, VIEW))
    view = msgspec.convert(members.get(VIEW, {}), View)
    conversation = stored.conversation(recorded.messages, view)
    is_responses = served.api is RESPONSES
    messages = [*recorded.messages[: view.instructions], *conversation]
    if wish := _VERBOSITY.get(settings.verbosity or ""):
        first = next(
            (at for at, each in enumerate(messages) if each.role != "system"), len(messages)
        )
        messages.insert(first, message("system", wish))
    common = settings.common
    request = Request(
        tuple(for_a_template(messages, itemised=is_responses)),
        tuple(
            ToolOffer(t.name, t.description or "", dump(t.parameters or _NO_PARAMETERS).decode())
            for t in settings.tools
        ),
        Sampling(
            settings.max_tokens or UNLIMITED, round(common.temperature * 1000), settings.effort
        ),
        seed if common.seed is None else common.seed % 2**63,
        _options(settings),
    )
    is_forced = settings.tool_choice not in (None, "auto", "none")
    has_grammar = is_forced or settings.schema is not None or any(t.strict for t in settings.tools)
    return LocalRequest(request, conversation if served.api.is_kept(members) else None, has_grammar)


def _options(settings: Settings) -> bytes:
    common = settings.common
    thinking = common.chat_template_kwargs.enable_thinking
    options = {
        "top_k": None if common.top_k == -1 else common.top_k,  # vLLM's way to ask for none
        "top_p": common.top_p,
        "min_p": common.min_p,
        "stop": settings.stop or None,
        "tool_choice": None if settings.tool_choice == "auto" else settings.tool_choice,
        "parallel_tool_calls": settings.parallel_tool_calls if settings.tools else None,
        "strict": [tool.name for tool in settings.tools if tool.strict] or None,
        "schema": settings.schema,
        "thinking": settings.thinking if thinking is None else thinking,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return dump(given) if given else b""
