"""Streamable HTTP for a team: tokens, one runtime per owner, limits, health and metrics."""
