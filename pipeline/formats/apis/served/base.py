"""What a server of any of the APIs must know: its settings, and how to write its replies."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec

from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.values import Json, without
from sakshi.pipeline.formats.local.options import Thinking

# `context` is a reply that was cut off because the model's context is full.
Ending = Literal["stop", "calls", "length", "context"]
Verbosity = Literal["low", "medium", "high"]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]

# These say how to deliver, bill or label a reply, and cannot change it.
INCIDENTAL = (
    *("model", "stream", "stream_options", "store", "metadata", "client_metadata", "user"),
    *("safety_identifier", "service_tier", "prediction", "cache_control", "cache_prompt"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_UNKNOWN = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$\.(.*)`)?", re.DOTALL)


class Strict(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Whatever it does not name is refused, so that no setting is ignored."""


class Tool(Strict, kw_only=True):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Named(Strict):
    name: str


class _TemplateOptions(Strict):
    enable_thinking: bool | None = None


class CommonSettings(Strict, kw_only=True):
    """Every API takes these, as the other servers of local models do."""

    temperature: Annotated[float, msgspec.Meta(ge=0, le=10)] = 1
    top_k: Annotated[int, msgspec.Meta(ge=-1)] | None = None
    top_p: Fraction | None = None
    min_p: Fraction | None = None
    seed: int | None = None
    chat_template_kwargs: _TemplateOptions = msgspec.field(default_factory=_TemplateOptions)


class Settings(NamedTuple):
    """A request's settings, in one shape for every API. None leaves one at its default."""

    common: CommonSettings
    max_tokens: int | None
    tools: list[Tool]
    tool_choice: str | Json | None
    parallel_tool_calls: bool | None
    schema: Json | None
    stop: list[str] | None = None
    effort: str | None = None
    thinking: Thinking = None
    verbosity: Verbosity | None = None


class Header(NamedTuple):
    """What is known of a reply before its first token."""

    id: str
    model: str
    created: int
    input_tokens: int
    request: Json


class ServedApi(ABC):
    api: ClassVar[Api]
    # Settings that we lack, at the values that ask for nothing.
    neutral: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    overloaded_status: ClassVar[int] = 503

    def settings(self, members: Json) -> Settings:
        """From a body without its messages. A ValueError names a setting that we cannot honour."""
        given = {
            name: value
            for name, value in without(members, *INCIDENTAL).items()
            if value is not None and value not in self.neutral.get(name, ())
        }
        try:
            return self._settings(given)
        except msgspec.ValidationError as error:
            if unknown := _UNKNOWN.fullmatch(str(error)):
                name = ".".join(filter(None, reversed(unknown.groups())))
                raise ValueError(f"the setting `{name[:200]}` is not supported") from None
            raise ValueError(str(error).replace("`$.", "`")[:300]) from None

    @abstractmethod
    def _settings(self, given: Json) -> Settings: ...

    @abstractmethod
    def empty_reply(self, header: Header, ending: Ending, stop: str | None, tokens: int) -> Json:
        """A reply with no parts yet. `stop` is the stop sequence that ended it."""

    @abstractmethod
    def reasoning_part(self, text: str, reply: Json) -> Json: ...

    @abstractmethod
    def call_part(self, id_: str, name: str, arguments: str) -> Json: ...

    @abstractmethod
    def is_piece(self, event: Json) -> bool:
        """Whether an event carries a part's text, and does not just open or close the part."""

    def whole(self, empty: Json, parts: list[Json]) -> Json:
        return self.api.with_parts(empty, parts)

    def ending(self, reply: Json, request: Json) -> list[Json]:
        return [*self.api.ending(reply)]

    def too_long(self, why: str) -> Json:
        """The members of the error by which clients know that they must shorten a prompt."""
        return {"code": "context_length_exceeded", "param": self.api.items_key}
