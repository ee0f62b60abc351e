"""Finding, creating and changing Python environments."""
