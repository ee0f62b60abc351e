"""Code mode: calls that cells and scripts make to the tools of other MCP servers."""
