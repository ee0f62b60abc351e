"""What a local session does for each command: one module for each group of commands."""
