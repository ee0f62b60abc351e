"""MCP: transports, tools and toolsets. A thin layer over the runtime."""
