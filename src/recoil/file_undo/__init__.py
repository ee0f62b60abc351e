"""Undo for files: saving a path just before it changes, and putting it back."""
