"""The `mcp_tools` module, through which code calls other MCP servers."""
