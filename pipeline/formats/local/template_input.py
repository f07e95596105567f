"""A request as the variables of a chat template (specs/local-replies.md, 3)."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from blake3 import blake3

from sakshi.pipeline.content import Message, Request, ToolCall
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.formats.apis.turns import in_call_order
from sakshi.pipeline.formats.apis.values import Json, object_of
from sakshi.pipeline.formats.chat_completions import chat_tool
from sakshi.pipeline.formats.local import styles
from sakshi.pipeline.formats.local.options import Thinking
from sakshi.pipeline.formats.local.styles import CallStyle, Style
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.strict_json import plain_json

ANOTHER_TEMPLATE = (
    "Use a model that was trained for tools, or put a template that has them in the model's "
    "folder, as chat_template.jinja."
)
_PROBE = re.compile(r"sakshiprobe([0-9]+)x")


def thinking_variables(template: str, style: Style, thinking: Thinking, effort: str | None) -> Json:
    variables: Json = {}
    if thinking == "avoid":
        thinking = False if "enable_thinking" in template and effort is None else None
    if effort == "none":
        if thinking:
            raise ModelError("thinking is on, but reasoning_effort is none. Leave one out.")
        thinking = False
    elif effort is not None:
        if "reasoning_effort" not in template:
            raise ModelError(
                "The model's chat template takes no reasoning_effort, so it has no levels of "
                "effort. Leave the effort out, or set it to none to turn thinking off."
            )
        if not re.fullmatch("[a-z]{1,16}", effort):
            raise ModelError("reasoning_effort must be one word, such as low, medium or high.")
        variables["reasoning_effort"] = effort
    if thinking is not None and "enable_thinking" in template:
        variables["enable_thinking"] = thinking
    elif thinking is not None and thinking != bool(style.thinking):
        raise ModelError(
            f"The model's chat template cannot turn thinking {'on' if thinking else 'off'}. "
            "Leave that setting out."
        )
    return variables


class Conversation:
    """The messages and tools of a request, for one template."""

    def __init__(
        self, template: str, style: Style, messages: Sequence[Message], request: Request
    ) -> None:
        self._style, self._messages = style, in_call_order(messages, lambda each: each)
        self._tools = [chat_tool(offer) for offer in request.tools]
        self._writes_calls = "tool_calls" in template
        self.has_tools = bool(self._tools) or any(
            m.tool_calls or m.role == "tool" for m in messages
        )
        if self.has_tools and style.calls is None:
            raise ModelError(
                "The model's chat template has no tools, or writes calls in a format that sakshi "
                f"cannot read. {ANOTHER_TEMPLATE}"
            )

    def variables(self, marked: Callable[[Any], Any]) -> Json:
        """`marked` is applied to all that came from the request."""
        return self._variables(marked, lambda _, given: given)

    def check_nothing_is_dropped(self, render: Callable[[Json], str]) -> None:
        """Render it with a tag in place of each tool, call and result, and look for the tags."""
        parts: list[str] = []

        def probe(part: str, _: str) -> str:
            parts.append(part)
            return f"sakshiprobe{len(parts)}x"

        shown = set(_PROBE.findall(render(self._variables(_blanked, probe))))
        for number, part in enumerate(parts, 1):
            if str(number) not in shown:
                advice = ANOTHER_TEMPLATE
                if shown:
                    advice = "Give each call a message of its own, with its result right after it."
                raise ModelError(f"The model's chat template would leave out {part}. {advice}")

    def _variables(self, marked: Callable[[Any], Any], probe: Callable[[str, str], str]) -> Json:
        tools = [marked(tool) for tool in self._tools]
        for function in (tool["function"] for tool in tools):
            function["name"] = probe("the tools", function["name"])
        written, names = list[Json](), dict[bytes, str]()
        for number, message in enumerate(self._messages, 1):
            reasoning, text = map(marked, _reasoning_and_text(message))
            each: Json = {"role": message.role, "content": text}
            if message.role == "tool":
                each["content"] = probe(f"the result in message {number}", text)
                each["tool_call_id"] = marked(self._id(message.answers))
                each |= {"name": names[message.answers]} if message.answers in names else {}
            calls = [marked(self._call(call, number)) for call in message.tool_calls]
            for given, function in zip(message.tool_calls, _functions(calls), strict=True):
                names[given.id] = function["name"]
                function["name"] = probe(f"a call in message {number}", function["name"])
            written.append(self._completed(each, reasoning, calls))
        if self._style.calls is styles.PHI and tools:
            if not written or written[0]["role"] != "system":
                written.insert(0, {"role": "system", "content": ""})
            written[0]["tools"] = _json(_functions(tools))
        return {"messages": written} | ({"tools": tools} if tools else {})

    def _completed(self, message: Json, reasoning: str, calls: list[Json]) -> Json:
        style, text = self._style.calls, message["content"]
        if calls and style in (styles.HERMES, styles.PHI) and not self._writes_calls:
            message["content"] = "\n".join(filter(None, [text, _written(style, calls)]))
        elif calls:
            message["tool_calls"] = calls
        if not reasoning:
            return message
        if self._style.thinking is styles.THINK_CHUNK:
            chunks = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}]
            return message | {"content": chunks}
        if style is styles.HARMONY and calls and text:  # it takes only one of the two
            reasoning, message["content"] = f"{reasoning}\n{text}", ""
        return message | {"reasoning_content": reasoning, "thinking": reasoning}

    def _call(self, call: ToolCall, number: int) -> Json:
        try:
            arguments = object_of(plain_json(call.arguments or b"{}"), "it")
        except ValueError as error:
            raise ModelError(
                f"The arguments of a call in message {number} must be a JSON object ({error})."
            ) from None
        function = {"name": readable(call.name), "arguments": arguments}
        return {"id": self._id(call.id), "type": "function", "function": function}

    def _id(self, given: bytes) -> str:
        """Mistral's templates take only ids of nine letters and digits."""
        is_short = self._style.calls in (styles.MISTRAL_IDS, styles.MISTRAL_LIST)
        return blake3(given).hexdigest()[:9] if is_short else readable(given)


def _blanked(value: Any) -> Any:
    """A copy in which no text passes for a tag, or trips a template's check for its markers."""
    return json.loads(json.dumps(value).replace("sakshiprobe", "sakshi").replace("<", "("))


def _reasoning_and_text(message: Message) -> tuple[str, str]:
    if message.role == "assistant" and message.text.startswith(b"[{"):
        with suppress(ValueError, KeyError, TypeError):
            texts: dict[str, list[str]] = {"thinking": [], "text": []}
            for part in plain_json(message.text):
                texts[part["type"]].append(part[part["type"]])
            if texts["thinking"]:
                return "\n".join(texts["thinking"]), "\n".join(texts["text"])
    return "", readable(message.text)


def _functions(listed: list[Json]) -> list[Json]:
    return [each["function"] for each in listed]


def _written(style: CallStyle, calls: list[Json]) -> str:
    """As the model wrote them, for a template that shows only a message's content."""
    head, _, tail = style.call.partition(styles.ARGUMENTS)
    each = (
        head.replace(styles.NAME, _json(call["name"])[1:-1]) + _json(call["arguments"]) + tail
        for call in _functions(calls)
    )
    return style.before + (style.between or "").join(each) + style.after


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
