"""How each family of models marks its reasoning and its calls (specs/local-replies.md, 1).

A regime's replies are read by these tables for good, so a new row needs a new regime.
"""

from typing import Literal, NamedTuple

SPACE = " \t\r\n"
NAME, ID, ARGUMENTS = "{name}", "{id}", "{arguments}"
"""The fields of `CallStyle.call`."""


class Block(NamedTuple):
    """A stretch of a reply between two markers."""

    holds: Literal["reasoning", "text"]
    opener: str
    closer: str


class CallStyle(NamedTuple):
    """Calls are written as `before`, each `call` with `between` them, and then `after`."""

    name: str
    signs: tuple[str, ...]  # a template that has all of these uses this style
    openers: tuple[str, ...]  # where a reply's calls begin
    call: str
    arguments: Literal["json", "xml", "gemma"] = "json"
    before: str = ""
    between: str | None = ""  # None if a reply has only one call
    after: str = ""
    leading: bool = False  # whether a call can only come before any text


class Style(NamedTuple):
    """What a template says of its model's replies."""

    blocks: tuple[Block, ...]
    calls: CallStyle | None

    @property
    def thinking(self) -> Block | None:
        return self.blocks[0] if self.blocks else None


HARMONY_START = "<|start|>assistant"
_OBJECT = '{"name": "{name}", "arguments": {arguments}}'

HARMONY = CallStyle(
    "harmony",
    ("<|channel|>", "<|message|>"),
    (HARMONY_START,),
    HARMONY_START
    + "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}",
    between=None,
)
GEMMA = CallStyle(
    "gemma",
    ("<|tool_call>",),
    ("<|tool_call>",),
    "<|tool_call>call:{name}{arguments}<tool_call|>",
    "gemma",
)
XML = CallStyle(
    "xml",
    ("<tool_call>", "<function=", "<parameter="),
    ("<tool_call>",),
    "<tool_call>\n<function={name}>\n{arguments}</function>\n</tool_call>",
    "xml",
    between="\n",
)
HERMES = CallStyle(
    "hermes",
    ("<tool_call>", '"name'),
    ("<tool_call>",),
    f"<tool_call>\n{_OBJECT}\n</tool_call>",
    between="\n",
)
MISTRAL_IDS = CallStyle(
    "mistral-ids",
    ("[TOOL_CALLS]", "[CALL_ID]"),
    ("[TOOL_CALLS]",),
    "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]{arguments}",
)
MISTRAL = CallStyle(
    "mistral", ("[TOOL_CALLS]", "[ARGS]"), ("[TOOL_CALLS]",), "[TOOL_CALLS]{name}[ARGS]{arguments}"
)
MISTRAL_LIST = CallStyle(
    "mistral-list",
    ("[TOOL_CALLS]",),
    ("[TOOL_CALLS]",),
    _OBJECT,
    before="[TOOL_CALLS][",
    between=", ",
    after="]",
)
PHI = CallStyle(
    "phi",
    ("<|tool|>", "<|/tool|>"),
    ("<|tool_call|>",),
    _OBJECT,
    before="<|tool_call|>[",
    between=", ",
    after="]<|/tool_call|>",
)
LLAMA = CallStyle(
    "llama",
    ("<|start_header_id|>ipython", '"parameters": '),
    ("<|python_tag|>", '{"name"', '{"type": "function"'),
    '{"name": "{name}", "parameters": {arguments}}',
    between=None,
    leading=True,
)
_CALL_STYLES = (HARMONY, GEMMA, XML, HERMES, MISTRAL_IDS, MISTRAL, MISTRAL_LIST, PHI, LLAMA)

THINK_CHUNK = Block("reasoning", "[THINK]", "[/THINK]")
_THINKING = (
    Block("reasoning", "<|channel>thought", "<channel|>"),
    THINK_CHUNK,
    Block("reasoning", "<think>", "</think>"),
)


def _channel(holds: Literal["reasoning", "text"], header: str) -> Block:
    return Block(holds, f"{HARMONY_START}<|channel|>{header}<|message|>", "<|end|>")


FINAL_CHANNEL = _channel("text", "final")
_CHANNELS = (
    _channel("reasoning", "analysis"),
    FINAL_CHANNEL,
    _channel("text", "final <|constrain|>json"),
    _channel("text", "final <|constrain|>JSON"),
    _channel("text", "commentary"),
)


def style_of(template: str) -> Style:
    calls = next((each for each in _CALL_STYLES if all(s in template for s in each.signs)), None)
    if calls is HERMES and "<tool_calls>" in template:  # a list, in a format that only looks alike
        calls = None
    if calls is HARMONY:
        return Style(_CHANNELS, calls)
    thinking = [b for b in _THINKING if b.opener in template or b.closer in template]
    return Style(tuple(thinking[:1]), calls)


def opened_by(style: Style, prompt: str) -> str:
    """The marker that a prompt ends with, and that its reply is read as starting with."""
    if style.calls is HARMONY:
        return HARMONY_START if prompt.endswith(HARMONY_START) else ""
    thinking = style.thinking
    return thinking.opener if thinking and prompt.rstrip(SPACE).endswith(thinking.opener) else ""
