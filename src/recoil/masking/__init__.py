"""Hiding secrets in text that leaves Recoil. This stops accidents, not code that wants to leak."""

from recoil.masking.masker import MARKER, MaskedStream, Masker

__all__ = ["MARKER", "MaskedStream", "Masker"]
