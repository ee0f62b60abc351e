"""Freezing a copy of the kernel, and waking it."""
