"""Commands, events, notices and results: frozen data with no I/O."""
