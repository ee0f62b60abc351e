"""Showing values, pictures and variables."""
