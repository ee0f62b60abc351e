"""A session's side of forks: giving one its own files, reviewing its changes, and adopting it."""
