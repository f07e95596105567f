"""A gate in front of any MCP server."""
