"""Finding environments and interpreters."""
