"""The MCP server. It lists its tools without opening the store, however large that is."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import mcp_types as types
import msgspec
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from sakshi import __version__
from sakshi.adapters.mcp.arguments import (
    client_extras,
    coerce_to_schema,
    resolve_aliases,
    suggestion,
)
from sakshi.adapters.mcp.stdio import StdioTransport
from sakshi.adapters.system.package_data import load_data
from sakshi.pipeline.errors import SakshiError, UsageError
from sakshi.pipeline.text.escaping import escape_controls

if TYPE_CHECKING:
    from sakshi.adapters.reason.reasoner import Reasoner

_INSTRUCTIONS = (
    "Structured reasoning that is remembered across chats. It returns prompts and candidates; you "
    "draw the conclusions. Pass on the sessionId of each reply to stay in that session. To take a "
    "reply's nextStep, call its tool with its arguments, and add those named in supply."
)


def _tool(name: str, description: str, **schema: Any) -> types.Tool:
    reads = schema.pop("readOnly", False)
    hints = types.ToolAnnotations(
        read_only_hint=reads, destructive_hint=False, open_world_hint=False
    )
    schema = {"type": "object", **schema}
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)


# Names that a caller reaches for after reading a reply. Listing them would cost every chat.
_ALIASES = {"viveka_state": {"type": "claimType", "assumptionId": "claimId", "optionId": "claimId"}}
TOOLS = {
    name: _tool(name, **entry)
    for name, entry in load_data("mcp/tools.yaml", dict[str, dict[str, Any]]).items()
}
_PARAMETERS = {name for tool in TOOLS.values() for name in tool.input_schema["properties"]}


class ToolService:
    """Calls run on the event loop, one at a time: they keep their order, and none is cut short."""

    def __init__(self, location: str | None = None, trusted: Sequence[str] = ()) -> None:
        self._location, self._trusted = location, trusted
        self._reasoner: Reasoner | None = None

    def call(self, tool: str, arguments: dict[str, Any], client: str = "") -> dict[str, Any]:
        if tool not in TOOLS:
            raise UsageError(f"There is no tool {tool[:80]}. {suggestion(tool, TOOLS)}")
        given, schema = resolve_aliases(arguments, _ALIASES.get(tool, {})), TOOLS[tool].input_schema
        extra = client_extras(given, schema["properties"], _PARAMETERS)
        checked = coerce_to_schema(
            {name: given[name] for name in given if name not in extra}, schema
        )
        if self._reasoner is None:
            from sakshi.adapters.reason.context import ConnectionContext
            from sakshi.adapters.reason.reasoner import Reasoner

            self._reasoner = Reasoner(ConnectionContext(self._location, self._trusted))
        self._reasoner.context.client = client[:200]
        return self._reasoner.call(tool, checked, {name: given[name] for name in sorted(extra)})

    def close(self) -> None:
        if self._reasoner:
            self._reasoner.context.close()


def server_for(connection: ToolService) -> Server[Any]:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(TOOLS.values()))

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        known = context.session.client_params
        try:
            reply = connection.call(
                params.name, params.arguments or {}, known.client_info.name if known else ""
            )
        except (SakshiError, OSError) as error:
            # It may quote the caller, and a lone surrogate would stop the SDK's writer.
            text = escape_controls(f"{error} Nothing was stored.")
            return _result(text, {"error": text}, failed=True)
        # Many clients show the model only the text, so it holds the whole reply too.
        return _result(msgspec.json.encode(reply).decode(), reply, failed=False)

    return Server(
        "sakshi",
        version=__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _result(text: str, reply: dict[str, Any], failed: bool) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=text)]
    return types.CallToolResult(content=content, structured_content=reply, is_error=failed)


def serve(connection: ToolService) -> None:
    async def on_stdio() -> None:
        server, exchange = server_for(connection), StdioTransport()
        async with stdio_server(cast(Any, exchange.lines())) as (reading, exchange.output):
            await server.run(reading, exchange, server.create_initialization_options())

    try:
        asyncio.run(on_stdio())
    finally:
        connection.close()
