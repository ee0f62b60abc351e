"""Runtimes that outlive their client: the front that finds one, and the socket that reaches it."""
