"""Test runs, and the warm imports that make a rerun fast."""
