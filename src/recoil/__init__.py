"""Recoil: the Python runtime for AI agents."""
