"""A small blog API."""
