"""Recoil as the code executor of agent frameworks. Each module needs its extra."""
