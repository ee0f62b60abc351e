"""Work on the user's project: its files, tests, lint, format and analysis."""
