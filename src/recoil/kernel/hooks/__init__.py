"""Hooks into the import system of the interpreter."""
