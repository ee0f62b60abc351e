"""Running one cell: its source, input, event loop and tracebacks."""
