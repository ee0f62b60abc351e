"""Settings: what they are and where they come from."""

from recoil.config.layers import expand_references
from recoil.config.settings import Settings
from recoil.config.sources import Configuration

__all__ = ["Configuration", "Settings", "expand_references"]
