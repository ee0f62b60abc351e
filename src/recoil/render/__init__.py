"""Turning data into the text of replies."""
