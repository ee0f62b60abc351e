"""Confinement: a policy value, and one back end per mechanism."""
