"""What an environment has installed, read from its files."""
