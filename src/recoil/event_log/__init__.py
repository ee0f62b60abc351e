"""Event logs on disk: writing them, reading them with no server, and removing old ones."""
