"""What a request asks of a local model, beside its messages (specs/local-replies.md, 2)."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from sakshi.pipeline.content import Request
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.formats.apis.values import Json, object_of
from sakshi.pipeline.formats.local.calls import NAME
from sakshi.pipeline.strict_json import plain_json

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Thinking = bool | Literal["avoid"] | None  # `avoid` turns it off if the template can


class Named(msgspec.Struct, forbid_unknown_fields=True):
    name: str


class Options(msgspec.Struct, forbid_unknown_fields=True):
    top_k: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    top_p: _Share = 1
    min_p: _Share = 0
    stop: tuple[str, ...] = ()
    tool_choice: Literal["auto", "none", "required"] | Named = "auto"
    parallel_tool_calls: bool = True
    strict: frozenset[str] = frozenset()
    schema: dict[str, Any] | None = None
    thinking: Thinking = None

    @property
    def forces_a_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")


class Asked(NamedTuple):
    options: Options
    tools: dict[str, Json]  # the schema of each tool, by name


def read_request(request: Request) -> Asked:
    try:
        options = msgspec.convert(plain_json(request.options or b"{}"), Options)
    except ValueError as error:
        why = str(error).replace("`$.", "`")
        raise ModelError(f"A local model cannot take these settings: {why}.") from None
    tools = _tools(request)
    chosen = [options.tool_choice.name] if isinstance(options.tool_choice, Named) else []
    for setting, names in ("tool_choice", chosen), ("strict", sorted(options.strict)):
        for name in names:
            if name not in tools:
                raise ModelError(f"{setting} names {name[:80]!r}, which is not among the tools.")
    if options.forces_a_call and not tools:
        raise ModelError("tool_choice requires a call, but no tool is offered.")
    return Asked(options, tools)


def _tools(request: Request) -> dict[str, Json]:
    tools: dict[str, Json] = {}
    for offer in request.tools:
        if not NAME.fullmatch(offer.name):
            raise ModelError(
                f"A tool is named {offer.name[:80]!r}. Use 1 to 128 letters, digits or any of _.:/-"
            )
        if offer.name in tools:
            raise ModelError(f"Two tools are named {offer.name!r}. Rename one.")
        try:
            tools[offer.name] = object_of(plain_json(offer.parameters.encode()), "it")
        except ValueError as error:
            raise ModelError(
                f"The parameters of the tool {offer.name!r} are no JSON Schema: {error}."
            ) from None
    return tools
