"""What a session's code sees of the disk, and the server's safe way to the same files."""
