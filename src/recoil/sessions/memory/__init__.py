"""A session's memory: its kernel, its past states and their checkpoints."""
