"""The `recoil` command: the only code that prints."""
