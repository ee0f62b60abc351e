"""The dependencies that projects and scripts declare."""
