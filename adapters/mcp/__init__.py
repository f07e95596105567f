"""The reasoning server, as MCP clients see it."""
